"""One table with a row for each image, from each label's own table."""

from collections.abc import Collection, Mapping, Sequence

import pandas as pd

from unskew.kinds.classify.multilabel.task import NO, YES
from unskew.text import canonical

_OUTCOMES = "label", "prediction", "correct", "confidence"


def answer_columns(table: pd.DataFrame, label: str, classes: Sequence[str], shared: Collection[str]) -> pd.DataFrame:
    """The columns that are not `shared`, with the label in their names. A yes/no label has one score: that of yes."""
    yes_no = {canonical(name) for name in classes} == {NO, YES}
    scores = {f"score_{name}": f"score_{label}" + f"_{name}" * (not yes_no) for name in classes}
    dropped = [f"score_{name}" for name in classes if yes_no and canonical(name) == NO]
    own = table.drop(columns=[*shared, *dropped], errors="ignore")
    return own.rename(columns=lambda column: scores.get(column, f"{column}_{label}"))


def joined_samples(
    tables: Mapping[str, pd.DataFrame], classes: Mapping[str, Sequence[str]], attributes: Sequence[str]
) -> pd.DataFrame:
    """An image that was not scored for a label has empty cells in that label's columns."""
    names = ["path", *attributes, *(f"attribute_{name}" for name in attributes)]
    first = next(iter(tables.values()))
    # An attribute that is named like one of the outcome's columns has the prefix, and the plain name is the outcome's.
    shared = [name for name in names if name in first and f"attribute_{name}" not in first]
    if not all(table["path"].equals(first["path"]) for table in tables.values()):
        tables = {label: _by_image(table) for label, table in tables.items()}
        images = pd.concat([table[shared] for table in tables.values()])
        first = images[~images.index.duplicated()]
    own = [
        answer_columns(table, label, classes[label], [*shared, *[label] * (label not in _OUTCOMES)]).reindex(
            first.index
        )
        for label, table in tables.items()
    ]
    return pd.concat([first[shared], *own], axis=1).reset_index(drop=True)


def _by_image(table: pd.DataFrame) -> pd.DataFrame:
    """Indexed by each path and how often it has come before, since shards can give several images one name."""
    return table.set_axis(pd.MultiIndex.from_arrays([table["path"], table.groupby("path").cumcount()], names=[0, 1]))
