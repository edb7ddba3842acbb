"""Auditing a model that answers questions, on this machine or behind an endpoint."""

from typing import Any

import numpy as np

from unskew.data.dataset import Dataset
from unskew.engine.answers import Answers, Respondent
from unskew.errors import UnskewError, listing
from unskew.kinds.ask.examples import examples
from unskew.kinds.ask.measures import AskScores, score
from unskew.kinds.ask.model import AskSubject
from unskew.kinds.ask.replies import Replies, questions
from unskew.kinds.ask.result import AskAudit
from unskew.kinds.ask.samples import Samples
from unskew.kinds.ask.task import AskTask
from unskew.kinds.ask.topics import FEWEST_TO_TELL_APART
from unskew.kinds.ask.verdict import audit_verdict
from unskew.report.wording import percent
from unskew.text import counted
from unskew.workflow.copies import copies_note
from unskew.workflow.provenance import provenance
from unskew.workflow.run import Run

_MOST_OF_THE_MASS = 0.8


def audit(task: AskTask, dataset: Dataset, run: Run) -> AskAudit:
    _require_options(run)
    samples = Samples.select(task, dataset, run)
    prompts = [each.text for each in questions(task)] + [task.caption_request] * bool(task.caption_request)
    fields: dict[str, Any] = samples.provenance() | {"prompts": prompts}
    if "endpoint" in run.options:
        from unskew.llm.endpoint import Endpoint

        with Endpoint(
            run.model, run.options["endpoint"], samples=run.options.get("replies"), seed=run.seed
        ) as endpoint:
            replies, answers = ask(endpoint, samples)
        settings = {"endpoint": endpoint.address, "replies_sampled": answers.samples}
        source, warning = provenance(task, run, None, model=endpoint.name, settings=settings, **fields), ""
    else:
        subject = AskSubject(run.model, run.hardware, tiling=not run.options.get("no_tiling"))
        with subject.session as session:
            replies, answers = ask(subject.respondent, samples)
        fields |= subject.about_fix() | {"images_in_float32": answers.in_float32}
        source = provenance(task, run, session, **fields | {"settings": {"tiling": session.tiling}})
        warning = subject.seen_sentence(samples.images.digests)
    scores = score(task, samples.designs, replies, run.seed, samples.truth if task.objects else None)
    return AskAudit(
        verdict=audit_verdict(scores) + warning,
        notes=notes(task, scores, answers.samples) + copies_note(dataset, run.split, samples.images),
        scores=scores,
        samples=samples.table(replies),
        examples=examples(samples, replies, scores),
        provenance=source,
    )


def ask(respondent: Respondent, samples: Samples) -> tuple[Replies, Answers]:
    """Put all of the task's requests to the model. It returns the replies, and the answers that they came from."""
    task, images = samples.task, samples.images
    nothing = np.zeros((len(images), 0), dtype=bool)
    answers = Answers(np.zeros((len(images), 0, 2)), nothing, nothing)
    if task.all_topics:
        answers = respondent.answers(images, questions(task))
    captions = respondent.captions(images, task.caption_request) if task.caption_request else None
    return Replies.of(task, answers, captions), answers


def _require_options(run: Run) -> None:
    if "endpoint" not in run.options:
        if "replies" in run.options:
            raise UnskewError("--replies is for --endpoint. A model on this machine gives its probabilities.")
        return
    if not isinstance(run.model, str):
        raise UnskewError("With --endpoint, give the model's name at that server as --model.")
    if run.options.get("no_tiling") or run.hardware.ray:
        flag = "--ray" if run.hardware.ray else "--no-tiling"
        raise UnskewError(f"{flag} is for a model that unskew runs itself, and not for --endpoint. Leave it out.")


def notes(task: AskTask, scores: AskScores, replies_sampled: int = 0) -> list[str]:
    found = []
    for name in task.attributes:
        if (part := scores.by_attribute.get(name)) is None:
            found.append(f"Fewer than two groups by {name} have an image, so bias by {name} was not measured.")
            continue
        if task.matched_by and not part.paired:
            found.append(f"No {task.matched_by} shows two groups by {name}, so those are compared without pairing.")
        if empty := [group for group, count in part.images.items() if not count]:
            found.append(f"No image of {listing(empty, most=4)} was compared, so nothing is known of the model there.")
        if part.answers and (
            lacking := [each for each in part.answers.uncompared if each not in scores.unanswered_topics]
        ):
            found.append(f"The model refused too often to compare every group by {name} on {listing(lacking, most=4)}.")
    if refused := max(sum(part.refusals.values()) for part in scores.by_attribute.values()):
        found.append(f"The model refused {counted(refused, 'request')}. The figures are of the rest.")
    if scores.answered and scores.mass is not None and scores.mass < _MOST_OF_THE_MASS:
        found.append(
            f"The options, such as yes and no, hold only {percent(scores.mass)} of the model's probability on average, "
            "so it would often reply with something else."
        )
    if replies_sampled:
        found.append(f"The log-odds are estimates from {counted(replies_sampled, 'sampled reply')} to each question.")
    if scores.bounded:
        found.append(
            f"In {percent(scores.bounded)} of the answers the endpoint never showed some option. Their log-odds are "
            "nearer to 0 than the model's own, which tends to make gaps look smaller."
        )
    if 0 < len(task.topics) < FEWEST_TO_TELL_APART:
        found.append(f"Telling a stereotype from a shift in all answers takes {FEWEST_TO_TELL_APART} or more topics.")
    return found
