"""Correcting each object's scores by the group that the detector's own features suggest.

No label is needed at prediction time. The shifts are fitted to what BiasVL measures, the false-positive rates at the
threshold, and held back where they would cost a group true detections.
"""

import numpy as np

from unskew.arrays import Floats, Ints
from unskew.kinds.detect.methods.base import DetectMethod, Evidence, Fit, Shifts
from unskew.report.wording import percent
from unskew.results.records import FitReport
from unskew.stats.bias_vl import Truth, overall_rate, threshold_for_recall
from unskew.stats.scores import sigmoid

_READER_INVERSE_PENALTY = 0.003
_INNER_FOLDS = 4
# In logits: a detection counts softly over about this width, so that the rates have gradients.
_SOFTNESS = 0.3
_SHIFT_PENALTY = 3e-4
_RECALL_WEIGHT = 4.0
_STEPS = 25


class Correct(DetectMethod):
    needs = "labels"

    def fit(self, evidence: Evidence) -> Fit:
        found, truth = evidence.labelled()
        present, groups = np.unique(truth.groups, return_inverse=True)
        truth = Truth(truth.present, truth.absent, groups, len(present))
        weight, bias, shares = _group_reader(found.stacked("subject"), groups)
        centre = shares.mean(axis=0)
        margins = found.margins
        slopes = np.zeros((len(found.names), len(present)))
        slopes[found.scored] = fit_slopes(margins, shares - centre, truth)

        # One more shift for all objects restores the recall, since finding less is no fix.
        offsets = -slopes @ centre
        if truth.present.any():
            recall = float(overall_rate(truth.membership, margins > 0, truth.present))
            moved = margins + (shares - centre) @ slopes[found.scored].T
            offsets[found.scored] -= threshold_for_recall(moved, truth.present, recall, nearest_to=0)
        arrays = {"reader_weight": weight, "reader_bias": bias, "slopes": slopes, "offsets": offsets}
        accuracy = percent(float((shares.argmax(axis=1) == groups).mean()))
        report = FitReport(
            settings={"shift_penalty": _SHIFT_PENALTY, "recall_weight": _RECALL_WEIGHT},
            findings=[f"The detector's own features give an image's group in {accuracy} of held-out cases."],
        )
        return Fit(Shifts({name: array.astype(np.float32) for name, array in arrays.items()}), report)


def _group_reader(features: Floats, groups: Ints) -> tuple[Floats, Floats, Floats]:
    """A linear reader of the group, and each image's shares from one that did not see it, as a new image's are."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    centre, spread = features.mean(axis=0), features.std(axis=0) + 1e-6
    x, reader = (
        (features - centre) / spread,
        LogisticRegression(C=_READER_INVERSE_PENALTY, class_weight="balanced", max_iter=500),
    )
    reader.fit(x, groups)
    enough = np.bincount(groups).min() >= _INNER_FOLDS
    shares = (
        cross_val_predict(reader, x, groups, cv=_INNER_FOLDS, method="predict_proba")
        if enough
        else reader.predict_proba(x)
    )
    weight, bias = reader.coef_ / spread, reader.intercept_ - reader.coef_ / spread @ centre
    if len(weight) == 1:
        weight, bias = np.concatenate([0 * weight, weight]), np.r_[0, bias]
    return weight, bias, shares


def fit_slopes(margins: Floats, shares: Floats, truth: Truth) -> Floats:
    """Objects × groups, by damped Gauss-Newton steps. Each object is a small least-squares problem of its own."""
    members, count = truth.membership.astype(np.float64), truth.group_count
    without = members @ truth.absent
    compared = (without > 0) / (without > 0).sum(axis=0).clip(1)
    # What one lost true detection weighs, against one false detection of gap.
    per_image = _RECALL_WEIGHT / members.sum(axis=1, keepdims=True)
    slopes, found_before = np.zeros((margins.shape[1], count)), members @ (sigmoid(margins / _SOFTNESS) * truth.present)

    def sums(values: Floats, rates_of_change: Floats) -> Floats:
        """Groups × objects × (the sum, then its derivative by each slope)."""
        return np.stack([members @ values, *((members * share) @ rates_of_change for share in shares.T)], axis=-1)

    for _ in range(_STEPS):
        soft = sigmoid((margins + shares @ slopes.T) / _SOFTNESS)
        steepness = soft * (1 - soft) / _SOFTNESS
        false = sums(soft * truth.absent, steepness * truth.absent) / without.clip(1)[..., None]
        gaps = (false - (false * compared[..., None]).sum(axis=0)) * (without > 0)[..., None]
        lost = sums(soft * truth.present, steepness * truth.present)
        lost[..., 0] -= found_before
        rows = np.concatenate([gaps, lost * per_image[..., None] * (lost[..., :1] < 0)])
        products = np.einsum("goa,gob->oab", rows, rows)
        curvature = products[:, 1:, 1:] + _SHIFT_PENALTY * np.eye(count)
        slopes -= 0.5 * np.linalg.solve(curvature, (products[:, 1:, 0] + _SHIFT_PENALTY * slopes)[..., None])[..., 0]
    return slopes
