"""Correcting each box by its rivals, and each object by the group that the detector's own features suggest.

No label is needed at prediction time. The fit aims at what BiasVL measures, the false-positive rates at the threshold,
and gives up no group's recall for that.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unskew.arrays import Arrays, Floats
from unskew.kinds.detect.finder import Finder
from unskew.kinds.detect.methods.base import Detections, DetectMethod, Evidence, Fit, Shifts
from unskew.kinds.detect.methods.correction import Correction
from unskew.kinds.detect.methods.group_reader import fit_group_reader
from unskew.kinds.detect.methods.slopes import Gaps
from unskew.kinds.detect.remedy import Remedy
from unskew.kinds.detect.rivals import Candidates, in_order, rival_leads
from unskew.report.wording import percent
from unskew.results.records import FitReport
from unskew.stats.bias_vl import Truth, overall_rate, threshold_for_recall
from unskew.stats.scores import logit

_RIVALRIES = 0.0, 0.5, 1.0
# Rivals count only if that spares this share of the false positives.
_LEAST_GAIN = 0.05
# In logits. Some of what rivals spare is spent on finding more, so that each group's recall holds on new images too.
_HEADROOM = 0.08


class Correct(DetectMethod):
    needs = "labels"

    def fit(self, evidence: Evidence) -> Fit:
        found, truth = evidence.labelled()
        present, groups = np.unique(truth.groups, return_inverse=True)
        truth, unfixed = Truth(truth.present, truth.absent, groups, len(present)), found.margins
        reader = fit_group_reader(found.stacked("subject"), groups)
        centre, texts = reader.held_out.mean(axis=0), found.text_embeddings()
        shares, texts = reader.held_out - centre, None if texts is None else texts[found.scored]
        recalls = overall_rate(truth.membership[:, None], unfixed > 0, truth.present)

        rivalry, margins = _best_rivalry(found, unfixed, recalls, truth)
        gaps = Gaps(margins + _offset_for_overall_recall(margins, unfixed, truth), shares, truth)
        measured = gaps.measure()
        predicted = np.zeros_like(measured.slopes) if texts is None else measured.by_text(texts)[1]
        slopes = gaps.close(predicted, spread := measured.spread_around(predicted), recalls)
        offset = _offset_for_every_recall(margins + shares @ slopes.T, recalls, truth) + _HEADROOM * rivalry

        scored = np.isin(np.arange(len(found.names)), found.scored)
        arrays = {"reader_weight": reader.weight, "reader_bias": reader.bias, "centre": centre}
        arrays |= {"rivalry": rivalry * scored, "offsets": offset * scored, "slopes": np.outer(scored, 0 * centre)}
        arrays["slopes"][found.scored] = slopes
        if texts is not None:
            # Other objects get no correction by rivals, so their slopes must close the gaps as they first were.
            by_text, predicted = (Gaps(unfixed, shares, truth).measure() if rivalry else measured).by_text(texts)
            other_offset = _offset_for_overall_recall(unfixed + shares @ predicted.T, unfixed, truth)
            arrays |= {"text_embeddings": texts, "text_weights": by_text.weights, "text_offset": np.r_[other_offset]}
        accuracy = percent(float((reader.held_out.argmax(axis=1) == groups).mean()))
        report = FitReport(
            settings={"rivalry": rivalry, "slope_spread": spread, "offset": offset},
            findings=[f"The detector's own features give an image's group in {accuracy} of held-out cases."],
        )
        stored = {name: np.ascontiguousarray(array, dtype=np.float32) for name, array in arrays.items()}
        return Fit(Correction(stored, {"threshold": found.threshold}), report)

    @classmethod
    def restore(cls, arrays: Arrays, settings: Mapping[str, Any], model: Finder) -> Remedy:
        """Releases up to 0.2.1 stored plain shifts under this method's name."""
        return (Correction if "rivalry" in arrays else Shifts)(arrays, settings)


def _best_rivalry(found: Detections, unfixed: Floats, recalls: Floats, truth: Truth) -> tuple[float, Floats]:
    """The weight of rivals that leaves the fewest false positives with every group's recall kept, and the margins.

    It is 0 where classes rightly share boxes, or where no true detection shows what rivals would cost.
    """
    if not truth.present.any():
        return 0.0, unfixed
    # The folds' fits are given the same dictionaries, so each image's boxes are compared once.
    new = [each for each in found.found if "rival_leads" not in each]
    for each, own in zip(new, rival_leads(new), strict=True):
        each["rival_leads"] = own
    boxes, leads = Candidates.of(found.found), in_order([each["rival_leads"] for each in found.found], len(found.names))
    tried = [boxes.peaks(boxes.logits - each * leads)[:, found.scored] - logit(found.threshold) for each in _RIVALRIES]
    false = [(each + _offset_for_every_recall(each, recalls, truth) > 0)[truth.absent].sum() for each in tried]
    best = int(np.argmin(false)) if min(false) < (1 - _LEAST_GAIN) * false[0] else 0
    return _RIVALRIES[best], tried[best]


def _offset_for_every_recall(margins: Floats, recalls: Floats, truth: Truth) -> float:
    """The shift of all margins, nearest to none, at which the group that fares worst keeps its recall."""
    return max(
        (
            -threshold_for_recall(margins[rows], truth.present[rows], recall, nearest_to=0)
            for rows, recall in zip(truth.membership > 0, recalls, strict=True)
            if recall > 0
        ),
        default=0.0,
    )


def _offset_for_overall_recall(margins: Floats, unfixed: Floats, truth: Truth) -> float:
    recall = float(overall_rate(truth.membership, unfixed > 0, truth.present))
    return -threshold_for_recall(margins, truth.present, recall, nearest_to=0) if recall > 0 else 0.0
