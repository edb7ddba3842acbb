"""Labels that may be uncertain, in the one form that given and inferred labels share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unskew.arrays import Floats, Ints

# A group with less than this share of an image's likeliest group is left out.
_NEGLIGIBLE = 0.03


@dataclass(frozen=True)
class Members:
    """One entry for each image and each group that it may belong to."""

    image: Ints
    labels: Ints
    """Entries × columns, the class first."""
    share: Floats
    """The chance that the image belongs to that group."""

    @classmethod
    def certain(cls, images: Ints, labels: Ints) -> "Members":
        return cls(images, labels, np.ones(len(images)))

    @classmethod
    def likely(cls, images: Ints, shares: Floats, groups: Ints) -> "Members":
        """From images × groups `shares`."""
        rows, columns = np.nonzero(shares >= _NEGLIGIBLE * shares.max(axis=1, keepdims=True))
        kept = shares[rows, columns]
        return cls(images[rows], groups[columns], kept / np.bincount(rows, kept)[rows])

    def __add__(self, other: "Members") -> "Members":
        labels = np.vstack([self.labels, other.labels])
        return Members(np.append(self.image, other.image), labels, np.append(self.share, other.share))

    def among(self, images: Ints) -> "Members":
        """The entries of these images, which are in ascending order and are numbered afresh."""
        kept = np.isin(self.image, images)
        return Members(np.searchsorted(images, self.image[kept]), self.labels[kept], self.share[kept])

    @cached_property
    def likeliest(self) -> Ints:
        """Images × columns."""
        order = np.lexsort((-self.share, self.image))
        return self.labels[order[np.flatnonzero(np.diff(self.image[order], prepend=-1))]]

    def group_numbers(self, *columns: int) -> Ints:
        """For each entry, a number that it shares with those that agree in these columns, or by default in all."""
        labels = self.labels[:, columns] if columns else self.labels
        return np.unique(np.ravel_multi_index(tuple(labels.T), labels.max(axis=0) + 1), return_inverse=True)[1]
