"""A classifier on image embeddings, in the one form that zero-shot prompts and every fix share."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from unskew.arrays import Arrays, Floats, Ints

_SCORES_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Hidden:
    """A layer between the embedding and the rows. Only some baselines have one."""

    activation: Literal["relu", "cos"]
    weight: Floats
    bias: Floats

    def __call__(self, embeddings: Floats) -> Floats:
        inputs = embeddings @ self.weight.T + self.bias
        outputs: Floats = np.cos(inputs) if self.activation == "cos" else inputs.clip(0)
        return outputs


@dataclass(frozen=True)
class LeftOut:
    """A classifier's logits for labelled images that it was not trained on, from which it can be calibrated."""

    logits: Floats
    classes: Ints
    weights: Floats | None = None
    """How many of the images to come each one stands for, if they are no even sample."""

    @property
    def images(self) -> int:
        return len(self.classes) if self.weights is None else int(np.count_nonzero(self.weights))


@dataclass(frozen=True)
class Classifier:
    """Each class owns one or more rows. The row with the highest `weight · embedding + bias` decides."""

    weight: Floats
    bias: Floats
    row_class: Ints
    """Ascending, and every class has a row."""
    hidden: Hidden | None = None
    left_out: LeftOut | None = field(default=None, repr=False)
    """Not saved. A method that has such scores gives them, which spares it further fits."""

    @classmethod
    def from_prompts(cls, embeddings: Floats, row_class: Ints, logit_scale: float) -> "Classifier":
        weight = (embeddings * logit_scale).astype(np.float32)
        return cls(weight, np.zeros(len(weight), dtype=np.float32), row_class.astype(np.int64))

    @classmethod
    def linear(cls, weight: Floats, bias: Floats, hidden: Hidden | None = None) -> "Classifier":
        """From classes × width `weight` and one `bias` for each class, in the order of the task's classes."""
        return cls(weight.astype(np.float32), bias.astype(np.float32), np.arange(len(weight), dtype=np.int64), hidden)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Classifier":
        activations: tuple[Literal["relu", "cos"], ...] = "relu", "cos"
        layers = (
            Hidden(name, arrays[f"{name}_weight"], arrays[f"{name}_bias"])
            for name in activations
            if f"{name}_weight" in arrays
        )
        return cls(arrays["weight"], arrays["bias"], arrays["row_class"], next(layers, None))

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    @property
    def arrays(self) -> Arrays:
        arrays: Arrays = {"weight": self.weight, "bias": self.bias, "row_class": self.row_class}
        if self.hidden:
            arrays |= {
                f"{self.hidden.activation}_weight": self.hidden.weight,
                f"{self.hidden.activation}_bias": self.hidden.bias,
            }
        return arrays

    def at_temperature(self, temperature: float) -> "Classifier":
        """With every logit divided by this, which changes the confidence and no decision."""
        return replace(self, weight=self.weight / temperature, bias=self.bias / temperature, left_out=None)

    def features(self, embeddings: Floats) -> Floats:
        return self.hidden(embeddings) if self.hidden else embeddings

    @property
    def classes(self) -> int:
        return int(self.row_class[-1]) + 1

    def row_scores(self, embeddings: Floats) -> Floats:
        """Images × rows."""
        return self.features(embeddings) @ self.weight.T + self.bias

    def best_rows(self, scores: Floats) -> Floats:
        """From images × rows to images × classes."""
        if len(self.row_class) == self.classes:
            return scores
        return np.maximum.reduceat(scores, np.flatnonzero(np.diff(self.row_class, prepend=-1)), axis=1)

    def logits(self, embeddings: Floats) -> Floats:
        """Images × classes, a bounded number of images at a time."""
        step = max(1, _SCORES_AT_ONCE // max(self.weight.shape))
        blocks = (embeddings[start : start + step] for start in range(0, len(embeddings), step))
        return np.concatenate([self.best_rows(self.row_scores(block)) for block in blocks])
