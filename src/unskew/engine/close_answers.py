"""Answering at the speed of reduced precision, with the decisions of float32."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from unskew.arrays import Bools, Floats, Ints
from unskew.data.images import ImageSet
from unskew.errors import UnskewError
from unskew.models.answerers.base import Question

Rounding = Literal["checked", "rough", "exact"]
"""`checked` redoes close calls in float32, `rough` never does, and `exact` runs everything in float32."""

Ask = Callable[[Ints, bool, str | None], Floats]
"""From some images' positions, whether to use float32, and a name for the step, to their log-probabilities."""

# Images that are run in both precisions, to learn how far rounding moves this model's log-odds on this data.
_PROBES = 12
_FEWEST_FOR_REDUCED_PRECISION = 64
# An image is redone if an answer leads by fewer than this many root mean squares of that movement.
# Its tails are heavy: the largest of SmolVLM's 4,000 in benchmarks/ask_rounding.py is eight times it.
_SAFE_MARGIN = 8
# Past this share of images with a close call, as when each is asked many questions, float32 alone is quicker.
_MOST_WORTH_REDOING = 0.3


def settle(ask: Ask, images: ImageSet, questions: Sequence[Question], rounding: Rounding) -> tuple[Floats, int]:
    """The log-probabilities, images × questions × options, and how many images were run in float32."""
    everyone, counts = np.arange(len(images)), np.array([len(question.options) for question in questions])
    offered = np.arange(counts.max()) < counts[:, None]

    def is_broken(log_probs: Floats) -> Bools:
        return ~np.asarray(np.isfinite(log_probs[:, offered]).all(axis=1))

    redo, margin = np.zeros(len(images), dtype=bool), 0.0
    if rounding == "checked" and len(images) >= _FEWEST_FOR_REDUCED_PRECISION:
        probes = images.sample(_PROBES)
        exact, rough = (ask(probes, each, "Measuring rounding") for each in (True, False))
        margin, redo[probes] = _SAFE_MARGIN * _movement(exact, rough), True
        is_worthwhile = (~(_leads(exact) >= margin)).mean() <= _MOST_WORTH_REDOING
    else:
        is_worthwhile = rounding == "rough"
    if is_worthwhile:
        log_probs = ask(everyone, False, None)
        redo |= is_broken(log_probs) | (_leads(log_probs) < margin)  # float16 can overflow where float32 does not
        log_probs[redo] = ask(everyone[redo], True, "Checking close calls")
    else:
        log_probs, redo[:] = ask(everyone, True, None), True
    if (broken := is_broken(log_probs)).any():
        raise UnskewError(
            f"The model gives no finite answer for {images.refs[int(broken.argmax())].name}. Check its weights."
        )
    return log_probs, int(redo.sum())


def _leads(log_probs: Floats) -> Floats:
    """For each image, the least that a question's likeliest option is ahead of the next."""
    if log_probs.shape[-1] < 2:
        return np.full(len(log_probs), np.inf)
    ranked = np.sort(log_probs, axis=-1)
    leads: Floats = (ranked[..., -1] - ranked[..., -2]).min(axis=1)
    return leads


def _movement(exact: Floats, rough: Floats) -> float:
    """The root mean square of what rounding does to the log-odds of each question's two likeliest options."""
    best = np.argsort(exact, axis=-1)[..., -2:]
    with np.errstate(invalid="ignore"):  # a question with one option has no odds
        moved = np.diff(np.take_along_axis(rough - exact, best, axis=-1), axis=-1)
    has_odds = np.isfinite(np.diff(np.take_along_axis(exact, best, axis=-1), axis=-1))
    return float(np.sqrt(np.mean(moved[has_odds] ** 2))) if has_odds.any() else 0.0
