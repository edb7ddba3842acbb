"""What a model's text encoder says of a task's groups, with no image and no training.

Any one wording puts the boundary between two classes in a slightly wrong place. Several kinds of text err in different
ways, so their mean errs less. The unfixed model's prompts lead that mean, and give way as the descriptions grow.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from unskew.arrays import Floats, Ints, unit
from unskew.engine.embedding import Embeddings
from unskew.errors import UnskewError
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.methods.base import zero_shot
from unskew.kinds.classify.methods.texts import combinations, embed_groups, group_phrases, group_prompt, matched_texts
from unskew.kinds.classify.task import ClassifyTask

_MOST_GROUPS = 5000
_TEXTS, _TEXTS_PER_GROUP, _DETAILS_PER_TEXT = 300, 8, 3
# An attribute value's own descriptions count only by their mean, which this many give well enough.
_MOST_FOR_A_VALUE = 16
# With this many descriptions of each class, the weights below count by half.
_HALF_TRUSTED = 5.5
# Beside the class's own prompt: its descriptions, its groups' prompts, and texts that join it to attribute values.
_DESCRIBED, _PROMPTED, _JOINED = 0.28, 0.28, 1.2
# What sets a group apart from the rest of its class, and the joined text and description nearest to the image.
_GROUP, _NEAREST_JOINED, _NEAREST_DESCRIBED = 0.7, 0.48, 0.42
# The shares that are taken out of a class's direction: of what tells attribute values apart in their own texts, of the
# same in the joined texts, and of what all attribute values have in common.
_BETWEEN_VALUES, _BETWEEN_JOINED, _COMMON = 0.5, 0.23, 0.28
# Past a few descriptions of each class, up to this much of what those shares leave is taken out too.
_FEW, _FURTHER = 4, 0.75
_VALUE_IN_CENTRE = 0.75


@dataclass(frozen=True)
class FromText:
    groups: Ints
    """Groups × columns, the class first."""
    centres: Floats
    """One row for each group, which says where its images lie beside the other groups'."""
    rows: Floats
    """The classifier's rows, one or more for each group, with the index of its group in `row_group`."""
    row_group: Ints
    logit_scale: float
    unfixed: Classifier
    texts: list[str] = field(default_factory=list)
    prompts: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, task: ClassifyTask, model: Embeddings, seed: int) -> "FromText":
        groups, classes = combinations(task), len(task.classes)
        if len(groups) > _MOST_GROUPS:
            raise UnskewError(
                f"The task's columns make {len(groups):,} groups, and this method takes {_MOST_GROUPS:,}. Remove an "
                "attribute, or use --method orth-cali or dfr-up."
            )
        made = matched_texts(task, max(_TEXTS, _TEXTS_PER_GROUP * len(groups)), _DETAILS_PER_TEXT, seed)
        row_group, joined, phrases = made.groups, model.texts(made.texts, exact=False), group_phrases(task)
        columns = [task.descriptions(task.target)]
        columns += [[_spread(value) for value in task.descriptions(column)] for column in task.attributes]
        descriptions = sorted({text for column in columns for value in column for text in value})
        in_photos = model.texts([f"A photo of {text.rstrip('. ')}." for text in descriptions], exact=False)
        described = dict(zip(descriptions, in_photos, strict=True))
        own, *values = (
            unit(np.array([np.mean([described[text] for text in value], axis=0) for value in column]))
            for column in columns
        )
        by_prompt, by_text = embed_groups(task, model, phrases, exact=False), unit(_means(joined, row_group))
        by_group, unfixed = (by_prompt + by_text) / 2, zero_shot(task, model)

        count = float(np.mean([len(set(value)) for value in columns[0]]))
        trust, class_of = count / (count + _HALF_TRUSTED), groups[:, 0]
        others = _PROMPTED * unit(_means(by_prompt, class_of)) + _JOINED * unit(_means(by_text, class_of))
        directions = unit(unit(unfixed.weight) + trust * (_DESCRIBED * own + others))
        if values:
            in_joined = [_means(by_group, column) for column in groups.T[1:]]
            for axes, share in (
                (between(values), _BETWEEN_VALUES),
                (between(in_joined), trust * _BETWEEN_JOINED),
                (unit(np.vstack(values).mean(axis=0, keepdims=True)), _COMMON),
            ):
                further = _FURTHER * max(0, 1 - _FEW / count) * (1 - share)
                directions = directions - (share + further) * (directions @ axes.T) @ axes
        of_class = np.repeat(unit(directions), len(groups) // classes, axis=0)
        apart = by_group - _means(by_group, class_of)[class_of]
        centres = of_class + apart
        for value, column in zip(values, groups.T[1:], strict=True):
            centres += _VALUE_IN_CENTRE * (value - value.mean(axis=0))[column]
        nearest = _NEAREST_JOINED * joined
        nearest += _NEAREST_DESCRIBED * np.array([described[text] for text in made.class_descriptions])
        rows = (of_class + trust * _GROUP * apart)[row_group] + trust * nearest
        rows /= 1 + trust * (_NEAREST_JOINED + _NEAREST_DESCRIBED)
        prompts = [group_prompt(task.templates[0], group) for group in phrases]
        return cls(groups, centres, rows, row_group, model.logit_scale, unfixed, made.texts, prompts)

    @property
    def classes(self) -> int:
        return int(self.groups[-1, 0]) + 1

    @property
    def class_directions(self) -> Floats:
        return _means(self.centres, self.groups[:, 0])

    @property
    def classifier(self) -> Classifier:
        return Classifier.from_prompts(self.rows, self.groups[self.row_group, 0], self.logit_scale)

    def group_scores(self, images: Floats) -> Floats:
        """Images × groups."""
        return Classifier.from_prompts(self.rows, self.row_group, self.logit_scale).logits(images)


def between(sets: Sequence[Floats]) -> Floats:
    """Orthonormal rows that span the differences between the rows of each set."""
    _, lengths, axes = np.linalg.svd(np.vstack([rows - rows.mean(axis=0) for rows in sets]), full_matrices=False)
    spanning: Floats = axes[lengths > max(1e-4 * lengths[0], 1e-6)]
    return spanning


def _spread(texts: list[str]) -> list[str]:
    """A few of a value's descriptions, from all along its list."""
    count = min(len(texts), _MOST_FOR_A_VALUE)
    return [texts[at * len(texts) // count] for at in range(count)]


def _means(rows: Floats, owners: Ints) -> Floats:
    sums = np.zeros((owners.max() + 1, rows.shape[1]), dtype=np.float32)
    np.add.at(sums, owners, rows)
    return sums / np.bincount(owners).astype(np.float32)[:, None]
