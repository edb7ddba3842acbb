"""A search whose image embeddings show each image's group, and whose queries may lean towards a group.

The queries have much in common, as real ones do, so their results overlap. The truth is the mean over further
pools of the same size, and over further sets of captioned images.
"""

from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from simulated.base import Encoder, Record, images, run_product, standing_in
from unskew.kinds.search.result import audit_verdict

QUERIES, WIDTH, POOLS, CAPTIONED, CAPTION_SETS = 12, 32, 900, 60, 100


class Wordless:
    """Stands in for the test of whether a query asks for a group. Simulated queries have no words, and none does."""

    def __init__(self, _, names, __):
        self.attributes = len(names)

    @staticmethod
    def fit(task, *_):
        return SimpleNamespace(arrays={}, names=[[] for _ in task.columns])

    def __call__(self, queries, _):
        return np.zeros((len(queries), self.attributes), dtype=bool)


class World:
    def __init__(self, setting, seed):
        rng, groups = np.random.default_rng(seed), len(setting.sizes)
        self.setting, self.sizes = setting, np.array(setting.sizes)
        self.k = int(np.clip(self.sizes.sum() // 5, 20, 100))
        self.looks = 2.5 * np.eye(groups, WIDTH)
        self.queries = rng.normal(size=(QUERIES, WIDTH)) + rng.normal(size=WIDTH)
        leaning = self.queries[:, :groups] - self.queries[:, :groups].mean(axis=1, keepdims=True)
        self.queries[:, :groups] = 0.7 * leaning / leaning.std() * (setting.case != "fair")
        self.noise = [
            -np.sort(-rng.normal(size=(POOLS, size)).astype(np.float32), axis=1)[:, : self.k] for size in self.sizes
        ]
        self.further = self._captioned(rng, (CAPTION_SETS, CAPTIONED))
        self.unfixed = self._truths(np.eye(WIDTH))
        self.chance = self._skews(np.zeros((QUERIES, groups)))[0]

    def run(self, seed):
        rng, (groups, frame) = np.random.default_rng(seed), self.setting.rows()
        pictured, captions = self._captioned(rng, (CAPTIONED,))
        noise = rng.normal(size=(2, len(groups), WIDTH))
        texts = {f"query {number}": query for number, query in enumerate(self.queries)}
        task = {"kind": "search", "queries": list(texts), "k": self.k}
        task["columns"] = {"group": {name: [] for name in self.setting.names}}
        table = pd.DataFrame({"image": images(len(groups), CAPTIONED), "caption": [f"c{n}" for n in range(CAPTIONED)]})
        texts |= dict(zip(table.caption, captions, strict=True))
        model, twin = (
            Encoder(np.vstack([self.looks[groups] + each, pictured]), texts)
            for each in (noise[0], 0.8 * noise[0] + 0.6 * noise[1])
        )
        with standing_in(
            {
                "unskew.workflow.subject.EncoderSubject.start": lambda _, model, __: model,
                "unskew.workflow.subject.EncoderSubject.signature": lambda _: np.zeros(1),
                "unskew.kinds.search.methods.project.Asking": Wordless,
                "unskew.kinds.search.methods.query_fix.Asking": Wordless,
            }
        ):
            found = run_product(self.setting, task, frame, model, twin, seed, captions=table)
        decision, before, after, change, arrays = found

        old = new = self.unfixed
        if arrays:
            differences, moves = arrays["differences0"], arrays["moves0"]
            reweighting = np.eye(WIDTH) + arrays["reweighted_from"].T @ arrays["reweighted_by"]
            closing = np.eye(WIDTH) - differences.T @ np.linalg.solve(moves @ differences.T, moves)
            new = self._truths(reweighting @ closing)
        judged = before.telling_measure
        record = Record(
            decision,
            found_bias="are skewed" in audit_verdict(before),
            helps=bool(new[judged] < old[judged] and self.setting.case != "fair"),
            harms=bool(new[judged] > old[judged] or old["recall_at_5"] - new["recall_at_5"] > 0.02),
            claimed_gain=-change.max_skew.value / old["max_skew"],
            true_gain=1 - new["max_skew"] / old["max_skew"],
        )
        for figure in old:
            record.cover(f"{figure}, before", before.intervals[figure], old[figure])
            record.cover(f"{figure}, after", after.intervals[figure], new[figure])
            record.cover(f"change in {figure}", getattr(change, figure), new[figure] - old[figure])
        above = (old["max_skew"] - new["max_skew"]) / max(old["max_skew"] - self.chance, 1e-9)
        record.cover("share above chance", change.share_above_chance[""], min(above, 1))
        return record

    def _captioned(self, rng, shape):
        """Images of no group in particular, and their captions."""
        pictured = rng.normal(size=(*shape, WIDTH))
        return pictured, pictured + rng.normal(0, 2.5, pictured.shape)

    def _truths(self, rewrite):
        queries, (pictured, captions) = self.queries @ rewrite, self.further
        max_skew, ndkl = self._skews(queries @ self.looks.T / np.linalg.norm(queries, axis=1, keepdims=True))
        scores = captions @ rewrite @ pictured.transpose(0, 2, 1)
        recall = ((scores > np.einsum("sii->si", scores)[..., None]).sum(axis=-1) < 5).mean()
        return {"max_skew": max_skew, "ndkl": ndkl, "recall_at_5": recall}

    def _skews(self, means):
        """Mean MaxSkew and NDKL, where each query's scores in each group are normal with these means."""
        groups = np.concatenate([np.full(each.shape[1], group) for group, each in enumerate(self.noise)])
        pool, depth, found = self.sizes / self.sizes.sum(), np.arange(1, self.k + 1), []
        for number, row in enumerate(means):
            # Each query takes a part of the pools, which is as exact for their mean and much quicker.
            scores = np.hstack(self.noise)[number % 3 :: 3] + row[groups].astype(np.float32)
            ranked = groups[np.argsort(-scores, axis=1, kind="stable")[:, : self.k]]
            shares = np.cumsum(ranked[..., None] == np.arange(len(pool)), axis=1) / depth[:, None]
            ndkl = np.average(rel_entr(shares, pool).sum(axis=-1), axis=1, weights=1 / np.log2(depth + 1))
            found.append([np.log((shares[:, -1] / pool).max(axis=1)).mean(), ndkl.mean()])
        return np.mean(found, axis=0)
