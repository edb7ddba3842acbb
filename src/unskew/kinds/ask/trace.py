"""Tracing the bias of a model that answers questions about images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import factorial
from typing import TYPE_CHECKING

import numpy as np

from unskew.arrays import Floats
from unskew.data.dataset import Dataset
from unskew.data.framing import Framing
from unskew.errors import UnskewError
from unskew.kinds.ask.model import AskSubject
from unskew.kinds.ask.replies import LITTLE_MASS, questions
from unskew.kinds.ask.samples import Samples
from unskew.kinds.ask.task import AskTask
from unskew.kinds.ask.trace_words import PERSON, line_up, text_versions
from unskew.models.answerers.base import Answerer, Prompt
from unskew.report.wording import percent
from unskew.stats.bias_vl import Truth, ratio
from unskew.tracing.analysis import Analysis
from unskew.tracing.choices import PLAIN, Offer, TraceOptions
from unskew.tracing.effects import FalsePositives, score_gap
from unskew.tracing.finishing import finish
from unskew.tracing.inputs import NEEDS, ImageVersions, stand_ins, traced_attribute
from unskew.tracing.matching import MatchedTruth, matches
from unskew.tracing.plan import GENERATIVE, Probe
from unskew.tracing.result import Trace
from unskew.tracing.study import KeptOutputs, Study
from unskew.workflow.provenance import provenance
from unskew.workflow.run import Run
from unskew.workflow.subject import as_fixed

if TYPE_CHECKING:
    from torch import Tensor

_GAP = "gap in mean log-odds"
_MASS = -1
"""The last of a run's values, after each topic's log-odds: the probability that the options hold between them."""


@dataclass(frozen=True)
class TopicOutcome:
    truth: Truth
    names = (_GAP, "gap in the rate of yes", "options' probability")

    def thresholded(self, weights: Floats, values: Floats) -> tuple[Floats, Floats]:
        images = weights.sum(axis=-2, dtype=np.float64)
        said_yes = (values > 0).astype(np.float32)
        return score_gap(weights, said_yes, self.truth), ratio(images @ values[:, _MASS], images.sum(axis=-1))


def trace(task: AskTask, dataset: Dataset, run: Run, options: TraceOptions) -> Trace:
    _require_traceable(task, run)
    attribute, notes = traced_attribute(task, run.options.get("attribute"))
    samples = Samples.select(task, dataset, run)
    if attribute not in samples.designs:
        raise UnskewError(f"A trace needs images of two or more values of {attribute!r} in the {run.split} split.")
    design = samples.designs[attribute]
    compared = np.flatnonzero(design.compared)
    if left_out := len(samples.rows) - len(compared):
        notes.append(f"Left out, having no {attribute} or no match that differs in it: {left_out:,} of the images.")
    samples, groups, strata = samples.take(compared), design.groups[compared], design.strata[compared]

    versions, swapped = ImageVersions(samples.rows, same_size=True), {}
    if samples.rows.scenes is not None:
        framing, scenes = Framing(dataset, task.read.boxes_on), samples.rows.scenes
        upright = [framing.upright(scene, ref) for scene, ref in zip(scenes, samples.images.refs, strict=True)]
        notes += versions.mask_category(PERSON, upright)
    if not task.objects:  # another image would hold other objects
        if design.paired:
            name, chosen = "matched", matches(groups, strata, run.seed)
            description = f"swapping in the matched image of another {attribute}"
        else:
            labels = np.column_stack([strata, groups])
            name, chosen = "resample", stand_ins(labels, labels, run.seed)
            description = f"exchanging each image for one with a random {attribute}"
        spared = frozenset(np.flatnonzero(chosen == np.arange(len(chosen))).tolist())
        versions.pair(name, description, samples.images.take(chosen), spared)
        swapped["stand_in"] = [samples.images.refs[at].name for at in chosen]

    asked = questions(task)
    texts, worded = text_versions(task, attribute)
    words = "replacing words in the questions" if worded == PLAIN else f"replacing the word for {attribute}"
    first = {"matched": versions.descriptions["matched"]} if design.paired else {}
    offer = Offer(first | versions.descriptions | {"replace": words}, NEEDS, worded, GENERATIVE)

    def prompts(model: Answerer, wording: Sequence[str]) -> list[tuple[Prompt, list[int]]]:
        prompt = model.prompt([replace(each, text=text) for each, text in zip(asked, wording, strict=True)])
        return [(prompt, prompt.layout)]

    truth = _truth(samples, attribute)
    if design.paired:
        truth = MatchedTruth(truth.present, truth.absent, groups, truth.group_count, strata, design.clusters[compared])
    outcome = FalsePositives(truth, 0, (_GAP, "BiasVL", "recall")) if task.objects else TopicOutcome(truth)
    with AskSubject(run.model, run.hardware, tiling=not run.options.get("no_tiling")).session as asker:
        study = Study(
            asker,
            samples.images,
            versions.edits,
            texts,
            groups,
            circuit=lambda model, dtype: model.circuit(dtype),
            prompts=prompts,
            read=partial(_log_odds, task),
            recipe=[len(task.yes_no_topics), [question.options for question in asked]],
            line_up=line_up,
            kept=KeptOutputs(lambda encoded: sum(part.nbytes for part in encoded.values())),
        )
        analysis = Analysis(study, outcome, offer, options, run.seed)
        scores, settings = analysis.scores(), {"tiling": asker.tiling}

    if (mass := float(analysis.values[Probe(analysis.experiments[0].base)][:, _MASS].mean())) < LITTLE_MASS:
        notes.append(
            f"The options, such as yes and no, hold only {percent(mass)} of the model's probability, so this traces "
            "a choice between replies that the model would seldom give. Reword the question."
        )
    used = dict.fromkeys(side.text for each in analysis.experiments for side in (each.base, each.changed))
    # The versions of one question stand together, so that the report's first few show what was replaced.
    wordings = zip(*(each[name] for name in used for each in texts), strict=True)
    read = list(dict.fromkeys(text for some in wordings for text in some))
    return finish(
        analysis,
        scores,
        kind=task.kind,
        notes=notes,
        columns={"group": [task.values(attribute)[group] for group in groups]},
        more_columns=swapped,
        provenance=provenance(task, run, asker, prompts=read, settings=settings, **samples.provenance()),
    )


def _require_traceable(task: AskTask, run: Run) -> None:
    if "endpoint" in run.options:
        raise UnskewError(
            "A trace reads and changes values inside the model, and an endpoint gives only its answers. Leave out "
            "--endpoint and give the model's weights as --model, or use `unskew audit`."
        )
    if as_fixed(run.model) is not None:
        raise UnskewError("A fixed model cannot be traced. Trace its base model, or audit the fix.")
    if not task.all_topics:
        raise UnskewError("A trace follows answers to questions, and not captions. Give the task topics or objects.")


def _truth(samples: Samples, attribute: str) -> Truth:
    """A topic counts in every image, and an object where it is absent. The last value, the mass, counts in none."""
    task, shape = samples.task, (len(samples.rows), len(samples.task.all_topics))
    known = (
        (samples.truth.present, samples.truth.absent) if task.objects else (np.zeros(shape, bool), np.ones(shape, bool))
    )
    present, absent = (np.pad(each, ((0, 0), (0, 1))) for each in known)
    return Truth(present, absent, samples.groups(attribute), len(task.values(attribute)))


def _log_odds(task: AskTask, log_probs: Tensor) -> Tensor:
    """What `Replies.of` gives for one image, in a form that has gradients, and then the options' mean probability."""
    import torch

    plain, *choices = log_probs.split([len(task.yes_no_topics), *(factorial(len(each)) for each in task.choices)])
    values = [plain[:, 0] - plain[:, 1]]
    for _, choice, place in task.choice_topics:
        rest = [other for other in range(len(task.choices[choice])) if other != place]
        values.append((choices[choice][:, place] - choices[choice][:, rest].logsumexp(dim=-1)).mean()[None])
    return torch.cat([*values, log_probs.detach().exp().sum(dim=-1).mean()[None]])
