"""Fixing a search, and scoring the fix on queries and images that it did not see."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unskew.arrays import UNKNOWN, Floats, Ints
from unskew.data.dataset import Dataset
from unskew.data.images import ImageSet
from unskew.errors import UnskewError, listing
from unskew.kinds.search.answers import smallest_group
from unskew.kinds.search.measures import MEASURES, Search, SearchChange, SearchScores, ranking_depth
from unskew.kinds.search.methods.base import Groups, QueryMap
from unskew.kinds.search.model import SearchSubject, as_they_are
from unskew.kinds.search.pool import Captioned, Searched
from unskew.kinds.search.rankings import top, top_of_blocks
from unskew.kinds.search.task import SearchTask
from unskew.report.wording import number
from unskew.stats.cross_fitting import DRAWS, density_at_zero, lost_variation
from unskew.workflow.decision import Price, Tradeoff
from unskew.workflow.holdout import Part
from unskew.workflow.measuring import measure_change
from unskew.workflow.run import Run
from unskew.workflow.trial import Fitted, Outcome, Trial
from unskew.workflow.vetting import shape_fault

_RECALL_ALLOWANCE, _SKEW_ALLOWANCE = 0.02, 0.05
# In simulation a shift of the scores moves the top results a little less than their density at the edge suggests.
_RESPONSE = 1.06
_SCORES_AT_ONCE = 6_000_000


class SearchTrial(Trial[Floats, Groups, QueryMap]):
    subject: SearchSubject

    def __init__(self, task: SearchTask, dataset: Dataset | None, run: Run) -> None:
        self.task = task
        # A method is tested on the task's queries, so its copy of the task has none.
        super().__init__(task.model_copy(update={"queries": []}), dataset, run)
        self.searched = Searched.select(task, dataset, run) if dataset and self.holdout.can_test else None
        if (searched := self.searched) is not None:
            self.holdout.test_on(Part(searched.rows, self.read_labels(searched.rows), searched.images))
        self.captioned, self.subject = Captioned.read(run, dataset), SearchSubject(run.model, run.hardware)
        if self.subject.fixed is not None:
            raise UnskewError("This search is already fixed. Fix its base model instead.")

    def read_labels(self, rows: Dataset) -> Ints:
        """0 if a row has any label and −1 if not, then each attribute's value."""
        labels = np.stack([rows.labels(self.task, name) for name in self.task.columns], axis=1)
        return np.column_stack([np.where((labels != UNKNOWN).any(axis=1), 0, UNKNOWN), labels])

    def features(self, images: ImageSet, labels: Ints | None) -> Floats:
        return self.subject.session.images(images, exact=True)

    def labels(self, parts: Sequence[Part]) -> Groups:
        columns = zip(self.task.columns, Part.joined(parts)[1].T[1:], strict=True)
        return {name: values for name, values in columns if (values != UNKNOWN).any()}

    def fault(self, fixed: QueryMap) -> str:
        text = self.subject.session.texts(["a photo"])
        if type(fixed) is QueryMap:
            return shape_fault(fixed.arrays, {"matrix": (text.size, text.size)})
        mapped = np.asarray(fixed(["a photo"], text))
        return "" if mapped.shape == text.shape and np.isfinite(mapped).all() else "must give each query one finite row"

    def test(self, fitted: Fitted[QueryMap]) -> Outcome:
        task, searched, embedder, saved, folds = (
            self.task,
            self.searched,
            self.subject.session,
            fitted.fit.fixed,
            fitted.folds,
        )
        assert searched is not None
        queries = embedder.texts(task.queries)
        rewritten = np.stack([fold.fixed(task.queries, queries) for fold in folds])
        if len(folds) > 1:
            old, new, redrawn = self._cross_fitted(searched, queries, rewritten, fitted.fold_numbers)
        else:
            both = np.vstack([queries, rewritten[0]])
            blocks = ((at, both @ block.T) for at, block in embedder.stream(searched.images, exact=True))
            (old, new), redrawn = np.split(top_of_blocks(blocks, ranking_depth(task.k)), 2), None
        recalls = [self.captioned.recall(embedder, each) if self.captioned else None for each in (as_they_are, saved)]
        first, second = Search(old, recalls[0]), Search(new, recalls[1], redrawn)
        before, after, change = searched.pool.compare((first, second), task.queries, task.k, self.run.seed)
        fields = {
            "scores": after,
            "baseline": before,
            "change": change,
            "samples": searched.table(second.ranked),
            "measures": measure_change(
                task,
                self.run,
                lambda: (searched.table(first.ranked), searched.table(second.ranked)),
                fitted.fold_numbers,
            ),
            "examples": searched.examples(before, {"before": first.ranked, "after": second.ranked}),
        }
        notes = searched.notes(after)
        spares = saved.left_alone(task.queries, queries)
        for name, asks in () if spares is None else zip(task.columns, spares.T, strict=True):
            if spared := [query for query, asked in zip(task.queries, asks, strict=True) if asked]:
                notes.append(
                    f"The fix takes {listing(spared, most=4)} to ask for a {name}, and leaves that alone there."
                )
        return Outcome(tradeoff(before, change, every_price=bool(self.run.more_seeds)), notes, fields)

    def _cross_fitted(
        self, searched: Searched, queries: Floats, rewritten: Floats, folds: Ints
    ) -> tuple[Ints, Ints, Ints]:
        """The rankings before and after, each image scored by its own fold's fix, and the latter redrawn.

        This needs every image's score at once, so a large pool is searched by a few queries at a time.
        """
        embedder, images, depth = self.subject.session, searched.images, ranking_depth(self.task.k)
        # The images are centred, or each fit would shift its fold's scores by a constant of its own.
        mean = sum(block.sum(axis=0, dtype=np.float64) for _, block in embedder.stream(images, exact=True)) / len(
            images
        )
        step, found = max(1, _SCORES_AT_ONCE // len(images)), []
        for start in range(0, len(queries), step):
            vectors = np.concatenate([queries[None], rewritten])[:, start : start + step]
            flat, offsets = vectors.reshape(-1, vectors.shape[2]), (vectors @ mean)[..., None].astype(np.float32)
            old, new, shared = np.empty((3, vectors.shape[1], len(images)), dtype=np.float32)
            for at, block in embedder.stream(images, exact=True):
                scores = (flat @ block.T).reshape(len(vectors), -1, len(at)) - offsets
                old[:, at], shared[:, at] = scores[0], scores[1:].mean(axis=0)
                new[:, at] = scores[1 + folds[at], :, np.arange(len(at))].T
            seed = self.run.seed + start * len(searched.pool.groups)
            found.append((top(old, depth), top(new, depth), self._redrawn(searched, shared, new, folds, seed)))
        before, after, redrawn = (np.concatenate(each, axis=-2) for each in zip(*found, strict=True))
        return before, after, redrawn

    def _redrawn(self, searched: Searched, shared: Floats, new: Floats, folds: Ints, first_seed: int) -> Ints:
        """The top results of cross-fitted scores, once the variation that pooling cancels has been put back.

        `shared` has the scores of the folds' mean fix. Only a fold's departure from that answers to chance gaps, and
        the large change that all folds make alike would drown it.
        """
        k = self.task.k
        margins = (new - np.partition(new, -k - 1, axis=1)[:, -k - 1, None]).T
        everything, moves = np.ones(margins.shape, dtype=bool), []
        density = density_at_zero(margins, everything).clip(1e-12)
        for seed, groups in enumerate(searched.pool.groups.values(), start=first_seed):
            lost = lost_variation(margins, (new - shared).T, everything, groups, folds, seed)
            moves.append(
                (_RESPONSE * lost / density, groups)
            )  # the shifts of the scores that would move the rates so far
        reach = 2 * sum(np.abs(by).max(axis=(0, 1)) for by, _ in moves)
        near = np.flatnonzero((margins >= -reach).any(axis=1))  # no other image can be moved into the top
        drawn = (margins[near] + sum(by[draw, groups[near]] for by, groups in moves) for draw in range(DRAWS))
        return np.stack([near[top(scores.T, k)] for scores in drawn])

    def about_data(self) -> dict[str, Any]:
        return {"prompts": self.task.queries, "precision": "float32"} | (
            self.searched.provenance() if self.searched else {}
        )


def tradeoff(before: SearchScores, change: SearchChange, *, every_price: bool = False) -> Tradeoff:
    """`every_price` keeps the attributes whose skew fell too, as a mean over several seeds needs."""
    prices = [Price("the recall of captions", change.recall_at_5, _RECALL_ALLOWANCE)] if change.recall_at_5 else []
    # The mean over attributes can fall while one of them gets worse.
    prices += [
        Price(f"the skew by {name}", moved, _SKEW_ALLOWANCE, is_a_rate=False)
        for name, moved in change.max_skew_by_attribute.items()
        if (moved.value > 0 or every_price)
        and len(before.by_attribute) > 1
        and before.by_attribute[name].telling_measure == "max_skew"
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
