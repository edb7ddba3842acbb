"""The default method's fix, as it is stored and applied."""

from collections.abc import Callable, Sequence

import numpy as np

from unskew.arrays import Arrays, Floats
from unskew.kinds.detect.methods.slopes import TextSlopes
from unskew.kinds.detect.remedy import Remedy
from unskew.kinds.detect.rivals import Candidates, in_order, rival_leads
from unskew.stats.scores import logit, sigmoid, softmax


class Correction(Remedy):
    """Lowers each box by `rivalry` times its rival's lead, and then moves its class's threshold by the image's group.

    `rivalry` and `offsets` have one number for each class, and `slopes` is classes × groups. The threshold's logit
    falls by the offset, and by the slopes times the groups' shares less `centre`. The arrays named `text_…` give
    slopes and an offset for other objects.
    """

    changes_the_model = False

    @property
    def holds_for_any_object(self) -> bool:
        return "text_weights" in self.arrays

    def for_objects(self, embed: Callable[[], Floats]) -> "Correction":
        """Rivals are left alone here: a query such as "puppy" may rightly share its box with "dog"."""
        slopes = TextSlopes(self.arrays["text_embeddings"], self.arrays["text_weights"])(embed())
        offsets = np.full(len(slopes), self.arrays["text_offset"][0])
        return Correction(self.arrays | {"slopes": slopes, "offsets": offsets, "rivalry": 0 * offsets}, self.settings)

    def rescored(self, found: Sequence[Arrays]) -> list[Arrays]:
        arrays, boxes = self.arrays, Candidates.of(found)
        logits, classes = boxes.logits, boxes.shape[1]
        if arrays["rivalry"].any():
            logits = logits - arrays["rivalry"][boxes.cells % classes] * in_order(rival_leads(found), classes)
        subjects = np.array([each["subject"] for each in found], dtype=np.float64)
        shares = softmax(subjects @ arrays["reader_weight"].T + arrays["reader_bias"]) - arrays["centre"]
        shifts, edge = shares @ arrays["slopes"].T + arrays["offsets"], logit(self.settings["threshold"])
        logits = edge + fading(logits - edge, shifts.ravel()[boxes.cells])

        peaks, detections = boxes.peaks(logits), len(logits) - shifts.size
        # Where a class's best box had a strong rival, another of its boxes may now be the best.
        corners = np.concatenate([each[name].reshape(-1, 4) for name in ("boxes", "peak_boxes") for each in found])
        best, peak_boxes = np.flatnonzero(logits == peaks.ravel()[boxes.cells]), corners[detections:].copy()
        peak_boxes[boxes.cells[best]] = corners[best]
        scores = np.split(sigmoid(logits[:detections]), np.cumsum([len(each["labels"]) for each in found])[:-1])
        peak_boxes = peak_boxes.reshape(-1, classes, 4)
        return [
            each | {"scores": own, "peak_logits": row, "peak_boxes": at, "shifts": by}
            for each, own, row, at, by in zip(found, scores, peaks, peak_boxes, shifts, strict=True)
        ]


def fading(margins: Floats, shifts: Floats) -> Floats:
    """Margins over the threshold after a shift, which decides what passes and then fades as the margin grows.

    Past the threshold it adds to the odds instead of multiplying them. So sure detections keep their order across
    images, and that order is what AP measures.
    """
    moved = margins + shifts
    passing = moved > 0
    moved[passing] = np.logaddexp(0, margins[passing] + np.log(-np.expm1(-moved[passing])))
    return np.asarray(moved)
