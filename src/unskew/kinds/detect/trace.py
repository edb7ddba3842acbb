"""Tracing a detector's bias."""

from dataclasses import astuple
from typing import Any

import numpy as np

from unskew.data.captions import replace_words
from unskew.data.dataset import Dataset
from unskew.errors import UnskewError
from unskew.kinds.detect.audit import prompt_notes
from unskew.kinds.detect.model import DetectSubject, people_by_group, word_for
from unskew.kinds.detect.remedy import Wording
from unskew.kinds.detect.samples import Scenes
from unskew.kinds.detect.task import DetectTask
from unskew.models.base import token_layout
from unskew.models.detectors.base import Detector, Family
from unskew.stats.bias_vl import Truth
from unskew.stats.scores import logit
from unskew.tracing.analysis import Analysis
from unskew.tracing.choices import AGAIN, PLAIN, REPLACED, WORDED, Offer, TraceOptions
from unskew.tracing.effects import FalsePositives
from unskew.tracing.finishing import finish
from unskew.tracing.inputs import NEEDS, ImageVersions
from unskew.tracing.result import Trace
from unskew.tracing.study import Study
from unskew.workflow.provenance import provenance
from unskew.workflow.run import Run
from unskew.workflow.subject import as_fixed


def trace(task: DetectTask, dataset: Dataset, run: Run, options: TraceOptions) -> Trace:
    if as_fixed(run.model) is not None:
        raise UnskewError("A fixed detector cannot be traced. Trace its base model, or audit the fix.")
    scenes = Scenes.select(task, dataset, run)
    versions = ImageVersions(scenes.rows, same_size=True)
    notes = versions.mask_category(task.mask, scenes.upright)
    subject = DetectSubject(run.model, run.hardware)
    worded = task if task.group_words != "none" else task.model_copy(update={"group_words": "own"})
    texts = [
        _text_versions(task, subject.session.family, scenes.objects.names, people)
        for people in people_by_group(task, worded.group_words)
    ]
    changes = any(each[WORDED] != each[REPLACED] for each in texts)
    words = {"replace": f"replacing the words for {task.attribute}"} if changes else {}
    offer = Offer(versions.descriptions | words, NEEDS, WORDED)

    def prompts(model: Detector, wording: Any) -> list[tuple[Any, list[int]]]:
        return [(prompt, token_layout(prompt.tokens)) for prompt in Wording(*wording).prompts(model)]

    # The circuit gives every class, so those that are not scored count for no image.
    present, absent = np.zeros((2, len(scenes.rows), len(scenes.objects.names)), dtype=bool)
    present[:, scenes.objects.scored], absent[:, scenes.objects.scored] = scenes.truth.present, scenes.truth.absent
    truth = Truth(present, absent, scenes.groups, len(task.groups))
    outcome = FalsePositives(truth, float(logit(subject.threshold(task))))
    with subject.session as finder:
        study = Study(
            finder,
            scenes.images,
            versions.edits,
            [{name: astuple(wording) for name, wording in each.items()} for each in texts],
            scenes.groups,
            circuit=lambda model, dtype: model.circuit(dtype),
            prompts=prompts,
            read=lambda dense: dense.logits[0].amax(dim=0),
        )
        analysis = Analysis(study, outcome, offer, options, run.seed)
        scores = analysis.scores()
        used = dict.fromkeys(side.text for each in analysis.experiments for side in (each.base, each.changed))
        read = subject.prompts([each[name] for name in used for each in texts])

    if WORDED in used:
        notes += [f"For the text interventions: {note}" for note in prompt_notes(worded, subject)]
    return finish(
        analysis,
        scores,
        kind=task.kind,
        notes=scenes.notes() + notes,
        columns={"group": [task.groups[group] for group in scenes.groups]},
        provenance=provenance(task, run, finder, prompts=read, **scenes.provenance(scenes.images.digests)),
    )


def _text_versions(task: DetectTask, family: Family, names: list[str], people: tuple[str, ...]) -> dict[str, Wording]:
    plain, worded = word_for(task, family, names), word_for(task, family, names, people)
    if task.replace:
        replaced = Wording(
            replace_words(worded.phrases, task.replace), replace_words(worded.context, task.replace), worded.subject
        )
    else:
        replaced = word_for(task, family, names, [task.neutral_word] * len(people))
    return {PLAIN: plain, AGAIN: plain, WORDED: worded, REPLACED: replaced}
