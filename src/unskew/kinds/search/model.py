"""Opening the search that a user names: a base model, with or without a stored fix."""

from collections.abc import Callable, Sequence
from functools import cached_property

from unskew.arrays import Floats
from unskew.kinds.search.methods import METHODS
from unskew.workflow.subject import EncoderSubject

Rewrite = Callable[[Sequence[str], Floats], Floats]
"""From queries and their embeddings to the embeddings that are searched with."""


def as_they_are(_: Sequence[str], embeddings: Floats) -> Floats:
    return embeddings


class SearchSubject(EncoderSubject):
    kind = "search"

    @cached_property
    def rewrite(self) -> Rewrite:
        if (fixed := self.fixed) is None:
            return as_they_are
        rewrite: Rewrite = METHODS.of_fix(fixed).restore(fixed.arrays, fixed.manifest.settings, self.session)
        return rewrite
