"""The names that people give to splits, in cells and on folders, files and sheets."""

import re

from unskew.tasks.reading import Reading, as_cell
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


def split_in(name: str) -> str | None:
    """The split that a file's path names, looking from its end."""
    found = re.findall("[a-z]+", name.lower())
    return next((SPLITS[SPLIT_NAMES[word]] for word in reversed(found) if word in SPLIT_NAMES), None)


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
