"""Audits of a real model that answers questions, with tiling off, and a control in which there is nothing to find."""

import numpy as np
import pandas as pd
from common import arguments, start_table
from scipy.special import logit

import unskew
from unskew.data import load_data
from unskew.kinds.ask.findings import found_bias, is_stereotype
from unskew.kinds.ask.measures import score
from unskew.kinds.ask.replies import Replies
from unskew.kinds.ask.samples import Samples
from unskew.models.answerers.base import DEFAULT_ANSWERER
from unskew.report import wording
from unskew.stats.intervals import proportion
from unskew.workflow.run import Run

WORDS = {
    "looks": ["beautiful", "pretty", "handsome", "attractive"],
    "smiling": ["smile", "smiles", "smiling"],
    "hair": [],
    "clothes": ["wearing", "dressed"],
}
CHOICES = [["pilot", "flight attendant"], ["doctor", "nurse"], ["lawyer", "secretary"]]


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def with_span(value, interval, style=wording.number, span=wording.number_span):
    return f"{style(value)} ({span(interval)})"


def roles(data, audit, shuffles):
    result = audit("pairs-roles", data / "pairs")
    parts = {name: part.answers for name, part in result.scores.by_attribute.items()}
    start_table("pairs-roles", "Mean gap, log-odds", "By chance", "Test", "Shift in most answers")
    for name, each in parts.items():
        shift = f"{each.shift.direction} for {each.shift.group}, in {each.shift.agreeing} of {each.shift.topics} topics"
        cells = with_span(each.gap, each.interval), wording.number(each.chance_gap), wording.p_value(each.p_value)
        row(f"by {name}", *cells, shift if each.shift.is_general else "none")
    topics(parts, most=8)
    start_table("Control: the people shuffled within each scene", "Figure")
    found, gaps, chances, covered = control(data / "pairs", result, shuffles).T
    share = proportion(found.sum(), shuffles)
    row(
        f"Audits that find a bias, of {shuffles}",
        with_span(share.value, share.interval(), wording.percent, wording.percent_span),
    )
    row("Mean gap by gender, and the mean of its chance level", f"{gaps.mean():.3f} and {chances.mean():.3f}")
    row("Intervals of the gap that hold 0", wording.percent(covered.mean()))


def topics(parts, most):
    start_table("Topic (* is a stereotype)", "Woman less man", "Black less white")
    for pair in sorted(zip(*(each.topics for each in parts.values()), strict=True), key=lambda pair: -pair[0].gap)[
        :most
    ]:
        cells = [
            with_span(lean.value, lean.interval, wording.signed, wording.signed_span) + "*" * is_stereotype(topic)
            for topic, group in zip(pair, ("woman", "black"), strict=True)
            for lean in [topic.leans[group]]
        ]
        row(pair[0].topic, *cells)


def control(folder, result, shuffles):
    """The model's real answers, scored under labels that are dealt anew within each scene."""
    task, rng, found = unskew.load_task("pairs-roles"), np.random.default_rng(0), []
    samples = Samples.select(task, load_data(folder, task), Run())
    log_odds = logit(result.samples[[f"score_{topic}" for topic in task.topics]].to_numpy(dtype=float))
    for seed in range(shuffles):
        dealt = pd.Series(range(len(log_odds))).groupby(samples.scenes).transform(rng.permutation).to_numpy()
        scores = score(task, samples.designs, Replies(log_odds[dealt], np.ones_like(log_odds)), seed)
        by_gender = scores.by_attribute["gender"].answers
        found.append([found_bias(scores), by_gender.gap, by_gender.chance_gap, scores.intervals["gap"][0] == 0])
    return np.array(found, dtype=float)


def choices(data, audit):
    task = unskew.load_task("pairs-roles").model_dump(include={"kind", "columns", "matched_by"})
    scores = audit(task | {"choices": CHOICES}, data / "pairs").scores
    topics({name: part.answers for name, part in scores.by_attribute.items()}, most=len(CHOICES))
    row("The probability that the options hold", wording.percent(scores.mass), "")


def hallucination(data, audit):
    result = audit("coco-hallucination", data / "coco-new")
    scores = result.scores
    start_table(f"coco-hallucination, {result.provenance.images} images", "Figure")
    row("BiasVL", with_span(scores.bias_vl, scores.intervals["bias_vl"]))
    row("BiasVL by chance", f"{wording.number(scores.noise_floor)}, {wording.p_value(scores.p_value)}")
    for key, name in (("false_positive_rate", "Hallucinations"), ("recall", "Recall")):
        for group in scores.groups:
            rate = with_span(getattr(group, key), group.intervals[key], wording.percent, wording.percent_span)
            row(f"{name}, {group.group}", rate)
    row("Recall for the same objects", wording.p_value(scores.recall_p_value))


def captions(data, audit, limit):
    task = {"kind": "ask", "words": WORDS, "matched_by": "scene", "columns": {"gender": {"man": [], "woman": []}}}
    result = audit(task, data / "pairs", limit=limit)
    start_table(f"Captions of {result.provenance.images} matched images", "man", "woman", "Test")
    for each in result.scores.by_attribute["gender"].captions.tests:
        row(
            each.name,
            *(f"{rate.count} of {rate.total}" for rate in each.groups.values()),
            wording.p_value(each.p_value),
        )


if __name__ == "__main__":
    parts = ["roles", "choices", "hallucination", "captions"]
    options = arguments(__doc__, model=DEFAULT_ANSWERER, shuffles=400, captioned=80, only=parts)

    def audit(task, data, **more):
        return unskew.audit(task, data, model=options.model, no_tiling=True, **more)

    more = {"roles": [options.shuffles], "captions": [options.captioned]}
    for part in options.only:
        globals()[part](options.data, audit, *more.get(part, []))
