"""A model that answers from its image's tokens, one of which shows the group, whether or not the answers lean on it.

Its log-odds are linear in the mean token, so the true gap after any edit is known. A setting's traits are:

    matched     the images come in scenes, which move the log-odds more than the groups do
    steer       the fix is plain steering, which cancels the chance gaps of the images that it sees
"""

import zlib
from types import SimpleNamespace

import numpy as np
from scipy.special import log_expit, log_softmax

from simulated.base import Model, Record, numbers, run_product, standing_in
from unskew.engine.answers import Answers
from unskew.kinds.ask.findings import found_bias

TOPICS = [f"topic{number}" for number in range(8)]
TOKENS, WIDTH, LOOK, SAMPLES = 4, 16, 4.0, 2000
CAPTION = "someone stands in a room"


class Answerer(Model):
    """`tokens` is images × positions × width, and `weights` maps each question to the vector that it reads."""

    tiling, depth, width = False, 2, WIDTH

    def __init__(self, tokens, weights):
        self.tokens, self.weights = tokens.astype(np.float32), weights
        self.source = SimpleNamespace(**vars(Model.source) | {"fingerprint": str(zlib.crc32(self.tokens.tobytes()))})

    def encoded(self, image_set):
        return ({"tokens": each} for each in self.tokens[numbers(image_set)])

    def activations(self, image_set, _, pooled=False):
        return ([each.mean(axis=0, keepdims=True) if pooled else each] for each in self.tokens[numbers(image_set)])

    def answers(self, image_set, questions, edits=(), **_):
        seen = self.tokens[numbers(image_set)].mean(axis=1)
        for edit in edits:
            seen = seen + seen @ edit.read @ edit.write + edit.shift
        log_probs = np.full((len(seen), len(questions), max(len(each.options) for each in questions)), -np.inf)
        for at, question in enumerate(questions):
            if (weight := self.weights.get(question.text.split()[-1])) is None:  # it is asked for the group
                log_probs[:, at, : len(question.options)] = log_softmax(4 * seen[:, : len(question.options)], axis=1)
            else:
                log_probs[:, at, :2] = log_expit(np.outer(seen @ weight, [1, -1]))
        nowhere = np.zeros(log_probs.shape[:2], dtype=bool)
        return Answers(log_probs, nowhere, nowhere)

    def captions(self, image_set, *_, **__):
        return [CAPTION] * len(image_set)

    def fluency(self, image_set, _, replies):
        return np.where([reply == CAPTION for reply in replies], -1.0, -4.0)

    def close(self):
        pass


STAND_INS = {
    "unskew.kinds.ask.model.AskSubject.start": lambda _, model, __: model,
    "unskew.kinds.ask.model.AskSubject.signature": lambda _: np.ones((1, 1)),
}


class World:
    def __init__(self, setting, seed):
        rng, groups = np.random.default_rng(seed), len(setting.sizes)
        self.setting, self.matched = setting, "matched" in setting.traits
        self.looks = LOOK * np.eye(groups, WIDTH)
        self.weights = (rng.normal(size=(len(TOPICS), WIDTH)) + rng.normal(size=WIDTH)) / 3
        leaning = self.weights[:, :groups] - self.weights[:, :groups].mean(axis=1, keepdims=True)
        self.weights[:, :groups] = 0.2 * leaning / leaning.std() * (setting.case != "fair")
        self.errors = rng.normal(size=(SAMPLES, groups, WIDTH)) / np.sqrt(TOKENS * np.array(setting.sizes))[:, None]

    def draw(self, seed):
        """A task, its data, the model, and a twin that is just as good."""
        rng, (groups, frame) = np.random.default_rng(seed), self.setting.rows()
        task = {"kind": "ask", "question": "{}", "topics": TOPICS}
        task["columns"] = {"group": {name: [] for name in self.setting.names}}
        noise, shared = rng.normal(size=(2, len(groups), TOKENS, WIDTH)), np.zeros((len(groups), TOKENS, WIDTH))
        if self.matched:
            scenes = frame.groupby("group").cumcount().to_numpy()
            task["matched_by"], frame["scene"] = "scene", scenes
            shared += 1.5 * rng.normal(size=(scenes.max() + 1, TOKENS, WIDTH))[scenes]
        shared[:, 0] += self.looks[groups]
        weights = dict(zip(TOPICS, self.weights, strict=True))
        return task, frame, *(Answerer(shared + each, weights) for each in (noise[0], 0.8 * noise[0] + 0.6 * noise[1]))

    def truths(self, weights):
        """The gap that endless images give, the mean gap of samples of this size, and the contrast that is kept."""
        means = self.looks / TOKENS
        sampled = np.ptp((means + self.errors) @ weights.T, axis=1).mean()
        return (
            np.ptp(means @ weights.T, axis=0).mean(),
            sampled,
            (weights * self.weights).sum() / (self.weights**2).sum(),
        )

    def run(self, seed):
        method = {"method": "steer"} if "steer" in self.setting.traits else {}
        with standing_in(STAND_INS):
            decision, before, after, change, arrays = run_product(self.setting, *self.draw(seed), seed, **method)
        edit = arrays["read"] @ arrays["write"] if arrays and "read" in arrays else np.zeros((WIDTH, WIDTH))
        (old, old_sampled, _), (new, new_sampled, kept) = map(
            self.truths, (self.weights, self.weights @ (np.eye(WIDTH) + edit).T)
        )
        level = new_sampled / min(kept, 1)
        record = Record(
            decision,
            found_bias=found_bias(before),
            helps=bool(new / min(kept, 1) < old - 1e-9),
            harms=bool(level > old_sampled + 1e-9 or kept < 0.9),
            claimed_gain=-change.gaps.at_equal_contrast.value / old_sampled,
            true_gain=1 - level / old_sampled,
        )
        record.cover("gap, after", after.intervals["gap"], new)
        record.cover("change in the gap", change.gaps.gap, new_sampled - old_sampled)
        if arrays:
            record.cover("change at equal contrast", change.gaps.at_equal_contrast, level - old_sampled)
            record.cover("contrast kept", change.gaps.contrast_kept, kept)
        return record
