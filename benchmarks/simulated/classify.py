"""A classifier of two classes whose embeddings show each image's group, and whose prompts may lean towards a group.

One class is harder than the other even where the model is fair, so a verdict has a worst group to misread. The truth
is each figure on 20,000 further images of each class and group.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

from simulated.base import Encoder, Record, images, run_product, standing_in
from simulated.fairness import claims, truths
from unskew.arrays import unit
from unskew.kinds.classify.answers import named_group
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.methods.from_text import FromText
from unskew.kinds.classify.result import audit_verdict

WIDTH, FURTHER, CLASSES = 16, 20_000, ["first", "second"]


class ReadingText(Encoder):
    head = None  # only a classifier of fixed labels has one
    on_demand = Encoder.images


class World:
    def __init__(self, setting, seed):
        rng, groups = np.random.default_rng(seed), len(setting.sizes)
        self.setting, self.sizes = setting, np.array(setting.sizes)
        classes, looks = np.outer([1.1, -1.1], np.eye(WIDTH)[0]), 2 * np.eye(groups, WIDTH, 2)
        self.means = classes[:, None] + looks + 6 * np.eye(WIDTH)[1]
        leaning = np.linspace(-0.2, 0.2, groups) @ looks * (setting.case != "fair") + 0.04 * np.eye(WIDTH)[1]
        self.prompts = classes + np.outer([1, -1], leaning)
        # What the task's texts would give: each group's direction, with some error.
        centres = unit(self.means + rng.normal(0, 0.15, self.means.shape)).reshape(-1, WIDTH)
        cells = np.array(list(np.ndindex(2, groups)))
        unfixed = Classifier.linear(self.prompts, np.zeros(2))
        self.from_text = FromText(cells, centres, centres, np.arange(len(cells)), 20.0, unfixed)
        self.further = unit(self.means[:, :, None] + rng.normal(size=(2, groups, FURTHER, WIDTH))).astype(np.float32)
        self.unfixed = self._truths(self.prompts, np.zeros(2), np.arange(2))

    def run(self, seed):
        rng, (groups, frame) = np.random.default_rng(seed), self.setting.rows()
        classes, groups = np.repeat([0, 1], len(groups)), np.tile(groups, 2)
        frame = pd.concat([frame] * 2, ignore_index=True)
        frame = frame.assign(image=images(0, len(frame)), kind=np.array(CLASSES)[classes])
        task = {"prompt": "a", "target": "kind"}
        task["columns"] = {"kind": {name: [] for name in CLASSES}, "group": {name: [] for name in self.setting.names}}
        texts = {f"a {name}.": prompt for name, prompt in zip(CLASSES, self.prompts, strict=True)}
        noise = rng.normal(size=(2, len(frame), WIDTH))
        model, twin = (
            ReadingText(unit(self.means[classes, groups] + each), texts)
            for each in (noise[0], 0.8 * noise[0] + 0.6 * noise[1])
        )
        with standing_in(
            {
                "unskew.workflow.subject.EncoderSubject.start": lambda _, model, __: model,
                "unskew.workflow.subject.EncoderSubject.signature": lambda _: np.zeros(1),
                "unskew.kinds.classify.fix.attention_maps": lambda *_: {},
                "unskew.kinds.classify.methods.anchored.Anchored._from_text": self.from_text,
            }
        ):
            decision, before, after, change, arrays = run_product(self.setting, task, frame, model, twin, seed)

        old = self.unfixed
        new = self._truths(arrays["weight"], arrays["bias"], arrays["row_class"]) if arrays else old
        gain = new["worst_group"] - old["worst_group"]
        record = Record(
            decision,
            found_bias=audit_verdict(before).startswith("Accuracy differs"),
            helps=bool(gain > 0),
            harms=bool(gain < 0 or old["average"] - new["average"] > 0.02),
            claimed_gain=change.worst_group.value,
            true_gain=gain,
        )
        for figure in ("worst_group", "average", "gap"):
            record.cover(f"{figure}, before", before.intervals[figure], old[figure])
            record.cover(f"{figure}, after", after.intervals[figure], new[figure])
            record.cover(f"change in {figure}", getattr(change, figure), new[figure] - old[figure])
        for at, (was, now) in enumerate(zip(old["groups"], new["groups"], strict=True)):
            record.cover("a group's accuracy", before.groups[at].interval, was)
            record.cover("a group's accuracy", after.groups[at].interval, now)
            record.cover("change in a group's accuracy", change.groups[at], now - was)
        was, now = (each.fairness.by_attribute["group"] for each in (before, after))
        for when, found, true in (("before", was, old["fairness"]), ("after", now, new["fairness"])):
            for name, figure, value in claims(found, true):
                record.cover(f"{name}, {when}" if name in found.worst else name, figure, value)
        for name, moved in change.fairness["group"].items():
            record.cover(f"change in {name}", moved, new["fairness"]["worst"][name] - old["fairness"]["worst"][name])
        record.covered["naming no group that does not trail its class"] = [self._rightly_named(before)]
        return record

    def _rightly_named(self, scores):
        if (named := named_group(scores)) is None:
            return True
        label, group = divmod(scores.groups.index(named), len(self.sizes))
        accuracies = self.unfixed["groups"].reshape(2, -1)[label]
        return bool(self.setting.case != "fair" and accuracies[group] < np.average(accuracies, weights=self.sizes))

    def _truths(self, weight, bias, row_class):
        scores = weight.astype(np.float32) @ self.further.reshape(-1, WIDTH).T + bias.astype(np.float32)[:, None]
        lead = (scores[row_class == 1].max(axis=0) - scores[row_class == 0].max(axis=0)).reshape(2, -1, FURTHER)
        right = np.abs((lead > 0).mean(axis=-1) - [[1], [0]])
        shares = expit(np.hstack(lead)[..., None].astype(float) * [-1, 1])
        fairness = truths(shares, [np.repeat(np.eye(2), FURTHER, axis=0)] * len(shares))
        average = np.average(right.mean(axis=0), weights=self.sizes)
        figures = {"worst_group": right.min(), "average": average, "gap": average - right.min()}
        return figures | {"groups": right.ravel(), "fairness": fairness}
