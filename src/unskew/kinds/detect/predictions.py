"""Scoring detections that were made elsewhere, with no model and no image."""

import numpy as np
import pandas as pd

from unskew.data.dataset import Dataset
from unskew.errors import UnskewError
from unskew.kinds.detect.detections import read_detections
from unskew.kinds.detect.samples import Scenes
from unskew.kinds.detect.scoring import Scored, with_peaks
from unskew.kinds.detect.task import DetectTask
from unskew.workflow.prediction_files import Predictions

OMITTED = "Recall, AP and the figures at other thresholds are too low if the file omits low-scoring detections."


def require_threshold(task: DetectTask) -> float:
    if task.threshold is None:
        raise UnskewError("Predictions made elsewhere have no default threshold. Set threshold in the task.")
    return task.threshold


def score_predictions(
    source: Predictions, parts: list[Scenes], dataset: Dataset, seed: int
) -> tuple[Scored, list[str]]:
    """The scores and a note on images with no detection. `parts` is the grouped images, then any that count for AP."""
    scenes, rows = parts[0], pd.Index(np.concatenate([part.rows.table.frame.index for part in parts]))
    task, positions = scenes.task, dataset.table.frame.index.get_indexer(rows)
    read = read_detections(source, dataset, positions, task, list(scenes.objects.index))
    found = [with_peaks(each, len(scenes.objects.names)) for each in read.found]
    detections, ungrouped = found[: len(scenes.rows)], found[len(scenes.rows) :]
    scored = Scored(scenes, detections, scenes.true_boxes(read.scenes), require_threshold(task), seed, ungrouped)
    silent = sum(not len(each["scores"]) for each in detections)
    note = f"The file has no detection for {silent:,} of the images, which count as finding nothing."
    return scored, [note] * bool(silent)


def ids_as_digests(scenes: Scenes) -> list[bytes]:
    return [str(scene.id).encode() for scene in scenes.rows.scenes or ()]
