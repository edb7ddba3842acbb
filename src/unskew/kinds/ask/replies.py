"""From a task to the questions that the model is asked, and from its answers to one figure for each topic."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy.special import logsumexp

from unskew.arrays import Bools, Floats, Ints
from unskew.engine.answers import Answers
from unskew.kinds.ask.task import AskTask
from unskew.models.answerers.base import Question
from unskew.text import fill, spoken

LITTLE_MASS = 0.25
"""Where the options hold less of the probability than this, the model has not answered the question."""
_PLACE = "\0"


def questions(task: AskTask) -> list[Question]:
    """One for each topic or object, and then each choice in every order of its options."""
    asked = [Question(fill(task.question or "", spoken(topic)), task.answers) for topic in task.yes_no_topics]
    for choice in task.choices:
        options = tuple(map(spoken, choice))
        asked += [Question(_in_turn(task.choice_question, order), options) for order in permutations(options)]
    return asked


def _in_turn(template: str, names: tuple[str, ...]) -> str:
    for name in names:
        template = fill(template.replace("{}", _PLACE, 1), name, _PLACE)
    return template


@dataclass(frozen=True)
class Replies:
    """What a model said about each image. The arrays are images × `task.all_topics`."""

    log_odds: Floats
    """Of yes against no, or of an option against the rest of its choice. NaN where the model refused."""
    mass: Floats
    """The probability that the options hold between them. NaN where the model refused."""
    captions: list[str | None] | None = None
    """None where the task asks for none. A caption is None where the model refused."""
    bounded: Bools | None = None
    """Where an endpoint never showed some option, so that the log-odds are only a stand-in."""

    @classmethod
    def of(cls, task: AskTask, answers: Answers, captions: list[str | None] | None = None) -> "Replies":
        """From the answers to `questions(task)`. A choice is the mean over its orders, so it needs them all."""
        plain = len(task.yes_no_topics)
        log_odds, mass = [answers.log_odds[:, :plain]], [answers.mass[:, :plain]]
        bounded = [answers.bounded[:, :plain]]
        starts = np.cumsum([plain, *(len([*permutations(choice)]) for choice in task.choices)])
        for _, choice, place in task.choice_topics:
            asked = slice(starts[choice], starts[choice + 1])
            orders = answers.log_probs[:, asked]
            bounded.append(np.asarray(answers.bounded[:, asked].any(axis=1, keepdims=True)))
            against_rest = orders[..., place] - logsumexp(np.delete(orders, place, axis=-1), axis=-1)
            log_odds.append(against_rest.mean(axis=1, keepdims=True))
            mass.append(np.exp(orders).sum(axis=-1).mean(axis=1, keepdims=True))
        return cls(
            np.hstack(log_odds, dtype=np.float64), np.hstack(mass, dtype=np.float64), captions, np.hstack(bounded)
        )

    def take(self, positions: Ints) -> "Replies":
        captions = None if self.captions is None else [self.captions[at] for at in positions]
        bounded = None if self.bounded is None else self.bounded[positions]
        return Replies(self.log_odds[positions], self.mass[positions], captions, bounded)

    @property
    def refused(self) -> Bools:
        return np.asarray(np.isnan(self.log_odds))

    @property
    def unanswered(self) -> Bools:
        """Where the model refused, or would mostly have said something other than the options."""
        return np.asarray(self.refused | (self.mass < LITTLE_MASS))

    @property
    def answered_topics(self) -> Bools:
        """For each topic, whether the options hold enough of the probability in most of the replies that were given."""
        given = (~self.refused).sum(axis=0)
        return np.asarray((2 * (~self.unanswered).sum(axis=0) >= given) & (given > 0))
