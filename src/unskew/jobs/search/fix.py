"""Fixing a search, and scoring the fix on queries and images that it did not see."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unskew.arrays import UNKNOWN, Floats, Ints
from unskew.data.dataset import Dataset
from unskew.errors import UnskewError, listing
from unskew.jobs.classify.model import Subject, signature
from unskew.jobs.fixes import describe_base
from unskew.jobs.provenance import provenance
from unskew.jobs.run import FixOptions, Run, require_choice
from unskew.jobs.search.pool import Captioned, Searched, as_they_are, read_labels
from unskew.measure.cross_fitting import DRAWS, density_at_zero, lost_variation
from unskew.measure.rankings import top
from unskew.measure.retrieval import MEASURES, Search, SearchChange, SearchScores, ranking_depth
from unskew.methods.search import QueryFix, beyond_text, fit_query_fix
from unskew.options import Level
from unskew.results.base import FitReport, Provenance
from unskew.results.fixed import Base
from unskew.results.search import SearchFix, smallest_group
from unskew.results.wording import number
from unskew.tasks.search import SearchTask
from unskew.workflow.decision import Price, Tradeoff
from unskew.workflow.holdout import Evidence, Holdout, Part
from unskew.workflow.trial import Fold, Kept, Outcome, Trial, fold_numbers

METHOD = "project"
_RECALL_ALLOWANCE, _SKEW_ALLOWANCE = 0.02, 0.05
# In simulation a shift of the scores moves the top results a little less than their density at the edge suggests.
_RESPONSE = 1.06


@dataclass(frozen=True)
class _Project:
    needs: Level = "text"


class SearchTrial(Trial[QueryFix]):
    kind, methods = "search", {METHOD: _Project()}

    def __init__(self, task: SearchTask, dataset: Dataset | None, run: Run) -> None:
        self.task, self.run = task, run
        self.holdout = Holdout(dataset, lambda rows: read_labels(task, rows), run.limit, run.seed)
        self.searched = Searched.select(task, dataset, run) if dataset and self.holdout.can_test else None
        if (searched := self.searched) is not None:
            self.holdout.test_on(Part(searched.rows, read_labels(task, searched.rows), searched.images))
        self.captioned = Captioned.read(run, dataset)
        subject = Subject.open(run, kind=task.kind)
        if subject.fixed is not None:
            raise UnskewError("This search is already fixed. Fix its base model instead.")
        self.embedder, self.live_base = subject.embedder, subject.live_base
        self._findings: list[str] = []

    def fit(self, method: str, evidence: Evidence) -> QueryFix:
        task, embedder = self.task, self.embedder
        if parts := evidence.all_labelled(with_the_unlabelled=True):
            embeddings = np.concatenate([embedder.images(part.images, exact=True) for part in parts])
            labels = zip(task.columns, np.concatenate([part.labels for part in parts]).T[1:], strict=True)
            groups = {name: values for name, values in labels if (values != UNKNOWN).any()}
            return fit_query_fix(task, embedder, embeddings, groups)
        if (images := evidence.unlabelled()) is not None:
            return fit_query_fix(task, embedder, embedder.images(images, exact=True), {})
        if untouched := beyond_text(task):
            why = f"Text alone cannot even out {listing(untouched)}, which has more than two values"
            if len(untouched) == len(task.columns):
                raise UnskewError(f"{why}. Give images with --data. They need no labels.")
            self._findings = [f"{why}, so it is left as it was. Unlabelled images would do."]
        return fit_query_fix(task, embedder, None, {})

    def test(self, method: str, saved: QueryFix, folds: Sequence[Fold[QueryFix]]) -> Outcome:
        task, searched, embedder = self.task, self.searched, self.embedder
        assert searched is not None
        images, queries = embedder.images(searched.images, exact=True), embedder.texts(task.queries)
        if len(folds) > 1:
            images = images - images.mean(axis=0)  # or each fit would shift its fold's scores by a constant of its own
        old = queries @ images.T
        new = np.empty_like(old)
        for fold in folds:
            new[:, fold.positions] = fold.fit(task.queries, queries) @ images[fold.positions].T
        recalls = [self.captioned.recall(embedder, each) if self.captioned else None for each in (as_they_are, saved)]
        redrawn = self._redrawn(searched, old, new, fold_numbers(folds)) if len(folds) > 1 else None
        first = Search(top(old, ranking_depth(task.k)), recalls[0])
        second = Search(top(new, ranking_depth(task.k)), recalls[1], redrawn)
        before, after, change = searched.pool.compare((first, second), task.queries, task.k, self.run.seed)
        fields = {
            "scores": after,
            "baseline": before,
            "change": change,
            "samples": searched.table(second.ranked),
            "examples": searched.examples(before, {"before": first.ranked, "after": second.ranked}),
        }
        notes = searched.notes(after)
        for name, asks in zip(task.columns, saved.left_alone(task.queries, queries).T, strict=True):
            if spared := [query for query, asked in zip(task.queries, asks, strict=True) if asked]:
                notes.append(
                    f"The fix takes {listing(spared, most=4)} to ask for a {name}, and leaves that alone there."
                )
        return Outcome(tradeoff(before, change), notes, fields)

    def _redrawn(self, searched: Searched, old: Floats, new: Floats, folds: Ints) -> Ints:
        """The top results of cross-fitted scores, once the variation that pooling cancels has been put back."""
        k = self.task.k
        margins = (new - np.partition(new, -k - 1, axis=1)[:, -k - 1, None]).T
        everything, moves = np.ones(margins.shape, dtype=bool), []
        density = density_at_zero(margins, everything).clip(1e-12)
        for seed, groups in enumerate(searched.pool.groups.values(), start=self.run.seed):
            lost = lost_variation(margins, (new - old).T, everything, groups, folds, seed)
            moves.append(
                (_RESPONSE * lost / density, groups)
            )  # the shifts of the scores that would move the rates so far
        return np.stack([top((margins + sum(by[draw, groups] for by, groups in moves)).T, k) for draw in range(DRAWS)])

    def keep(self, method: str, fit: QueryFix) -> Kept:
        arrays = fit.arrays | {"signature": signature(self.embedder)}
        return Kept(arrays, FitReport(findings=self._findings), settings=dict(fit.settings))

    def base(self) -> Base:
        return describe_base(self.embedder.source)

    def provenance(self, **fields: Any) -> Provenance:
        fields |= {"prompts": self.task.queries, "precision": "float32"}
        about_data = self.searched.provenance() if self.searched else {}
        return provenance(self.task, self.run, self.embedder, **fields, **about_data)


def tradeoff(before: SearchScores, change: SearchChange) -> Tradeoff:
    prices = [Price("the recall of captions", change.recall_at_5, _RECALL_ALLOWANCE)] if change.recall_at_5 else []
    # The mean over attributes can fall while one of them gets worse.
    prices += [
        Price(f"the skew by {name}", moved, _SKEW_ALLOWANCE, is_a_rate=False)
        for name, moved in change.max_skew_by_attribute.items()
        if moved.value > 0 and len(before.by_attribute) > 1 and before.by_attribute[name].telling_measure == "max_skew"
    ]
    return Tradeoff(
        figure=MEASURES[before.telling_measure],
        before=getattr(before, before.telling_measure),
        change=getattr(change, before.telling_measure),
        higher_is_better=False,
        spell=number,
        prices=prices,
        smallest_group=smallest_group(before),
        had_bias=before.skewed,
        unmeasured="" if change.recall_at_5 else "how well it finds",
    )


def fix(task: SearchTask, dataset: Dataset | None, run: Run, options: FixOptions) -> SearchFix:
    require_choice("method", method := options.method or METHOD, SearchTrial.methods)
    trial = SearchTrial(task, dataset, run)
    with trial.embedder:
        return SearchFix(**trial.fix(method, options.uses))
