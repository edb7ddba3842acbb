"""What the simulated kinds share: a setting, stand-ins for images and models, and the record of one run."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd

import unskew
from unskew.engine.runtime import Runtime

_HEADER = b"P5 2 2 255\n"


@dataclass(frozen=True)
class Setting:
    kind: str
    case: str
    """`fair` and `biased` get the default fix. `twin` compares a biased model with another that is just as good."""
    sizes: tuple[int, ...]
    """Images in each group."""
    splits: bool
    """Whether as many images again form a training split. Without, the fix is cross-fitted."""
    traits: tuple[str, ...] = ()
    """What else is true of the data or the model, in words that the kind's world explains."""

    def __str__(self):
        sizes = (
            f"{len(self.sizes)} × {self.sizes[0]}" if len(set(self.sizes)) == 1 else " + ".join(map(str, self.sizes))
        )
        return ", ".join([self.kind, self.case, sizes, *["split"] * self.splits, *self.traits])

    @property
    def names(self):
        return [f"group {letter}" for letter in "abcdefgh"[: len(self.sizes)]]

    def rows(self):
        """Each image's group, and the table that names it. An image is four pixels that spell its row's number."""
        groups = np.tile(np.repeat(np.arange(len(self.sizes)), self.sizes), 1 + self.splits)
        frame = pd.DataFrame({"image": images(0, len(groups)), "group": np.array(self.names)[groups]})
        return groups, frame.assign(split=np.repeat(["train", "test"], len(frame) // 2)) if self.splits else frame


def images(first, count):
    return [_HEADER + number.to_bytes(4) for number in range(first, first + count)]


def numbers(image_set):
    return np.frombuffer(b"".join([ref.content[-4:] for ref in image_set.refs]), ">u4").astype(np.int64)


class Model:
    """Stands in for a model behind the engine: everything above it is the product's own."""

    source = SimpleNamespace(name="simulated", revision=None, fingerprint="simulated", in_memory=True, access="whole")
    runtime = Runtime("cpu", "float32")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


class Encoder(Model):
    logit_scale, is_rounded = 1.0, False

    def __init__(self, embeddings, texts):
        self._embeddings, self._texts = embeddings.astype(np.float32), texts

    def images(self, image_set, **_):
        return self._embeddings[numbers(image_set)]

    def stream(self, image_set, **_):
        yield np.arange(len(image_set)), self.images(image_set)

    def texts(self, texts, **_):
        anything = np.ones(self._embeddings.shape[1])
        return np.array([self._texts.get(text, anything) for text in texts], dtype=np.float32)


@contextmanager
def standing_in(replacements):
    with ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(mock.patch(name, replacement))
        yield


def run_product(setting, task, data, model, twin, seed, **options):
    """The decision, and the scores before and after with their change. A fix's arrays come last."""
    if setting.case != "twin":
        result = unskew.fix(task, data, model=model, seed=seed, **options)
        return result.decision, result.baseline, result.scores, result.change, result.model.arrays
    result = unskew.compare(task, data, model=model, against=twin, seed=seed, **options)
    pair = result.methods[-1] if result.methods else result
    baseline = pair.baseline if hasattr(pair, "baseline") else result.methods[0].scores
    return result.decision, baseline, pair.scores, pair.change, None


@dataclass(kw_only=True)
class Coverage:
    covered: dict = field(default_factory=dict)
    """For each figure, whether each of its intervals held the true value."""

    def cover(self, figure, interval, truth):
        if (interval := getattr(interval, "interval", interval)) is not None:
            self.covered.setdefault(figure, []).append(bool(interval[0] - 1e-9 <= truth <= interval[1] + 1e-9))


@dataclass
class AuditRecord(Coverage):
    """What one audit claimed, where its verdict can say several things and no fix is made."""

    found_bias: bool
    false_claim: bool
    """Whether any of its claims names a wrong group, topic, direction or sort of bias."""
    right_claim: bool
    """Whether it names the sort of bias that is there."""


@dataclass
class Record(Coverage):
    """What one run claimed, and what was true."""

    decision: str
    found_bias: bool
    """Whether the audit's verdict on the unfixed model says so."""
    helps: bool
    harms: bool
    claimed_gain: float
    true_gain: float
    """In a classifier's worst group, or as a share of the true BiasVL or MaxSkew from before."""
