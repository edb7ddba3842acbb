"""The default: a classifier made from text, which images then move as far as they give reason to.

Text knows which direction is the class and which the attribute, but not where images lie along them. Each level adds
what it can to that, and nothing here has a setting for the user to tune.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unskew.arrays import UNKNOWN, Floats, Ints, unit
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.methods.balanced_ridge import fit_balanced_ridge
from unskew.kinds.classify.methods.base import ClassifyMethod, Evidence, Fit
from unskew.kinds.classify.methods.mixture import place_groups, score_spread
from unskew.kinds.classify.methods.tod import Tod
from unskew.kinds.classify.task import TodSettings
from unskew.results.records import FitReport

_TEXTS, _TEXTS_PER_GROUP = 1200, 8
_EPOCHS, _STEPS_PER_EPOCH = 6, 8
_RATE_FOR_FOUR_GROUPS = 3.5e-4
# The mean of a group's texts beside its tuned prompt, and the text nearest to an image beside those two.
_MEAN_SHARE, _NEAREST_SHARE = 0.5, 2 / 3
_TEXT_BESIDE_MIXTURE = 1.0
# In labelled images of each group.
_TEXT_IS_WORTH = 6
_MOST_UNLABELLED = 20_000


@dataclass(frozen=True)
class FromText:
    groups: Ints
    """Groups × columns, the class first."""
    centres: Floats
    """One unit row for each group."""
    rows: Floats
    """One for each different text, with the index of its group in `row_group`."""
    row_group: Ints
    logit_scale: float

    @classmethod
    def of(cls, groups: Ints, prompts: Floats, texts: Floats, text_group: Ints, logit_scale: float) -> "FromText":
        """`texts` holds as many for each group, in the groups' order."""
        centres = unit(prompts + _MEAN_SHARE * unit(texts.reshape(len(groups), -1, texts.shape[1]).mean(axis=1)))
        firsts = {(group, text.tobytes()): at for at, (group, text) in enumerate(zip(text_group, texts, strict=True))}
        kept = np.sort(list(firsts.values()))
        rows = (centres[text_group[kept]] + _NEAREST_SHARE * texts[kept]) / (1 + _NEAREST_SHARE)
        return cls(groups, centres, rows, text_group[kept], logit_scale)

    def from_text(self) -> Classifier:
        return Classifier.from_prompts(self.rows, self.groups[self.row_group, 0], self.logit_scale)

    def adapted_to(self, images: Floats) -> Classifier | None:
        """Move the class boundaries to fit these images. Returns None if there are too few."""
        images = _thinned(images)
        if (placed := place_groups(self.centres, self.groups, images, self.logit_scale)) is None:
            return None
        return self._beside(Classifier(*placed, self.groups[:, 0]), self.row_group, _TEXT_BESIDE_MIXTURE, images)

    def completed(self, images: Floats, labels: Ints) -> Ints:
        """With each missing attribute value guessed: that of the best group which agrees with the known labels."""
        labels, unknown = labels.copy(), np.flatnonzero((labels == UNKNOWN).any(axis=1))
        if len(unknown):
            placed = place_groups(self.centres, self.groups, _thinned(images), self.logit_scale)
            weight, bias = placed or (self.centres, np.zeros(len(self.centres)))
            known, kinds = np.unique(labels[unknown], axis=0, return_inverse=True)
            for kind, row in enumerate(known):
                fitting = np.flatnonzero(((self.groups == row) | (row == UNKNOWN)).all(axis=1))
                some = unknown[kinds == kind]
                labels[some] = self.groups[fitting[(images[some] @ weight[fitting].T + bias[fitting]).argmax(axis=1)]]
        return labels

    def fitted_to(self, images: Floats, labels: Ints) -> Classifier:
        """The fewer images the smallest groups have, the more the text keeps of the decision."""
        classes = self.centres.reshape(self.groups[-1, 0] + 1, -1, self.centres.shape[1]).mean(axis=1)
        counts = np.zeros(self.groups[-1] + 1)
        np.add.at(counts, tuple(labels.T), 1)
        tables = [np.einsum(counts, range(counts.ndim), [0, column]) for column in range(1, counts.ndim)]
        # An empty group still has what the rest of its class teaches.
        sizes = np.hstack([each + 0.5 + each.sum(axis=1, keepdims=True) / 50 for each in tables or [counts[:, None]]])
        share = _TEXT_IS_WORTH * float(np.mean(1 / sizes))
        ridge = fit_balanced_ridge(images, labels, classes)
        return self._beside(ridge, self.groups[self.row_group, 0], share, _thinned(images))

    def _beside(self, other: Classifier, other_rows: Ints, share: float, images: Floats) -> Classifier:
        """The mean of two classifiers, with text at `share` times the other's weight once both are on one scale."""
        text = self.from_text()
        scale = share * score_spread(other.logits(images)) / score_spread(text.logits(images))
        weight, bias = (other.weight[other_rows] + scale * text.weight) / (1 + share), other.bias / (1 + share)
        return Classifier(weight.astype(np.float32), bias[other_rows].astype(np.float32), text.row_class)


class Anchored(ClassifyMethod):
    also_uses = ("unlabelled", "labels")

    def fit(self, evidence: Evidence) -> Fit:
        (tod, text), classifier, findings = self._from_text, None, []
        if evidence.has_labelled():
            images, known = evidence.labelled()
            given = known.matrix
            labels = text.completed(images, given)
            if obstacle := self._obstacle(labels):
                findings.append(f"{obstacle}, so the labels were not used.")
            else:
                classifier = text.fitted_to(images, labels)
                if guessed := int((given == UNKNOWN).any(axis=1).sum()):
                    findings.append(f"The model guessed missing attribute values for {guessed:,} of the fit's images.")
        if classifier is None and (unlabelled := evidence.unlabelled()) is not None:
            classifier = text.adapted_to(unlabelled)
            if classifier is None:
                findings.append("There are too few images for this many groups, so the fit uses text alone.")
        texts = tod.texts.texts
        report = FitReport(texts=len(texts), sample_texts=texts[:: max(1, len(texts) // 4)][:4], findings=findings)
        return Fit(classifier or text.from_text(), report, tod.prompts)

    def _obstacle(self, labels: Ints) -> str | None:
        if np.bincount(labels[:, 0], minlength=len(self.task.classes)).min() < 2:
            return "Some class has fewer than two labelled images to fit on"
        for column, attribute in enumerate(self.task.attributes, start=1):
            pairs = np.unique(labels[:, [0, column]], axis=0)
            if len(pairs) == len(self.task.classes) and len(set(pairs[:, 1])) > 1:
                return f"In the labelled images each class has one {attribute}, which cannot be told apart from it"
        return None

    @cached_property
    def _from_text(self) -> tuple[Tod, FromText]:
        """A briefly tuned prompt, the mean of a group's texts and the nearest of them all err in different ways."""
        groups = int(np.prod([len(values) for values in self.task.columns.values()]))
        count = max(_TEXTS, _TEXTS_PER_GROUP * groups)
        settings = TodSettings(
            texts=count,
            epochs=_EPOCHS,
            batch_size=-(-groups * round(count / groups) // _STEPS_PER_EPOCH),
            learning_rate=_RATE_FOR_FOUR_GROUPS * 3 / max(groups - 1, 3),
            loss="probability",
            logit_scale=40,
            margin=0.5,
        )
        tod = Tod(self.task.model_copy(update={"tod": settings}), self.model, self.seed)
        prompts, texts = tod.tuned_on_texts["embeddings"][-1], self.model.texts(tod.texts.texts, exact=False)
        return tod, FromText.of(tod.groups, prompts, texts, tod.texts.groups, self.model.logit_scale)


def _thinned(images: Floats) -> Floats:
    if len(images) <= _MOST_UNLABELLED:
        return images
    return images[np.random.default_rng(0).choice(len(images), _MOST_UNLABELLED, replace=False)]
