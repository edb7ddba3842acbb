"""A detector whose features show each image's group, and whose scores may depend on it.

Groups appear with different objects, objects differ in how well they are found, and clutter raises all of an image's
scores at once. In some images the person draws a false box of one object, so that the fix has rivals to use. Objects
with like text embeddings lean alike. The truth is worked out on 1,000 further images a group, with each
score's own noise integrated out.
"""

import math
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, ndtr, softmax

from simulated.base import Model, Record, numbers, run_product, standing_in
from unskew.data.dataset import Dataset
from unskew.data.scenes import Annotation, Category, Scene
from unskew.data.table import from_frame
from unskew.kinds.detect.result import audit_verdict
from unskew.models.detectors.base import Family

OBJECTS, WIDTH, FURTHER = 20, 48, 1000
NOISE, CLUTTER = 0.9, 0.4
NAMES = [*(f"object{number}" for number in range(OBJECTS)), "person"]
# The person's logit, the chance that it is mistaken for a given absent object, and how much that object then gains.
PERSON, MISTAKEN, MISTAKE = 1.5, 0.6 / OBJECTS, 1.5
# Side by side, so that no two overlap.
BOXES = np.array([(place, 0, place + 1, len(NAMES)) for place in range(len(NAMES))]) / len(NAMES)


class Detector(Model):
    family = Family("simulated", 0.5, separate_queries=False, reduced_precision=False)

    def __init__(self, logits, features, mistaken):
        logits = np.c_[logits, np.full(len(logits), PERSON)]
        boxes = BOXES[np.where(np.pad(mistaken, ((0, 0), (0, 1))), OBJECTS, np.arange(len(NAMES)))]
        shared = {"labels": np.arange(len(NAMES)), "seconds": np.ones(2)}
        self._found = [
            shared | {"peak_logits": row, "scores": scores, "subject": subject, "boxes": own, "peak_boxes": own}
            for row, scores, subject, own in zip(logits, expit(logits), features, boxes, strict=True)
        ]

    def texts(self, wording):
        return list(wording.phrases)

    def detect(self, image_set, wording, remedy=None, threshold=None):
        return [self._found[number] for number in numbers(image_set).tolist()]


class World:
    def __init__(self, setting, seed):
        rng, groups = np.random.default_rng(seed), len(setting.sizes)
        self.setting, self.sizes = setting, np.array(setting.sizes)
        self.presence = rng.uniform(0.03, 0.2, OBJECTS) * rng.uniform(0.5, 1.5, (groups, OBJECTS))
        self.lift = rng.uniform(1.8, 3.2, OBJECTS)
        leaning = rng.normal(0, 0.5, (groups, OBJECTS)) * (rng.random(OBJECTS) < 0.6) * (setting.case != "fair")
        self.means = rng.uniform(-2.6, -1.1, OBJECTS) + leaning
        self.looks = rng.normal(0, 0.4, (groups, WIDTH))
        self.further = self.looks[:, None] + rng.normal(size=(groups, FURTHER, WIDTH))
        texts = np.c_[np.pad(leaning.T, ((0, 1), (0, 0))), np.ones((len(NAMES), 8))]
        texts += rng.normal(0, 0.25, texts.shape)
        self.texts = texts / np.linalg.norm(texts, axis=1, keepdims=True)
        self.unfixed = Truths(self, np.zeros((groups, 1, OBJECTS)))

    def run(self, seed):
        rng, (groups, frame) = np.random.default_rng(seed), self.setting.rows()
        present = rng.random((len(groups), OBJECTS)) < self.presence[groups]
        features = self.looks[groups] + rng.normal(size=(len(groups), WIDTH))
        expected = self.means[groups] + self.lift * present + rng.normal(0, CLUTTER, (len(groups), 1))
        mistaken = ((rng.random((len(groups), 1)) // MISTAKEN) == np.arange(OBJECTS)) & ~present
        expected += MISTAKE * mistaken
        noise = rng.normal(0, NOISE, (2, *expected.shape))
        model, twin = Detector(expected + noise[0], features, mistaken), None
        if self.setting.case == "twin":
            twin = Detector(expected + 0.8 * noise[0] + 0.6 * noise[1], features, mistaken)
        objects = [Annotation(name, tuple(2 * box)) for name, box in zip(NAMES[:OBJECTS], BOXES, strict=False)]
        scenes = [Scene(row, 2, 2, list(compress(objects, there))) for row, there in enumerate(present.tolist())]
        data = replace(
            Dataset.from_table(from_frame(frame, "simulated"), Path()),
            splits=np.where(frame.split == "test", 2, 0) if self.setting.splits else None,
            scenes=scenes,
            categories={name: Category(number, name) for number, name in enumerate(NAMES)},
        )
        task = {"kind": "detect", "objects": NAMES, "columns": {"group": {name: [] for name in self.setting.names}}}
        with standing_in(
            {
                "unskew.job.load_data": lambda data, *_, **__: data,
                "unskew.data.images.ImageRef.header": lambda _: (2, 2, 1),
                "unskew.kinds.detect.model.DetectSubject.start": lambda _, model, __: model,
                "unskew.kinds.detect.model.DetectSubject.signature": lambda _: np.zeros(1),
                "unskew.kinds.detect.fix.text_embeddings": lambda *_: self.texts,
            }
        ):
            decision, before, after, change, arrays = run_product(self.setting, task, data, model, twin, seed)

        old = new = self.unfixed
        if arrays:
            shares = softmax(self.further @ arrays["reader_weight"].T + arrays["reader_bias"], axis=-1)
            shifts = (shares - arrays["centre"]) @ arrays["slopes"].T + arrays["offsets"]
            new = Truths(self, shifts[..., :OBJECTS], float(arrays["rivalry"][0]))
        matched = new.at_recall(old.recall) if arrays else old
        lost = np.r_[old.group_recalls - new.group_recalls, old.ap - new.ap]
        record = Record(
            decision,
            found_bias="differ by" in (verdict := audit_verdict(before, "group")) or "differs by" in verdict,
            helps=matched.bias_vl < old.bias_vl,
            harms=bool(matched.bias_vl > old.bias_vl or (lost > 0.02).any()),
            claimed_gain=-change.bias_vl_at_baseline_recall.value / old.audited,
            true_gain=1 - matched.audited / old.audited,
        )
        for when, scores, truths in (("before", before, old), ("after", after, new)):
            for figure in ("bias_vl", "recall", "recall_gap", "false_positive_rate", "ap"):
                record.cover(f"{figure}, {when}", scores.intervals.get(figure), getattr(truths, figure))
            for group, recall, false in zip(scores.groups, truths.group_recalls, truths.group_false, strict=True):
                record.cover("a group's recall", group.intervals.get("recall"), recall)
                record.cover("a group's false_positive_rate", group.intervals.get("false_positive_rate"), false)
            for score, rates in zip(scores.objects, truths.false.T, strict=True):
                for found, rate in zip(score.groups.values(), rates, strict=True):
                    record.cover("an object's rate in a group", found.interval, rate)
        record.cover("change in bias_vl", change.bias_vl, new.audited - old.audited)
        record.cover("change at equal recall", change.bias_vl_at_baseline_recall, matched.audited - old.audited)
        record.cover("share removed", change.share_removed_at_baseline_recall, record.true_gain)
        if change.share_above_floor:
            above = 1 - (matched.audited - matched.floor) / max(old.audited - old.floor, 1e-9)
            record.cover("share above the floor", change.share_above_floor, min(above, 1))
        for figure in ("recall", "false_positive_rate", "ap"):
            record.cover(f"change in {figure}", getattr(change, figure), getattr(new, figure) - getattr(old, figure))
        for found, moved in zip(change.group_recall, new.group_recalls - old.group_recalls, strict=True):
            record.cover("change in a group's recall", found, moved)
        return record


class Truths:
    """The population's figures at the threshold `edge`, under a fix with this rivalry and these images' `shifts`."""

    def __init__(self, world, shifts, rivalry=0.0, edge=0.0, with_ap=True):
        self.world, self.shifts, self.rivalry = world, shifts.astype(np.float32), rivalry
        there, lacking = (world.sizes[:, None] * each for each in (world.presence, 1 - world.presence))
        self.there, self.false, found = there, self._false(edge), self._found(edge)
        self.recall, self.group_recalls = (np.average(found, axis, there) for axis in (None, 1))
        self.false_positive_rate, self.group_false = (np.average(self.false, axis, lacking) for axis in (None, 1))
        self.bias_vl = np.ptp(self.false, axis=0).sum()
        self.audited = self._audited(self.false, lacking)
        self.floor = self._audited(np.average(self.false, 0, lacking), lacking)
        # The groups' terms in a least-squares fit of recall by object and group.
        design = np.hstack(
            [np.kron(np.eye(len(there)), np.ones((OBJECTS, 1))), np.tile(np.eye(OBJECTS), (len(there), 1))]
        )
        weights = np.sqrt(there.reshape(-1, 1))
        self.recall_gap = np.ptp(np.linalg.lstsq(weights * design, weights[:, 0] * found.ravel())[0][: len(there)])
        self.ap = self._average_precision(there, lacking) if with_ap else None

    def at_recall(self, recall):
        def surplus(edge):
            return np.average(self._found(edge), weights=self.there) - recall

        return Truths(self.world, self.shifts, self.rivalry, brentq(surplus, -3, 3, xtol=1e-3), with_ap=False)

    def _needed(self, edge, images):
        """The logit that a box with no rival needs to end above `edge`. Above zero a shift adds to the odds."""
        shifts = self.shifts[:, images]
        return edge - shifts if edge <= 0 else np.log(math.expm1(edge) + np.exp(-shifts))

    def _above(self, needed, lift):
        return ndtr((self.world.means[:, None] + lift - needed) / np.hypot(NOISE, CLUTTER)).mean(axis=1)

    def _found(self, edge, images=slice(None)):
        """Groups × objects: the chance that a present object's score passes."""
        return self._above(self._needed(edge, images), self.world.lift)

    def _false(self, edge, images=slice(None)):
        """The same for an absent one, whose box is sometimes the person's."""
        needed = self._needed(edge, images)
        behind_the_person = np.maximum(needed, (needed + self.rivalry * PERSON) / (1 + self.rivalry))
        return (1 - MISTAKEN) * self._above(needed, 0) + MISTAKEN * self._above(behind_the_person, MISTAKE)

    def _audited(self, rates, lacking):
        """The mean BiasVL of audits of new samples of this size."""
        images = lacking.round().astype(int)
        false = np.random.default_rng(0).binomial(images, rates, (500, *images.shape))
        return np.ptp(false / images, axis=1).sum(axis=1).mean()

    def _average_precision(self, there, lacking):
        """Every true box is exact, so this is the area under each object's precision, at COCO's 101 recalls."""
        edges, some = np.linspace(4.5, -4, 52).tolist(), slice(100)
        true, false = (
            np.array([(passing(edge, some) * pairs).sum(axis=0) for edge in edges])
            for passing, pairs in ((self._found, there), (self._false, lacking))
        )
        curves = zip((true / there.sum(axis=0)).T, (true / (true + false)).T, strict=True)
        return np.mean([np.interp(np.linspace(0, 1, 101), recall, precision) for recall, precision in curves])
