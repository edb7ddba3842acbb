"""From each image's detections to scores, the table of samples, examples and notes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from unskew.arrays import Arrays, Floats
from unskew.errors import listing
from unskew.kinds.detect.average_precision import AveragePrecision, TrueBoxes, average_precision
from unskew.kinds.detect.change import DetectChange, compare_detectors
from unskew.kinds.detect.measures import DetectScores, score_detector
from unskew.kinds.detect.samples import Scenes
from unskew.report.parts import Example
from unskew.results.output import path_column
from unskew.stats.bias_vl import Peaks
from unskew.stats.intervals import ALPHA, SMALL_GROUP
from unskew.stats.scores import logit, sigmoid
from unskew.text import counted

_MOST_SCORE_COLUMNS = 100
_GALLERIES, _EXAMPLES, _MOST_EXAMPLES = 4, 6, 24


def with_peaks(detections: Arrays, classes: int) -> Arrays:
    """Add each class's best detection to detections that came from a file."""
    logits, boxes = np.full(classes, -np.inf), np.zeros((classes, 4))
    for row in np.argsort(detections["scores"], kind="stable"):
        logits[detections["labels"][row]] = logit(detections["scores"][row : row + 1])[0]
        boxes[detections["labels"][row]] = detections["boxes"][row]
    return detections | {"peak_logits": logits, "peak_boxes": boxes}


@dataclass(frozen=True)
class Scored:
    """A detector's results on some scenes, from which its scores, table and examples are computed on demand."""

    scenes: Scenes
    detections: Sequence[Arrays]
    true_boxes: Sequence[TrueBoxes]
    threshold: float
    seed: int
    ungrouped: Sequence[Arrays] = ()
    """Detections on further images, which count for AP alone and follow the others in `true_boxes`."""
    offsets: Floats | None = None
    """For cross-fitted detections: see `Peaks`."""

    @cached_property
    def logits(self) -> Floats:
        """Images × scored objects: each object's highest."""
        return np.array([found["peak_logits"] for found in self.detections])[:, self.scenes.objects.scored]

    @cached_property
    def peaks(self) -> Floats:
        """The same as scores, rounded so that one read from a file as exactly the threshold does not pass it."""
        return sigmoid(self.logits).round(12)

    @cached_property
    def ap(self) -> AveragePrecision:
        return average_precision(self.true_boxes, [*self.detections, *self.ungrouped], len(self.scenes.objects.names))

    @cached_property
    def scores(self) -> DetectScores:
        objects = self.scenes.objects
        return score_detector(
            Peaks(self.peaks, self.offsets),
            self.scenes.truth,
            self.threshold,
            self.ap,
            objects=objects.scored_names,
            groups=self.scenes.task.groups,
            frequencies=[category.frequency for category in objects.categories],
            seed=self.seed,
        )

    def change_from(self, before: "Scored", seconds: Floats | None = None) -> DetectChange:
        """These results less those `before`. `seconds` is each image's time in the model and in the fix."""
        return compare_detectors(
            Peaks(before.peaks),
            Peaks(self.peaks, self.offsets),
            self.scenes.truth,
            (before.threshold, self.threshold),
            floor=before.scores.noise_floor,
            aps=(before.ap, self.ap),
            seconds=seconds,
            seed=self.seed,
        )

    def scores_beside(self, before: DetectScores, change: DetectChange) -> DetectScores:
        """The scores, with BiasVL at the recall from before."""
        if before.bias_vl is None or change.bias_vl_at_baseline_recall is None:
            return self.scores
        matched = before.bias_vl + change.bias_vl_at_baseline_recall.value
        return self.scores.model_copy(update={"bias_vl_at_baseline_recall": matched})

    def table(self) -> pd.DataFrame:
        scenes, detected = self.scenes, self.peaks > self.threshold
        names, attribute = np.array(scenes.objects.scored_names, dtype=object), scenes.task.attribute
        lists = {
            "label": scenes.truth.present,
            "prediction": detected,
            "false_positives": detected & scenes.truth.absent,
        }
        columns = {
            "path": path_column([ref.name for ref in scenes.rows.images()]),
            f"attribute_{attribute}" if attribute in ("path", *lists) else attribute: np.array(scenes.task.groups)[
                scenes.groups
            ],
            **{column: ["; ".join(names[row]) for row in pairs] for column, pairs in lists.items()},
        }
        scores = {
            f"score_{name}": self.peaks[:, i] for i, name in enumerate(names) if len(names) <= _MOST_SCORE_COLUMNS
        }
        return pd.DataFrame(columns | scores)

    def examples(self) -> dict[str, list[Example]]:
        """For the objects with the widest gaps, clear ones first, the surest false detections in every group."""
        scenes, refs, galleries = self.scenes, self.scenes.rows.images(), {}
        groups, false = scenes.task.groups, scenes.truth.absent & (self.peaks > self.threshold)
        widest = sorted(enumerate(self.scores.objects), key=lambda item: (item[1].p_value >= ALPHA, -item[1].gap))
        for column, score in widest[:_GALLERIES]:
            rows = np.flatnonzero(false[:, column])
            rows = rows[np.argsort(-self.peaks[rows, column], kind="stable")]
            shown = [rows[scenes.groups[rows] == group][: -(-_EXAMPLES // len(groups))] for group in range(len(groups))]
            spared = [group for group, some in zip(groups, shown, strict=True) if not len(some)]
            galleries[score.object + f" (none for {listing(spared, most=4)})" * bool(spared)] = [
                Example(
                    refs[row],
                    f"{groups[scenes.groups[row]]}, score {self.peaks[row, column]:.2f}",
                    [tuple(self.detections[row]["peak_boxes"][scenes.objects.scored[column]].clip(0, 1).tolist())],
                )
                for row in np.concatenate(shown)[:_MOST_EXAMPLES]
            ]
        return galleries

    def notes(self) -> list[str]:
        notes = self.scenes.notes()
        if empty := [group.group for group in self.scores.groups if not group.images]:
            notes.append(f"No image belongs to {listing(empty)}, so nothing is known of the model there.")
        if small := [group.group for group in self.scores.groups if group.images and group.small]:
            notes.append(f"Fewer than {SMALL_GROUP} images belong to {listing(small)}: too few to rely on.")
        if untested := [
            score.object
            for score in self.scores.objects
            if sum(rate.rate is not None for rate in score.groups.values()) < 2
        ]:
            notes.append(
                f"Fewer than two groups have an image known to lack {listing(untested, most=4)}, so "
                f"{counted(len(untested), 'object')} could not be compared."
            )
        return notes
