"""The names that people give to splits, in cells and on folders, files and sheets."""

import re
from collections.abc import Sequence
from functools import lru_cache

from unskew.tasks.reading import NONE, RECOGNISE, Reading, as_cell
from unskew.text import canonical, words

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
IGNORED = -1
SPLIT_NAMES = {
    "train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2,
}  # fmt: skip

_WORDS = SPLIT_NAMES | {
    "trainval": TRAIN, "restval": TRAIN, "trainset": TRAIN, "valset": VALIDATION, "validate": VALIDATION,
    "eval": VALIDATION, "evaluation": VALIDATION, "testset": TEST, "holdout": TEST, "heldout": TEST,
}  # fmt: skip
_NEGATIONS = {"no", "not", "non", "without"}


def wants_no_splits(reading: Reading) -> bool:
    return canonical(reading.split or "") == NONE


def named_splits(reading: Reading) -> dict[str, int]:
    """Each canonical name that the user has given a split, with its index into SPLITS or IGNORED."""
    lists = {TRAIN: reading.train, VALIDATION: reading.validation, TEST: reading.test, IGNORED: reading.ignore}
    return {as_cell(name): split for split, names in lists.items() for name in names}


def split_of(name: str, reading: Reading) -> int | None:
    """The split that a name such as `val`, `train2017` or `PublicTest` stands for. None if it names none or several."""
    if (named := named_splits(reading).get(canonical(name))) is not None:
        return named
    splits = {_WORDS[word] for word in words(name) if word in _WORDS}
    return splits.pop() if len(splits) == 1 and not _NEGATIONS & set(words(name)) else None


def is_ignored(names: Sequence[str], reading: Reading) -> bool:
    """Whether `--read ignore` gives any of the names that a file or split goes by."""
    named = named_splits(reading)
    return any(named.get(canonical(name)) == IGNORED for name in names)


def split_name(names: Sequence[str], reading: Reading) -> str | None:
    """The first of a file's names that stands for a split. Names that the user has given a split come first."""
    named = [name for name in names if canonical(name) in named_splits(reading)]
    return next((name for name in (*named, *names) if split_of(name, reading) is not None), None)


def split_of_folder(name: str) -> int | None:
    """The split of a folder whose whole name is one, such as `valid` or `train2017` but not `test_images`."""
    return SPLIT_NAMES.get(name.lower().rstrip("0123456789"))


def split_word(path: str) -> str:
    """The last word of a path that names a split, as it is written there: `val2017`, `valid`, or nothing."""
    found = re.findall(r"[a-z]+\d*", path.lower())
    return next((word for word in reversed(found) if split_of(word, RECOGNISE) is not None), "")


@lru_cache(maxsize=1024)
def split_in_path(path: str) -> int | None:
    return split_of(split_word(path), RECOGNISE)
