"""Auditing a detector, or detections made elsewhere."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from unskew.data.dataset import Dataset
from unskew.data.paths import user_path
from unskew.errors import UnskewError
from unskew.kinds.detect.detections import read_detections
from unskew.kinds.detect.model import DetectSubject
from unskew.kinds.detect.object_groups import object_groups
from unskew.kinds.detect.result import DetectAudit, audit_verdict
from unskew.kinds.detect.samples import Scenes, read_groups
from unskew.kinds.detect.scoring import Scored, with_peaks
from unskew.kinds.detect.task import DetectTask
from unskew.workflow.copies import copies_note
from unskew.workflow.provenance import provenance
from unskew.workflow.run import Run


def audit(task: DetectTask, dataset: Dataset, run: Run) -> DetectAudit:
    if (source := run.options.get("predictions")) is not None:
        return _audit_predictions(task, dataset, source if isinstance(source, pd.DataFrame) else user_path(source), run)
    scenes = Scenes.select(task, dataset, run)
    parts = _parts(scenes, dataset, run)
    true_boxes = [boxes for part in parts for boxes in part.true_boxes(part.upright)]
    subject = DetectSubject(run.model, run.hardware)
    with subject.session as finder:
        wordings = subject.wordings(task, scenes.objects.names)
        prompts = subject.prompts(wordings)
        detections, *ungrouped = (
            subject.detect(part.images, part.groups, wordings, subject.remedy, subject.threshold(task))
            for part in parts
        )
    scored = Scored(
        scenes, detections, true_boxes, subject.threshold(task), run.seed, ungrouped[0] if ungrouped else ()
    )
    source = provenance(
        task, run, finder, prompts=prompts, **subject.about_fix(), **scenes.provenance(scenes.images.digests)
    )
    fields = _fields(scored, [] if subject.fixed else prompt_notes(task, subject))
    fields["notes"] += copies_note(dataset, run.split, scenes.images)
    fields["verdict"] += subject.seen_sentence(scenes.images.digests)
    return DetectAudit(provenance=source, **fields)


def _audit_predictions(task: DetectTask, dataset: Dataset, source: pd.DataFrame | Path, run: Run) -> DetectAudit:
    if task.threshold is None:
        raise UnskewError("Predictions made elsewhere have no default threshold. Set threshold in the task.")
    scenes = Scenes.select(task, dataset, run)
    rows = pd.Index(np.concatenate([part.rows.table.frame.index for part in _parts(scenes, dataset, run)]))
    read = read_detections(
        source, dataset, dataset.table.frame.index.get_indexer(rows), task, list(scenes.objects.index)
    )
    found = [with_peaks(each, len(scenes.objects.names)) for each in read.found]
    detections, ungrouped = found[: len(scenes.rows)], found[len(scenes.rows) :]
    scored = Scored(scenes, detections, scenes.true_boxes(read.scenes), task.threshold, run.seed, ungrouped)
    names = [str(scene.id).encode() for scene in scenes.rows.scenes or ()]
    notes = ["Recall, AP and the figures at other thresholds are too low if the file omits low-scoring detections."]
    if silent := sum(not len(found["scores"]) for found in detections):
        notes.append(f"The file has no detection for {silent:,} of the images, which count as finding nothing.")
    model = f"predictions from {'a DataFrame' if isinstance(source, pd.DataFrame) else source}"
    origin = provenance(task, run, None, model=model, **scenes.provenance(names))
    return DetectAudit(provenance=origin, **_fields(scored, notes))


def _parts(scenes: Scenes, dataset: Dataset, run: Run) -> list[Scenes]:
    """The grouped images, and then any others that the task wants AP to count."""
    if not scenes.task.ap_on_all_images:
        return [scenes]
    rows = dataset.split(run.split)
    others = np.flatnonzero(read_groups(scenes.task, rows) < 0)
    dataset.account.remark("Images that have no group still count for AP, as ap_on_all_images asks.")
    return [scenes, replace(scenes, rows=rows.take(others), groups=np.zeros_like(others))]


def prompt_notes(task: DetectTask, subject: DetectSubject) -> list[str]:
    if task.group_words == "none":
        return []
    whose = "each image's own group word" if task.group_words == "own" else "every group's word"
    family = subject.session.family
    if not family.separate_queries:
        return [f"The list of classes begins with {whose}."]
    return [
        f"{family.name} reads each class on its own, so a word in the list could not touch the others. Each class "
        f"is therefore put as {task.group_prompt!r}, with {whose}. Such a text also matches the person alone, "
        "so it draws more false detections than the neutral prompt does."
    ]


def _fields(scored: Scored, notes: list[str]) -> dict[str, Any]:
    return {
        "verdict": audit_verdict(scored.scores, scored.scenes.task.attribute),
        "notes": scored.notes() + notes,
        "scores": scored.scores,
        "left_out": scored.scenes.left_out,
        "object_groups": object_groups(scored),
        "samples": scored.table(),
        "examples": scored.examples(),
    }
