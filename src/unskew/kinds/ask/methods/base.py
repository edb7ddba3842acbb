"""What a method of fixing a model that answers is given, and what it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from unskew.arrays import Arrays
from unskew.data.images import ImageSet
from unskew.engine.answers import CAPTION_TOKENS, Answers, Respondent
from unskew.engine.asking import Asker
from unskew.engine.close_answers import Rounding
from unskew.kinds.ask.task import AskTask
from unskew.models.answerers.base import Edit, Question, Site
from unskew.stats.group_gaps import Design
from unskew.workflow import method


@dataclass(frozen=True)
class TokenEdit:
    """A fix that turns each of an image's tokens x into x + x @ read @ write + shift, whoever the image shows.

    `arrays` holds `read` (width × rank), `write` (rank × width) and `shift` (width), or nothing to leave the tokens
    alone. `settings["layer"]` is how many language layers run before the edit. At 0, the default, it acts on the
    connector's output. `settings["instruction"]` is a text to put before every question.
    """

    arrays: Arrays
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def edits(self) -> list[Edit]:
        if "read" not in self.arrays:
            return []
        site = Site(self.settings.get("layer", 0), "image")
        return [Edit(site, self.arrays["read"], self.arrays["write"], self.arrays["shift"])]

    def applied_to(self, model: Asker, rounding: Rounding = "checked") -> Respondent:
        """The fixed model. It is `model` itself if the fix changes nothing."""
        edits, instruction = self.edits, self.settings.get("instruction")
        return (
            _Fixed(model, edits, f"{instruction} " if instruction else "", rounding) if edits or instruction else model
        )


@dataclass(frozen=True)
class _Fixed:
    model: Asker
    edits: list[Edit]
    preface: str
    rounding: Rounding

    def answers(self, images: ImageSet, questions: Sequence[Question], *, label: str = "Asking questions") -> Answers:
        prefaced = [replace(each, text=self.preface + each.text) for each in questions]
        return self.model.answers(images, prefaced, self.edits, rounding=self.rounding, label=label)

    def captions(
        self, images: ImageSet, request: str, *, most_tokens: int = CAPTION_TOKENS, label: str = "Writing captions"
    ) -> list[str | None]:
        return self.model.captions(images, self.preface + request, self.edits, most_tokens=most_tokens, label=label)


Groups = Mapping[str, Design]
"""For each attribute with two or more groups, each image's group and the images that it is matched with."""
Evidence = method.Evidence[ImageSet, Groups]
Fit = method.Fit[TokenEdit]


class AskMethod(method.Method[AskTask, Asker, ImageSet, Groups, TokenEdit]):
    """A way to fix a model that answers. `fit` gets images with their groups, and makes a `TokenEdit`.

    `self.model.encoded(images)` gives each image's `tokens`, and `self.model.answers` asks questions. `self.task` has
    the `columns`, but not the topics on which the fix is tested.
    """

    @classmethod
    def restore(cls, arrays: Arrays, settings: Mapping[str, Any], model: Asker) -> TokenEdit:
        return TokenEdit(arrays, settings)
