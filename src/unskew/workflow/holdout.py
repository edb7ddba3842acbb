"""Which images test a fix, and which a fit may see. No other code hands images to a method."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import get_args

import numpy as np

from unskew.arrays import Bools, Ints
from unskew.data.dataset import Dataset
from unskew.data.images import ImageSet
from unskew.data.sampling import assign_folds, balanced_sample
from unskew.engine.reading import read_images
from unskew.errors import UnskewError
from unskew.options import Level
from unskew.text import counted

LEVELS: tuple[Level, ...] = get_args(Level)
FOLDS = 5
FITTING_SPLITS = "train", "validation"


def allows(level: Level, needed: Level) -> bool:
    """Whether a fit at `level` may see what a fit at `needed` may."""
    return LEVELS.index(level) >= LEVELS.index(needed)


@dataclass(frozen=True)
class Part:
    """Some rows of the data, with their labels."""

    rows: Dataset
    labels: Ints
    images: ImageSet

    def take(self, positions: Ints) -> "Part":
        return Part(self.rows.take(positions), self.labels[positions], self.images.take(positions))

    @staticmethod
    def joined(parts: Sequence["Part"]) -> tuple[ImageSet, Ints]:
        """The images and the labels of several parts, one after another."""
        refs = [ref for part in parts for ref in part.images.refs]
        digests = [digest for part in parts for digest in part.images.digests]
        return ImageSet(refs, digests), np.concatenate([part.labels for part in parts])


@dataclass
class _Split:
    """Rows that fits may see, and what has become of each."""

    rows: Dataset
    labels: Ints
    images: ImageSet | None = None
    """Set where they have been read already."""
    used: set[int] = field(default_factory=set)
    copies: set[int] = field(default_factory=set)

    @property
    def labelled(self) -> Bools:
        return np.asarray(self.labels[:, 0] >= 0)


class Guard:
    """One fit's only way to images. It gives what the level allows, and never an image that tests the fit.

    A split is read only when a method asks for it.
    """

    def __init__(
        self, level: Level, splits: Mapping[str, _Split], held_out: frozenset[bytes], limit: int | None, seed: int
    ) -> None:
        self.level, self._splits, self._held_out, self._limit, self._seed = level, splits, held_out, limit, seed
        self.seen: dict[str, set[bytes]] = {}
        """For each split, the digests of the images that were handed out."""

    def labelled_splits(self, among: Sequence[str] = ()) -> list[str]:
        """Those of these splits, or of both, whose labels the fit may see."""
        splits = {name: self._splits.get(name) for name in among or FITTING_SPLITS}
        return [name for name, split in splits.items() if self.level == "labels" and split and split.labelled.any()]

    def labelled(self, among: Sequence[str] = (), *, with_the_unlabelled: bool = False) -> list[Part]:
        """The labelled images of each of those splits."""
        parts = []
        for name in self.labelled_splits(among):
            split = self._splits[name]
            known = np.flatnonzero(split.labelled | with_the_unlabelled)
            parts.append(self._look(name, known[balanced_sample(split.labels[known], self._limit, self._seed)]))
        if not parts:
            where = " or ".join(among or FITTING_SPLITS)
            raise UnskewError(f"This method needs labelled images in the {where} split, and --uses labels.")
        return parts

    def unlabelled(self) -> ImageSet | None:
        """The validation images, or else the training ones, without their labels. None if no image may be seen."""
        split = next((split for split in reversed(FITTING_SPLITS) if split in self._splits), None)
        if self.level == "text" or split is None:
            return None
        one_group = np.zeros(len(self._splits[split].rows), dtype=np.int64)
        return self._look(split, balanced_sample(one_group, self._limit, self._seed)).images

    def _look(self, name: str, positions: Ints) -> Part:
        split = self._splits[name]
        rows = split.rows.take(positions)
        images = read_images(rows.images()) if split.images is None else split.images.take(positions)
        fresh = np.array([digest not in self._held_out for digest in images.digests])
        if not fresh.any():
            raise UnskewError(
                f"Every {name} image is also a test image, so none can be used for fitting. Split the data "
                "again, or pass --uses text."
            )
        split.used.update(positions[fresh].tolist())
        split.copies.update(positions[~fresh].tolist())
        part = Part(rows, split.labels[positions], images)
        part = part if fresh.all() else part.take(np.flatnonzero(fresh))
        self.seen.setdefault(name, set()).update(part.images.digests)
        return part


class Holdout:
    """Keeps the images that test a fix away from it.

    With splits, fits see train and validation, less any copies of test images. Without, the saved fit sees every
    image, and is tested by cross-fitting: each fold is scored by a further fit that saw only the other folds.
    """

    def __init__(
        self, dataset: Dataset | None, read_labels: Callable[[Dataset], Ints], limit: int | None, seed: int
    ) -> None:
        self._dataset, self._limit, self._seed = dataset, limit, seed
        self._splits: dict[str, _Split] = {}
        self.tested: Part | None = None
        if dataset is not None:
            rows = dataset.for_fitting()
            parts = {"validation": rows} if dataset.splits is None else {n: rows.split(n) for n in FITTING_SPLITS}
            self._splits = {name: _Split(part, read_labels(part)) for name, part in parts.items() if len(part)}

    @property
    def can_test(self) -> bool:
        """Whether the data has a test split, or has no splits and some labels."""
        if self._dataset is None:
            return False
        return self._offered == "labels" if self._dataset.splits is None else len(self._dataset.split("test")) > 0

    def test_on(self, tested: Part) -> None:
        """Name the rows that were chosen to test fixes. Without splits, those are also the ones that fits see."""
        self.tested = tested
        if self._without_splits:
            self._splits = {"validation": _Split(tested.rows, tested.labels, tested.images)}

    def require_tested(self) -> None:
        if self.tested is None:
            raise UnskewError("The data has no labelled test images to compare on. Label some, or mark some as test.")

    def level(self, asked: Level | None) -> Level:
        """The level that was asked for, or else the most that the data offers."""
        if asked is not None and not allows(self._offered, asked):
            what = "labelled images" if asked == "labels" else "images"
            raise UnskewError(
                f"--uses {asked} needs {what} in a train or validation split, and there are none. Add some with "
                f"--data, or pass --uses {self._offered}."
            )
        return asked or self._offered

    def guard(self, level: Level) -> Guard:
        """For the fit that is saved."""
        held_out = () if self.tested is None or self._without_splits else self.tested.images.digests
        return Guard(level, self._splits, frozenset(held_out), self._limit, self._seed)

    def needs_cross_fitting(self, guard: Guard) -> bool:
        """Whether the fit that had this guard saw the images that are to test it."""
        return self.tested is not None and self._without_splits and bool(guard.seen)

    def folds(self, level: Level) -> Iterator[tuple[Ints, Guard]]:
        """The positions of each fold among the tested images, and the guard for the fit that it tests."""
        tested = self.tested
        assert tested is not None
        folds = assign_folds(tested.labels, tested.images.digests, FOLDS, self._seed)
        if not folds.any():
            raise UnskewError("One image cannot be both fitted on and scored. Add images, or pass --uses text.")
        for fold in range(folds.max() + 1):
            positions, others = np.flatnonzero(folds == fold), tested.take(np.flatnonzero(folds != fold))
            splits = {"validation": _Split(others.rows, others.labels, others.images)}
            held_out = frozenset(tested.images.take(positions).digests)
            yield positions, Guard(level, splits, held_out, None, self._seed)

    def account_for_fitting(self) -> list[str]:
        """Name in the data's account the images that no fit used, and return the notes that the user must see."""
        if self.tested is not None and self._without_splits:
            return []
        for name, split in self._splits.items():
            unused = np.setdiff1d(np.arange(len(split.rows)), [*split.used, *split.copies])
            split.rows.leave_out(np.array(sorted(split.copies), dtype=np.int64), "they are copies of test images")
            if not split.used:
                split.rows.leave_out(unused, f"the fit does not use the {name} split at this level")
            elif self._limit is None:
                split.rows.leave_out(unused, "the fit needs a label, and they have none")
            else:
                split.rows.leave_out(unused, "they have no label, or the fit's sample of --limit was full")
        copies = sum(len(split.copies) for split in self._splits.values())
        return [f"Kept from the fit, as copies of test images: {counted(copies, 'image')}."] if copies else []

    @property
    def _without_splits(self) -> bool:
        return self._dataset is not None and self._dataset.splits is None

    @property
    def _offered(self) -> Level:
        if any(split.labelled.any() for split in self._splits.values()):
            return "labels"
        return "unlabelled" if self._splits else "text"
