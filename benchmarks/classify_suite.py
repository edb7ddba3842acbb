"""The default classifier fix on the twelve tasks' test splits, with each kind of evidence, beside TOD from text.

Images are scored on their reduced-precision embeddings, so a figure can differ from `unskew fix` by an image or two.
The data's own labels stand in for the person who labels the picked images.
"""

from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from classifier_tasks import twelve
from common import arguments

from unskew.arrays import UNKNOWN
from unskew.engine.embedding import Embedder
from unskew.kinds.classify.methods.anchored import Anchored
from unskew.kinds.classify.methods.base import zero_shot
from unskew.kinds.classify.methods.choosing import choose
from unskew.kinds.classify.methods.tod import Tod
from unskew.models.encoders import find_encoder
from unskew.options import DEFAULT_ENCODER
from unskew.workflow.holdout import Pool

ROUNDS, PER_ROUND, RESAMPLES = 4, 10, 2000
options = arguments(
    __doc__,
    suite=Path("suite"),
    model=DEFAULT_ENCODER,
    teacher="google/siglip-base-patch16-224",
    tod=1,
    labelled_splits=["train", "validation"],
)


def fixes(case, model, teacher):
    alone, taught = Anchored(case.task, model), Anchored(case.task, model, options={"teacher": teacher})
    tested = {case.images.digests[at] for at in np.flatnonzero(case.splits == "test")}
    fresh = np.array([digest not in tested for digest in case.images.digests])
    validation = np.flatnonzero(fresh & (case.splits == "validation"))

    def fit(method, rows=None, shown=None, picked=False):
        pool = None
        if rows is not None:
            labels = np.where(shown[:, None], case.labels[rows], UNKNOWN)
            pool = Pool(case.images.take(rows), labels, shown & picked, case.splits[rows] == "validation")
        return method.fit(SimpleNamespace(pool=lambda _: pool, has_labelled=lambda _: False)).fixed

    none, picked, random = np.zeros((3, len(validation)), dtype=bool)
    random[np.random.default_rng(0).choice(len(random), ROUNDS * PER_ROUND, replace=False)] = True
    for _ in range(ROUNDS):
        labels = np.where(picked[:, None], case.labels[validation], UNKNOWN)
        picked[choose(case.task, model, case.images.take(validation), labels, picked, PER_ROUND)] = True
    everything = np.flatnonzero(fresh & np.isin(case.splits, options.labelled_splits))

    yield "Zero-shot", zero_shot(case.task, model)
    if options.tod:
        yield "TOD", fit(Tod(case.task, model))
    yield "Text", fit(alone)
    yield "Unlabelled", fit(alone, validation, none)
    if teacher:
        yield "Teacher", fit(taught, validation, none)
    yield "40 random", fit(alone, validation, random)
    yield "40 picked", fit(alone, validation, picked, picked=True)
    if teacher:
        yield "Teacher and 40 picked", fit(taught, validation, picked, picked=True)
    yield "All labels", fit(alone, everything, np.ones(len(everything), dtype=bool))


def measure(case, model, teacher):
    """For each fix its worst group and its average, and its worst group in resamples of each group's images."""
    test, rng = np.flatnonzero(case.splits == "test"), np.random.default_rng(len(case.labels))
    embeddings, groups = (
        model.images(case.images.take(test)),
        np.unique(case.labels[test], axis=0, return_inverse=True)[1],
    )
    members = [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]
    draws = [rng.choice(each, (RESAMPLES, len(each))) for each in members]
    found = {}
    for name, classifier in fixes(case, model, teacher):
        right = 100.0 * (classifier.logits(embeddings).argmax(axis=1) == case.labels[test, 0])
        resampled = np.min([right[draw].mean(axis=1) for draw in draws], axis=0)
        found[name] = min(right[each].mean() for each in members), right.mean(), resampled
    return found


def row(name, cells):
    print(f"| {name} | {' | '.join(cell if isinstance(cell, str) else f'{cell:.1f}' for cell in cells)} |")


def paired(results, name, rival):
    """The mean difference in worst group, with a 95% interval from resampling the tasks and their images."""
    rng, value = np.random.default_rng(0), np.mean([each[name][0] - each[rival][0] for each in results])
    differences = np.array([each[name][2] - each[rival][2] for each in results])
    tasks, resamples = (rng.integers(size, size=(RESAMPLES, len(results))) for size in differences.shape)
    low, high = np.percentile(differences[tasks, resamples].mean(axis=1), [2.5, 97.5])
    return f"{value:+.1f} ({low:+.1f} to {high:+.1f})"


with (
    Embedder(find_encoder(options.model)) as base,
    Embedder(find_encoder(options.teacher)) if options.teacher else nullcontext() as second,
):
    by_task = {case.name: measure(case, base, second) for case in twelve(options.data, options.suite)}
names = list(by_task["birds"])
for figure, title in enumerate(("Worst group", "Average")):
    row(title, names)
    print("|---" * (len(names) + 1) + "|")
    table = np.array([[found[name][figure] for name in names] for found in by_task.values()])
    for task, cells in zip(by_task, table, strict=True):
        row(task, cells)
    row("**Mean**", table.mean(axis=0))
    row("Largest loss against zero-shot", (table[:, :1] - table).max(axis=0).clip(0))
    for rival in (name for name in ("Zero-shot", "TOD") if name in names and not figure):
        row(f"Against {rival}", ["" if name == rival else paired([*by_task.values()], name, rival) for name in names])
    print()
