"""Given embeddings as the rest of the package sees them: as rows of the data, and as a set of images."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, overload

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from unskew.arrays import Floats, Ints
from unskew.data.embedded.matrix import Matrix
from unskew.data.images import ImageRef, ImageSet

NO_EMBEDDING = -1
SAME_IMAGE = 0.1
"""Two unit embeddings of one image are nearer than this, whatever the precision that they were made in."""


@dataclass
class GivenEmbeddings:
    """One run's embeddings, once they have been checked. Its arrays have an entry for each row of the matrix."""

    matrix: Matrix
    lengths: Floats
    digests: NDArray[Any]
    """Copies of one image have the same bytes here."""
    image_of: Callable[[int], ImageRef]
    doubts: list[str] = field(default_factory=list)
    """Sentences on why the figures from these embeddings may be wrong."""
    model_signature: Floats | None = None
    """What the model that they were first used with makes of a fixed image."""

    def doubt(self, sentence: str) -> None:
        self.doubts.append(sentence)
        logging.getLogger("unskew").warning("%s", sentence)

    def images(self, rows: Ints, names: Callable[[], "pd.Series[str]"] | None = None) -> "EmbeddedImages":
        refs, digests = _Refs(self.image_of, rows), self.digests[rows].tolist()
        return EmbeddedImages(refs, digests, given=self, rows=rows, all_names=names)


@dataclass(frozen=True)
class _Refs(Sequence[ImageRef]):
    """Makes a reference only when it is asked for, since a report shows a few of what may be millions."""

    image_of: Callable[[int], ImageRef]
    rows: Ints

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, at: int) -> ImageRef: ...

    @overload
    def __getitem__(self, at: slice) -> Self: ...

    def __getitem__(self, at: int | slice) -> Any:
        return _Refs(self.image_of, self.rows[at]) if isinstance(at, slice) else self.image_of(int(self.rows[at]))


@dataclass(frozen=True, kw_only=True)
class EmbeddedImages(ImageSet):
    """Images that are known only by their embeddings. Their digests are of those, and their files need not exist."""

    given: GivenEmbeddings
    rows: Ints
    """Each image's row of the matrix."""
    all_names: Callable[[], "pd.Series[str]"] | None
    """Gives the names as one column, where the set is of whole rows of a table."""

    def names(self) -> "pd.Series[Any]":
        return super().names() if self.all_names is None else self.all_names()

    def take(self, positions: Ints) -> "EmbeddedImages":
        return self.given.images(self.rows[positions])

    def followed_by(self, others: Sequence[Self]) -> "EmbeddedImages":
        return self.given.images(np.concatenate([each.rows for each in (self, *others)])) if others else self

    def blocks(self) -> Iterator[tuple[Ints, Floats]]:
        """The unit embeddings a block at a time, in the file's order, each block with its positions."""
        for positions, block in self.given.matrix.blocks(self.rows):
            yield positions, block * (1 / self.given.lengths[self.rows[positions], None])

    def __getitem__(self, positions: Ints | slice) -> Floats:
        """The unit embeddings at these positions."""
        taken = self.given.matrix.take(rows := self.rows[positions])
        taken *= 1 / self.given.lengths[rows, None]
        return taken
