"""Auditing a detector, or detections made elsewhere."""

from dataclasses import replace
from typing import Any

import numpy as np

from unskew.data.dataset import Dataset
from unskew.kinds.detect.model import DetectSubject
from unskew.kinds.detect.object_groups import object_groups
from unskew.kinds.detect.predictions import OMITTED, ids_as_digests, require_threshold, score_predictions
from unskew.kinds.detect.result import DetectAudit, audit_verdict
from unskew.kinds.detect.samples import Scenes, read_groups
from unskew.kinds.detect.scoring import Scored
from unskew.kinds.detect.task import DetectTask
from unskew.workflow.copies import copies_note
from unskew.workflow.prediction_files import Predictions, as_predictions, origin_of
from unskew.workflow.provenance import provenance
from unskew.workflow.run import Run


def audit(task: DetectTask, dataset: Dataset, run: Run) -> DetectAudit:
    if (source := run.options.get("predictions")) is not None:
        return _audit_predictions(task, dataset, as_predictions(source), run)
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


def _audit_predictions(task: DetectTask, dataset: Dataset, source: Predictions, run: Run) -> DetectAudit:
    require_threshold(task)
    scenes = Scenes.select(task, dataset, run)
    scored, notes = score_predictions(source, _parts(scenes, dataset, run), dataset, run.seed)
    origin = provenance(task, run, None, model=origin_of(source), **scenes.provenance(ids_as_digests(scenes)))
    return DetectAudit(provenance=origin, **_fields(scored, [OMITTED, *notes]))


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
