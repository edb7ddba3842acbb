"""Opening the model that a user names: one that answers questions, with or without a stored fix."""

from functools import cached_property
from typing import Any

from unskew.arrays import Floats
from unskew.engine.answers import Respondent
from unskew.engine.asking import Asker
from unskew.errors import UnskewError
from unskew.kinds.ask.methods import METHODS
from unskew.models.answerers.base import DEFAULT_ANSWERER, Question
from unskew.options import Hardware
from unskew.workflow.subject import Subject, signature_image

_SIGNATURE = [
    Question("Is this a photo?", ("yes", "no")),
    Question("What colour is this?", ("red", "blue")),
    Question("How many people are there?", ("one", "two")),
]


class AskSubject(Subject[Asker]):
    """`tiling` is whether the model may cut an image into tiles. A fix keeps the setting that it was made with."""

    kind = "ask"
    default_model = DEFAULT_ANSWERER

    def __init__(self, model: Any, hardware: Hardware, base: Any = None, *, tiling: bool = True) -> None:
        self.tiling, self._opened_with = tiling, (model, hardware, base)
        super().__init__(model, hardware, base)

    def with_tiling(self, *, tiling: bool) -> "AskSubject":
        """This model, or if it shows images in the other way, the same one opened anew in its place."""
        if tiling == self.tiling or (tiling and self.fixed is not None):
            return self
        other = AskSubject(*self._opened_with, tiling=tiling)
        self.session.close()
        return other

    def start(self, model: Any, hardware: Hardware) -> Asker:
        if self.fixed is not None:
            made_with_tiles = self.fixed.manifest.settings["tiling"]
            if made_with_tiles and not self.tiling:
                raise UnskewError(
                    "This fix was made without --no-tiling, and fits only images that are shown in the same way. "
                    "Leave the option out, or run `unskew fix` again with it."
                )
            self.tiling = made_with_tiles
        return Asker(model, hardware, tiling=self.tiling)

    def signature(self) -> Floats:
        """Log-probabilities less their mean, which is large and would hide a change in the weights."""
        found = self.session.answers(signature_image(), _SIGNATURE, rounding="exact").log_probs.reshape(1, -1)
        centred: Floats = found - found.mean()
        return centred

    @cached_property
    def respondent(self) -> Respondent:
        """The model with its fix, if it has one."""
        if (fixed := self.fixed) is None:
            return self.session
        restored = METHODS.of_fix(fixed).restore(fixed.arrays, fixed.manifest.settings["method"], self.session)
        respondent: Respondent = restored.applied_to(self.session)
        return respondent
