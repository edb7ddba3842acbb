"""From images, and whatever is known or believed of their groups, to a classifier that needs only the base model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from unskew.arrays import UNKNOWN, Bools, Ints
from unskew.engine.embedding import EmbeddingRows, SomeRows
from unskew.kinds.classify.classifier import Classifier, LeftOut
from unskew.kinds.classify.methods.balanced_ridge import fit_balanced_ridge
from unskew.kinds.classify.methods.beliefs import agreeing, believe
from unskew.kinds.classify.methods.caution import doubts, least_step_back, stands_for
from unskew.kinds.classify.methods.from_text import FromText
from unskew.kinds.classify.methods.members import Members
from unskew.kinds.classify.methods.mixture import Placed, place_groups, score_spread

MOST_UNLABELLED = 20_000
_MOST_LABELS_FOR_BELIEFS = 2000
_MOST_SCORES = 10_000_000
# In images whose label is inferred.
_LABEL_IS_WORTH = 3
# In images of each group.
_TEXT_IS_WORTH = 3

Teacher = Callable[[Ints], Placed]
"""What a second model makes of the images at these positions."""


@dataclass(frozen=True)
class Seen:
    """The images that a fit learns from."""

    embeddings: EmbeddingRows
    labels: Ints
    """Images × columns, the class first, with UNKNOWN wherever the fit has no label."""
    picked: Bools
    """Which were labelled because they are hard."""
    typical: Bools
    """Which are most like the images that the fix will meet."""

    @property
    def labelled(self) -> Bools:
        return np.asarray(self.labels[:, 0] != UNKNOWN)

    def take(self, positions: Ints) -> "Seen":
        return Seen(
            SomeRows(self.embeddings, positions),
            self.labels[positions],
            self.picked[positions],
            self.typical[positions],
        )


def learn(text: FromText, seen: Seen, teacher: Teacher | None = None) -> Classifier | None:
    """Returns None if the images are too few to add anything to the text."""
    labelled = np.flatnonzero(seen.labelled)
    members = Members.certain(labelled, completed(text, seen.embeddings, seen.labels)[labelled])
    if not seen.labelled.all():
        some = sample_for_beliefs(seen.labelled, len(text.groups))
        placed = [place_groups(text, seen.embeddings[some]), *([teacher(some)] if teacher else [])]
        if not (placed[0].has_mixture or teacher or len(labelled)):
            return None
        shares, unlabelled = believe(placed, text.groups, seen.labels[some]).shares, ~seen.labelled[some]
        members += Members.likely(some[unlabelled], shares[unlabelled], text.groups)
    if np.bincount(members.labels[:, 0], members.share, text.classes).min() < 2:
        return None
    if len(used := np.unique(members.image)) < len(seen.labels):
        seen, members = seen.take(used), members.among(used)
    return _combined(text, seen, members, taught=teacher is not None)


def sample_for_beliefs(labelled: Bools, groups: int) -> Ints:
    """The positions of as many labelled and unlabelled images as there is room to score for every group."""
    room = _MOST_SCORES // groups
    known = _thinned(np.flatnonzero(labelled), min(_MOST_LABELS_FOR_BELIEFS, room))
    return np.sort(np.append(known, _thinned(np.flatnonzero(~labelled), min(MOST_UNLABELLED, room))))


def completed(text: FromText, embeddings: EmbeddingRows, labels: Ints) -> Ints:
    """With the missing attribute values of images that have a class guessed: those of the best group that agrees."""
    missing = np.flatnonzero((labels == UNKNOWN).any(axis=1) & (labels[:, 0] != UNKNOWN))
    labels, room = labels.copy(), min(MOST_UNLABELLED, _MOST_SCORES // len(text.groups))
    if len(missing):
        # Other images join each block, since the groups cannot be placed among a few.
        company = _thinned(np.delete(np.arange(len(labels)), missing), room // 10)
        for block in np.array_split(np.random.default_rng(0).permutation(missing), -(-len(missing) // room)):
            placed = place_groups(text, embeddings[np.append(block, company)])
            scores = (placed.by_mixture + placed.anchor)[: len(block)]
            labels[block] = text.groups[agreeing(scores, text.groups, labels[block]).argmax(axis=1)]
    return labels


def _combined(text: FromText, seen: Seen, members: Members, *, taught: bool) -> Classifier:
    """A balanced ridge, the text classifier and the unfixed model, added up on one scale."""
    inferred = bool(seen.labelled.mean() < 0.5)
    worth = np.where(seen.labelled & ~seen.labelled.all(), _LABEL_IS_WORTH, 1)[members.image]
    weighted = Members(members.image, members.labels, members.share * worth)
    ridge = fit_balanced_ridge(seen.embeddings, weighted, text.class_directions, inferred=inferred)
    some, from_text, unfixed = ridge.tuned_on, text.classifier, text.unfixed
    by_text, by_unfixed = (each.logits(seen.embeddings[some]) for each in (from_text, unfixed))

    share = _text_share(text, members, seen.picked)
    text_scale = share * score_spread(ridge.left_out) / score_spread(by_text) / (1 + share)
    scores = ridge.left_out / (1 + share) + text_scale * by_text
    unfixed_scale = score_spread(scores) / score_spread(by_unfixed)

    among = members.among(some)
    doubted = doubts(among, by_text, by_unfixed, int(seen.labelled.sum()), taught=taught) * ~seen.labelled[some]
    # Picked images without the rest say nothing of the average.
    weights = stands_for(members.likeliest, some) * seen.typical[some] * (not seen.picked.all())
    back = least_step_back(scores, unfixed_scale * by_unfixed, among, doubted, weights)

    of_class = (1 - back) / (1 + share) * ridge.classifier.weight + back * unfixed_scale * unfixed.weight
    bias = (1 - back) / (1 + share) * ridge.classifier.bias + back * unfixed_scale * unfixed.bias
    weight = of_class[from_text.row_class] + (1 - back) * text_scale * from_text.weight
    # Inferred labels carry each given label to the other images, so there leaving an image out does not hide its label.
    held_out = (1 - back) * scores + back * unfixed_scale * by_unfixed
    left_out = LeftOut(held_out, seen.labels[some, 0], weights) if seen.labelled.all() else None
    rows = from_text.row_class
    return Classifier(weight.astype(np.float32), bias[rows].astype(np.float32), rows, left_out=left_out)


def _text_share(text: FromText, members: Members, picked: Bools) -> float:
    """The text's weight beside the ridge's. It grows as the smallest groups shrink, and picked images fill no group."""
    counts = np.zeros(text.groups[-1] + 1)
    np.add.at(counts, tuple(members.labels.T), members.share * ~picked[members.image])
    tables = [np.einsum(counts, range(counts.ndim), [0, column]) for column in range(1, counts.ndim)]
    # An empty group still has what the rest of its class teaches.
    sizes = np.hstack([each + 0.5 + each.sum(axis=1, keepdims=True) / 50 for each in tables or [counts[:, None]]])
    return _TEXT_IS_WORTH * float(np.mean(1 / sizes))


def _thinned(positions: Ints, most: int) -> Ints:
    return positions if len(positions) <= most else np.random.default_rng(0).choice(positions, most, replace=False)
