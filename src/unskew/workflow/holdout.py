"""Which images test a fix, and which a fit may see. No other code hands images to a method."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

import numpy as np

from unskew.arrays import UNKNOWN, Bools, Ints
from unskew.data.dataset import Dataset
from unskew.data.images import ImageSet
from unskew.data.picked import picked_rows
from unskew.data.sampling import assign_folds, balanced_sample
from unskew.engine.embedding import images_of
from unskew.errors import UnskewError
from unskew.options import Level
from unskew.text import counted

LEVELS: tuple[Level, ...] = get_args(Level)
FOLDS = 5
FITTING_SPLITS = "train", "validation"
# Where the data has no splits: the rows that can test nothing. To a method they are part of the validation split.
_SPARE = "spare"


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
        first, *others = (part.images for part in parts)
        return first.followed_by(others), np.concatenate([part.labels for part in parts])


@dataclass(frozen=True)
class Pool:
    """Every image that a fit may see, whether it has a label or not."""

    images: ImageSet
    labels: Ints
    """Images × columns, with UNKNOWN wherever there is no label or the level hides it."""
    picked: Bools
    """Which were labelled because they are hard, and so are no fair sample."""
    typical: Bools
    """Which are most like the test images: those of the validation split, if the pool has any."""


@dataclass
class _Split:
    """Rows that fits may see, and what has become of each."""

    rows: Dataset
    labels: Ints
    images: ImageSet | None = None
    """Set where they have been read already."""
    used: Bools = field(init=False)
    copies: Bools = field(init=False)
    passed_over: Bools = field(init=False)
    """The rows that a fit could have used, but for the size of its sample."""

    def __post_init__(self) -> None:
        self.used, self.copies, self.passed_over = np.zeros((3, len(self.rows)), dtype=bool)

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
        self.level, self._splits, self._held_out, self._limit, self.seed = level, splits, held_out, limit, seed
        self.seen: dict[str, set[bytes]] = {}
        """For each split, the digests of the images that were handed out."""

    def without(self, digests: Iterable[bytes]) -> "Guard":
        """A guard for a further fit that may not see these images either. It leaves the data's account alone."""
        splits = {name: replace(split) for name, split in self._splits.items()}
        return Guard(self.level, splits, self._held_out.union(digests), self._limit, self.seed)

    def labelled_splits(self, among: Sequence[str] = ()) -> list[str]:
        """Those of these splits, or of both, whose labels the fit may see."""
        names = [*(among or FITTING_SPLITS), *[_SPARE] * (not among or "validation" in among)]
        splits = {name: self._splits.get(name) for name in names}
        return [name for name, split in splits.items() if self.level == "labels" and split and split.labelled.any()]

    def labelled(
        self, among: Sequence[str] = (), *, with_the_unlabelled: bool = False, most: int | None = None
    ) -> list[Part]:
        """The labelled images of each of those splits, and of each at most `most`, drawn at random."""
        parts = []
        for name in self.labelled_splits(among):
            split = self._splits[name]
            known = np.flatnonzero(split.labelled | with_the_unlabelled)
            split.passed_over[known] = True
            known = known[balanced_sample(split.labels[known], self._limit, self.seed)]
            # A few labelled images among very many others must not be lost in the draw.
            parts.append(self._look(name, known[balanced_sample(split.labelled[known].astype(int), most, self.seed)]))
        if not parts:
            where = " or ".join(among or FITTING_SPLITS)
            raise UnskewError(f"This method needs labelled images in the {where} split, and --uses labels.")
        return parts

    def unlabelled(self, most: int | None = None) -> ImageSet | None:
        """The validation images, or else the training ones, without their labels. None if no image may be seen."""
        parts = self._unlabelled(min(filter(None, (most, self._limit)), default=None))
        return Part.joined(parts)[0] if parts else None

    def pool(self, most_unlabelled: int) -> Pool | None:
        """At `labels` the labelled images and those with a blank label, and below it the images of `unlabelled`."""
        most = min(most_unlabelled, self._limit or most_unlabelled)
        if not (names := self.labelled_splits()):
            if not (parts := self._unlabelled(most)):
                return None
            images, labels = Part.joined(parts)
            everywhere = np.ones(len(labels), dtype=bool)
            return Pool(images, np.full_like(labels, UNKNOWN), ~everywhere, everywhere)
        parts = self.labelled()
        for name in (name for name in (_SPARE, *reversed(FITTING_SPLITS)) if name in self._splits):
            if most and len(blank := self._drawn(name, np.flatnonzero(~self._splits[name].labelled), most)):
                names, most = [*names, name], most - len(blank)
                parts.append(self._look(name, blank, may_be_empty=True))
        typical = np.repeat(np.array(names) != "train", [len(part.rows) for part in parts])
        picked = np.concatenate([picked_rows(part.rows) for part in parts])
        images, labels = Part.joined(parts)
        return Pool(images, labels, picked & (labels[:, 0] != UNKNOWN), typical | ~typical.any())

    @property
    def offers_unlabelled(self) -> bool:
        """Whether `pool` holds any image without a label."""
        splits = self._splits.values()
        return self.level != "text" and any(self.level != "labels" or not each.labelled.all() for each in splits)

    def _unlabelled(self, most: int | None) -> list[Part]:
        names = [name for name in ("validation", _SPARE) if name in self._splits] or list(self._splits)
        rows = {name: np.arange(len(self._splits[name].rows)) for name in names if self.level != "text"}
        return [self._look(name, self._drawn(name, positions, most)) for name, positions in rows.items()]

    def _drawn(self, name: str, positions: Ints, most: int | None) -> Ints:
        self._splits[name].passed_over[positions] = True
        return positions[balanced_sample(np.zeros_like(positions), most, self.seed)]

    def _look(self, name: str, positions: Ints, *, may_be_empty: bool = False) -> Part:
        split = self._splits[name]
        rows = split.rows.take(positions)
        images = images_of(rows) if split.images is None else split.images.take(positions)
        fresh = np.array([digest not in self._held_out for digest in images.digests], dtype=bool)
        if not (fresh.any() or may_be_empty or name == _SPARE):
            raise UnskewError(
                f"Every {name} image is also a test image, so none can be used for fitting. Split the data "
                "again, or pass --uses text."
            )
        split.used[positions[fresh]] = split.copies[positions[~fresh]] = True
        part = Part(rows, split.labels[positions], images)
        part = part if fresh.all() else part.take(np.flatnonzero(fresh))
        self.seen.setdefault("validation" if name == _SPARE else name, set()).update(part.images.digests)
        return part


class Holdout:
    """Keeps the images that test a fix away from it.

    With splits, fits see train and validation, less any copies of test images. Without, the saved fit sees every
    image, and is tested by cross-fitting: each fold is scored by a further fit that saw only the other folds.
    """

    def __init__(
        self,
        dataset: Dataset | None,
        read_labels: Callable[[Dataset], Ints],
        limit: int | None,
        read_sets: Callable[[Dataset], list[str] | None],
    ) -> None:
        self._dataset, self._read_labels, self._limit, self._read_sets = dataset, read_labels, limit, read_sets
        self._splits: dict[str, _Split] = {}
        self.tested: Part | None = None
        if dataset is not None:
            rows = dataset.for_fitting()
            if dataset.splits is not None and (sets := read_sets(rows)):
                shared = np.isin(sets, [name for name in read_sets(dataset.split("test")) or () if name])
                rows.leave_out(np.flatnonzero(shared), "they are matched with test images, so no fit may see them")
                rows = rows.take(np.flatnonzero(~shared))
            parts = {"validation": rows} if dataset.splits is None else {n: rows.split(n) for n in FITTING_SPLITS}
            self._splits = {name: _Split(part, read_labels(part)) for name, part in parts.items() if len(part)}

    @property
    def can_test(self) -> bool:
        """Whether the data has a test split, or has no splits and some labels. Picked rows count for neither."""
        if self._dataset is None:
            return False
        if self._without_splits:
            return any((split.labelled & ~picked_rows(split.rows)).any() for split in self._splits.values())
        return not picked_rows(self._dataset.split("test")).all()

    @property
    def has_picked(self) -> bool:
        """Whether any label that fits may see is of a picked image."""
        return any((split.labelled & picked_rows(split.rows)).any() for split in self._splits.values())

    @property
    def label_count(self) -> int:
        return sum(int(split.labelled.sum()) for split in self._splits.values())

    def test_on(self, tested: Part, spare: Dataset | None = None) -> None:
        """Name the rows that were chosen to test fixes. Without splits, those are also the ones that fits see.

        There, every fit also sees the rows of `spare`, which can test nothing because they are blank or picked.
        """
        self.tested = tested
        if self._without_splits:
            self._splits = {"validation": _Split(tested.rows, tested.labels, tested.images)}
            if spare is not None and len(spare):
                self._splits[_SPARE] = _Split(spare, self._read_labels(spare))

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

    def guard(self, level: Level, seed: int = 0) -> Guard:
        """For the fit that is saved."""
        held_out = () if self.tested is None or self._without_splits else self.tested.images.digests
        return Guard(level, self._splits, frozenset(held_out), self._limit, seed)

    def needs_cross_fitting(self, guard: Guard) -> bool:
        """Whether the fit that had this guard saw the images that are to test it."""
        return self.tested is not None and self._without_splits and bool(guard.seen)

    def folds(self, level: Level, seed: int) -> Iterator[tuple[Ints, Guard]]:
        """The positions of each fold among the tested images, and the guard for the fit that it tests."""
        tested = self.tested
        assert tested is not None
        folds = assign_folds(tested.labels, self._units(tested), FOLDS, seed)
        if not folds.any():
            raise UnskewError("One image cannot be both fitted on and scored. Add images, or pass --uses text.")
        for fold in range(folds.max() + 1):
            positions, others = np.flatnonzero(folds == fold), tested.take(np.flatnonzero(folds != fold))
            splits = self._splits | {"validation": _Split(others.rows, others.labels, others.images)}
            held_out = frozenset(tested.images.take(positions).digests)
            yield positions, Guard(level, splits, held_out, self._limit, seed)

    def _units(self, tested: Part) -> list[bytes]:
        """For each image, a name that it shares with its copies and its matched set, which stay in one fold."""
        if (sets := self._read_sets(tested.rows)) is None:
            return tested.images.digests
        return [name.encode() or digest for name, digest in zip(sets, tested.images.digests, strict=True)]

    def account_for_fitting(self) -> list[str]:
        """Name in the data's account the images that no fit used, and return the notes that the user must see."""
        if self.tested is not None and self._without_splits:
            if spare := self._splits.get(_SPARE):
                unused = np.flatnonzero(~spare.used)
                spare.rows.leave_out(unused, "they are blank or picked, so they test nothing, and no fit used them")
            return []
        for name, split in self._splits.items():
            unused = np.flatnonzero(~split.used & ~split.copies)
            split.rows.leave_out(np.flatnonzero(split.copies), "they are copies of test images")
            if not split.used.any():
                split.rows.leave_out(unused, f"the fit does not use the {name} split at this level")
            elif self._limit is None:
                spare_ones = split.passed_over[unused]
                split.rows.leave_out(unused[spare_ones], "the fit needs only a sample, which was full")
                split.rows.leave_out(unused[~spare_ones], "the fit needs a label, and they have none")
            else:
                split.rows.leave_out(unused, "they have no label, or the fit's sample of --limit was full")
        copies = sum(int(split.copies.sum()) for split in self._splits.values())
        return [f"Kept from the fit, as copies of test images: {counted(copies, 'image')}."] if copies else []

    @property
    def _without_splits(self) -> bool:
        return self._dataset is not None and self._dataset.splits is None

    @property
    def _offered(self) -> Level:
        if any(split.labelled.any() for split in self._splits.values()):
            return "labels"
        return "unlabelled" if self._splits else "text"
