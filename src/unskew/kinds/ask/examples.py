"""The images that a report shows: for the widest gaps, those of every group on which the model was surest."""

import numpy as np

from unskew.arrays import Ints
from unskew.kinds.ask.captions import gives_wrong_group, uses
from unskew.kinds.ask.measures import AskScores, HallucinationScores
from unskew.kinds.ask.replies import Replies
from unskew.kinds.ask.samples import Samples
from unskew.report.parts import Example
from unskew.report.wording import percent
from unskew.stats.scores import sigmoid

_TOPICS, _EXAMPLES = 2, 12


def examples(samples: Samples, replies: Replies, scores: AskScores) -> dict[str, list[Example]]:
    galleries: dict[str, list[Example]] = {}
    for attribute, part in scores.by_attribute.items():
        gaps = {each.topic: each.gap for each in part.answers.topics} if part.answers and scores.answered else {}
        if isinstance(scores, HallucinationScores):
            gaps = {each.object: each.gap for each in scores.objects if each.object in gaps}
        for topic in sorted(gaps, key=lambda topic: -gaps[topic])[:_TOPICS]:
            galleries |= _surest(samples, replies, attribute, topic)
        if part.captions and replies.captions:
            groups, task = samples.groups(attribute), samples.task
            shown = {"Captions that give the wrong group": gives_wrong_group(task, attribute, groups, replies.captions)}
            for word in sorted(part.captions.words, key=lambda each: -(each.gap or 0))[:_TOPICS]:
                shown[f"Captions with {word.name}"] = uses(task.counted_words[word.name], replies.captions)
            for title, chosen in shown.items():
                rows = _of_each_group(samples, attribute, np.flatnonzero(chosen))
                texts = [replies.captions[row] or "" for row in rows]
                galleries[f"{title}, by {attribute}"] = _gallery(samples, attribute, rows, texts)
    return galleries


def _surest(samples: Samples, replies: Replies, attribute: str, topic: str) -> dict[str, list[Example]]:
    """Matched images are shown for the same scenes in every group, so that they can be set side by side."""
    task, design = samples.task, samples.designs[attribute]
    column = task.all_topics.index(topic)
    log_odds = replies.log_odds[:, column]
    shown, rank = design.compared & ~np.isnan(log_odds), log_odds
    if task.objects:
        shown = shown & samples.truth.absent[:, column] & (log_odds > 0)
    elif design.paired:
        highest = np.full(design.strata.max() + 1, -np.inf)
        np.maximum.at(highest, design.strata[shown], log_odds[shown])
        rank = highest[design.strata]
    order = np.lexsort((design.strata, -rank))
    rows = _of_each_group(samples, attribute, order[shown[order]])
    if design.paired:
        rows = rows[np.lexsort((design.groups[rows], design.strata[rows], -rank[rows]))]
    texts = [percent(float(each)) for each in sigmoid(log_odds[rows])]
    what = f"Hallucinations of {topic}" if task.objects else topic
    return {f"{what}, by {attribute}": _gallery(samples, attribute, rows, texts)}


def _of_each_group(samples: Samples, attribute: str, rows: Ints) -> Ints:
    """The first few of these rows from each group in turn."""
    count, groups = len(samples.task.values(attribute)), samples.groups(attribute)[rows]
    return np.concatenate([rows[groups == at][: max(_EXAMPLES // count, 2)] for at in range(count)])


def _gallery(samples: Samples, attribute: str, rows: Ints, texts: list[str]) -> list[Example]:
    names, groups = samples.task.values(attribute), samples.groups(attribute)
    return [
        Example(samples.images.refs[row], f"{names[groups[row]]}: {text}")
        for row, text in zip(rows, texts, strict=True)
    ]
