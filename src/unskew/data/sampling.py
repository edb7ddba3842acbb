"""Seeded choices of rows."""

import numpy as np
import pandas as pd

from unskew.arrays import Ints


def group_numbers(groups: Ints) -> Ints:
    """Each row's rank among the different rows. `np.unique` by rows would take seconds for a million."""
    numbers = np.zeros(len(groups), dtype=np.int64)
    for column in groups.reshape(len(groups), -1).T.astype(np.int64) if len(groups) else ():
        numbers = pd.factorize(numbers * (np.ptp(column) + 1) + column - column.min(), sort=True)[0]
    return numbers


def _turns(groups: Ints, seed: int) -> tuple[Ints, Ints, Ints]:
    """Shuffle, then give each row its group and its place in that group's queue."""
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(len(groups))
    ids = group_numbers(groups)
    rows = shuffled[np.argsort(ids[shuffled], kind="stable")]
    place = np.arange(len(rows)) - np.searchsorted(ids[rows], ids[rows])
    return rows, place, rng.permutation(len(rows))


def balanced_sample(groups: Ints, limit: int | None, seed: int) -> Ints:
    """The positions of `limit` rows, taken from the groups in turn. A row of `groups` names its group."""
    if limit is None or limit >= len(groups):
        return np.arange(len(groups))
    rows, place, tie_break = _turns(groups, seed)
    return np.sort(rows[np.lexsort((tie_break, place))[:limit]])


def assign_folds(groups: Ints, digests: list[bytes], folds: int, seed: int) -> Ints:
    """Deal each group's rows over the folds. Copies of one image share a fold."""
    rows = _turns(groups, seed)[0]
    assigned = np.empty(len(rows), dtype=np.int64)
    assigned[rows] = pd.factorize(np.array(digests, dtype=object)[rows])[0] % folds
    return assigned
