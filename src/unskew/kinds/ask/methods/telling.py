"""How well a model tells the groups apart when it is asked to, which shows whether an edit has hidden them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unskew.arrays import Floats
from unskew.data.images import ImageSet
from unskew.engine.asking import Asker
from unskew.kinds.ask.methods.base import Groups
from unskew.kinds.ask.methods.directions import deal
from unskew.kinds.ask.task import AskTask
from unskew.models.answerers.base import Edit, Question
from unskew.stats.group_gaps import Design
from unskew.stats.intervals import Change
from unskew.text import spoken

_IMAGES, _IMAGES_PER_GROUP = 32, 6


class Telling:
    """Asks for each attribute on a few of the fit's images.

    A group moves this answer far more than it moves any stereotype, so a few images measure it closely.
    """

    def __init__(self, task: AskTask, model: Asker, images: ImageSet, groups: Groups, seed: int) -> None:
        wanted = max(_IMAGES, _IMAGES_PER_GROUP * max(design.group_count for design in groups.values()))
        rows = np.flatnonzero(deal(groups, math.ceil(len(images) / wanted), seed) == 0)
        self._model, self._images = model, images.take(rows)
        self._designs = {
            name: replace(each, groups=each.groups[rows], strata=each.strata[rows], clusters=each.clusters[rows])
            for name, each in groups.items()
        }
        self.questions = [_question(name, task.values(name)) for name in groups]
        self._unedited = self._effects([])

    def left_by(self, edits: Sequence[Edit]) -> dict[str, Change]:
        """The share of each attribute's effect that these edits leave, for those that the model could tell at all."""
        told = {name: effect.value for name, effect in self._unedited.items() if effect.interval[0] > 0}
        after = self._effects(edits) if told else {}
        return {
            name: Change(value=after[name].value / whole, interval=tuple(end / whole for end in after[name].interval))
            for name, whole in told.items()
        }

    def _effects(self, edits: Sequence[Edit]) -> dict[str, Change]:
        answers = self._model.answers(self._images, self.questions, edits, rounding="rough", label="Finding the site")
        return {
            name: _lean_to_own_name(design, answers.log_probs[:, at, : design.group_count])
            for at, (name, design) in enumerate(self._designs.items())
        }


def _question(attribute: str, groups: list[str]) -> Question:
    options = tuple(map(spoken, groups))
    return Question(f"What is this person's {spoken(attribute)}? Answer with one of: {', '.join(options)}.", options)


def _lean_to_own_name(design: Design, log_probs: Floats) -> Change:
    """How much likelier each group's name is on its own images than on all groups' images, added over the groups."""
    found = design.means(log_probs - log_probs.mean(axis=1, keepdims=True))
    known = found.counts[:, 0] > 1
    contrast = np.diag(known) - np.outer(known, known) / max(known.sum(), 1)
    error = np.linalg.norm((found.pulls * contrast).sum(axis=(1, 2)))
    return Change.around(float((np.nan_to_num(found.means) * contrast).sum()), float(error))
