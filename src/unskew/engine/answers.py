"""What a model on this machine and a model behind an endpoint both give: answers to questions, and captions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from unskew.arrays import Bools, Floats, Ints
from unskew.data.images import ImageSet
from unskew.models.answerers.base import Question

CAPTION_TOKENS = 48


@dataclass(frozen=True)
class Answers:
    log_probs: Floats
    """Images × questions × options: the log-probability that the reply starts with each option.

    They are not normalised over the options. A question with fewer options than another has -inf in the spare places.
    Where `refused` is true they are NaN, and otherwise finite.
    """
    refused: Bools
    """Images × questions: an endpoint declined, or gave none of the options. Nothing was measured there."""
    bounded: Bools
    """Images × questions: an endpoint never showed some option, whose figure is therefore only a stand-in. The true
    log-odds are likely to be further from 0."""
    samples: int = 0
    """How many replies to each question were sampled, or 0 where the probabilities were read."""
    in_float32: int = 0
    """How many of the images were run in float32."""

    @property
    def mass(self) -> Floats:
        """Images × questions: the probability that the options hold between them."""
        mass: Floats = np.exp(self.log_probs).sum(axis=-1)
        return mass

    @property
    def log_odds(self) -> Floats:
        """Images × questions: the first option against the second, such as yes against no."""
        return self.log_probs[..., 0] - self.log_probs[..., 1]


class Respondent(Protocol):
    """Where measures get a model's answers from."""

    def answers(self, images: ImageSet, questions: Sequence[Question], *, label: str = ...) -> Answers:
        """Ask every question about every image, each in a conversation of its own. `label` names the progress bar."""

    def captions(
        self, images: ImageSet, request: str, *, most_tokens: int = CAPTION_TOKENS, label: str = ...
    ) -> list[str | None]:
        """The greedy reply to `request` for each image, or None where an endpoint refused."""


def as_bytes(text: str) -> Ints:
    """A text as an array, which is what the cache holds."""
    return np.frombuffer(text.encode(errors="replace"), dtype=np.uint8)


def as_text(array: Ints) -> str:
    return array.tobytes().decode()
