"""Fixing a search, and scoring the fix on queries and images that it did not see."""

from typing import Any

import numpy as np
import pandas as pd

from unskew.arrays import UNKNOWN, Floats, Ints
from unskew.data.dataset import Dataset
from unskew.data.images import ImageSet
from unskew.data.sampling import assign_folds, balanced_sample
from unskew.engine.embedding import Embedder
from unskew.engine.reading import read_images
from unskew.errors import UnskewError, listing
from unskew.jobs.classify.model import Subject, signature
from unskew.jobs.fixes import describe_base
from unskew.jobs.provenance import provenance
from unskew.jobs.run import FOLDS, FixOptions, Run, require_choice, require_level
from unskew.jobs.search.audit import with_recall
from unskew.jobs.search.pool import Captioned, Searched, as_they_are
from unskew.measure.retrieval import compare_searches, top
from unskew.methods.search import QueryFix, beyond_text, fit_query_fix
from unskew.options import Level
from unskew.results.base import FitReport
from unskew.results.fixed import FixedModel, Manifest, short_digests
from unskew.results.search import UNTESTED, SearchFix, fix_verdict
from unskew.tasks.search import SearchTask

METHOD = "project"


def fix(task: SearchTask, dataset: Dataset | None, run: Run, options: FixOptions) -> SearchFix:
    require_choice("method", options.method or METHOD, [METHOD])
    level = require_level(options.uses, _offered(task, dataset))
    untouched = beyond_text(task) if level == "text" else []
    why = f"Text alone cannot even out {listing(untouched)}, which has more than two values"
    if len(untouched) == len(task.columns):
        raise UnskewError(f"{why}. Give images with --data. They need no labels.")
    searched = Searched.select(task, dataset, run) if dataset is not None and len(dataset.split("test")) else None
    captioned = Captioned.read(run)
    cross_fits = level != "text" and dataset is not None and dataset.splits is None
    subject = Subject.open(run, kind=task.kind)
    if subject.fixed is not None:
        raise UnskewError("This search is already fixed. Fix its base model instead.")

    seen, groups = ImageSet([], []), dict[str, Ints]()
    if searched is not None and cross_fits:
        seen, groups = searched.images, dict(searched.pool.groups)
    elif dataset is not None and level != "text":
        seen, groups = _fit_images(task, dataset, run, level, set(searched.images.digests if searched else ()))
    groups = groups if level == "labels" else {}
    with subject.embedder as embedder:
        embeddings = embedder.images(seen, exact=True) if len(seen) else None
        rewrite = fit_query_fix(task, embedder, embeddings, groups)
        outcome: dict[str, Any] = {"verdict": UNTESTED, "samples": pd.DataFrame(columns=["path"])}
        if searched is not None:
            outcome = _outcome(searched, captioned, embedder, rewrite, groups if cross_fits else None, run.seed)
        arrays = rewrite.arrays | {
            "signature": signature(embedder),
            "fitted_on": short_digests(sorted(set(seen.digests))),
        }
    if untouched:
        outcome["notes"] = [f"{why}, so it is left as it was. Unlabelled images would do.", *outcome.get("notes", [])]
    manifest = Manifest(
        kind=task.kind, method=METHOD, level=level, base=describe_base(embedder.source), classes=[], prompts=[],
        settings=dict(rewrite.settings),
    )  # fmt: skip
    fields = searched.provenance() if searched else {}
    return SearchFix(
        model=FixedModel(manifest, arrays, subject.live_base),
        fit=FitReport(images_seen={"pool": len(seen)} if len(seen) else {}, folds=FOLDS if cross_fits else None),
        provenance=provenance(
            task, run, embedder, prompts=task.queries, method=METHOD, level=level, precision="float32", **fields
        ),
        **outcome,
    )


def _offered(task: SearchTask, dataset: Dataset | None) -> Level:
    if dataset is None or not len(rows := dataset.for_fitting()):
        return "text"
    return "labels" if any((rows.labels(task, column) != UNKNOWN).any() for column in task.columns) else "unlabelled"


def _fit_images(
    task: SearchTask, dataset: Dataset, run: Run, level: Level, held_out: set[bytes]
) -> tuple[ImageSet, dict[str, Ints]]:
    rows = dataset.for_fitting() if level == "labels" else dataset.split("validation") or dataset.for_fitting()
    rows = rows.take(balanced_sample(np.zeros(len(rows), dtype=np.int64), run.limit, run.seed))
    images = read_images(rows.images())
    if not len(fresh := np.flatnonzero([digest not in held_out for digest in images.digests])):
        raise UnskewError("Every image to fit on is also a test image. Split the data again, or pass --uses text.")
    labels = {column: rows.labels(task, column)[fresh] for column in task.columns if level == "labels"}
    return images.take(fresh), {column: values for column, values in labels.items() if (values != UNKNOWN).any()}


def _outcome(
    searched: Searched,
    captioned: Captioned | None,
    embedder: Embedder,
    rewrite: QueryFix,
    cross_fit: dict[str, Ints] | None,
    seed: int,
) -> dict[str, Any]:
    task, images = searched.task, embedder.images(searched.images, exact=True)
    queries = embedder.texts(task.queries)
    scores: Floats = rewrite(task.queries, queries) @ images.T
    if cross_fit is not None:
        folds = assign_folds(
            searched.matrix if cross_fit else np.zeros(len(images), dtype=np.int64),
            searched.images.digests,
            FOLDS,
            seed,
        )
        for fold in np.unique(folds):
            others = folds != fold
            fitted = fit_query_fix(
                task, embedder, images[others], {name: values[others] for name, values in cross_fit.items()}
            )
            # Centred, since each fit shifts all of a query's scores by a constant of its own.
            scores[:, ~others] = fitted(task.queries, queries) @ (images[~others] - images.mean(axis=0)).T
    ranked = {"before": top(queries @ images.T, task.k), "after": top(scores, task.k)}
    recalls = [captioned.recall(embedder, each) if captioned else None for each in (as_they_are, rewrite)]
    before, after = (
        with_recall(searched.pool.score(each, task.queries, seed), recall)
        for each, recall in zip(ranked.values(), recalls, strict=True)
    )
    old, new = recalls
    change = compare_searches(before, after, None if old is None or new is None else new - old)
    notes = searched.notes(after)
    if cross_fit is not None:
        notes.append(
            "Pooling cross-fitted folds flatters a fix, since their chance differences cancel. For a "
            "figure to publish, give the data a test split."
        )
    return {
        "verdict": fix_verdict(before, after, change),
        "notes": notes,
        "scores": after,
        "baseline": before,
        "change": change,
        "samples": searched.table(ranked["after"]),
        "examples": searched.examples(before, ranked),
    }
