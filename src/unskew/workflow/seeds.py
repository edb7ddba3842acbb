"""Joining what one method did with several seeds, on the same images."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np

from unskew.errors import UnskewError
from unskew.stats.intervals import ALPHA, Change
from unskew.workflow.decision import Price, Tradeoff

MAX_SEEDS = 100


def read_seeds(given: int | str | Iterable[int], first: int) -> tuple[int, ...]:
    """The seeds that `--seeds` means: so many from `first` on, or those that it lists."""
    parts = given.split(",") if isinstance(given, str) else given if isinstance(given, Iterable) else [given]
    texts = [str(part).strip() for part in parts]
    if not all(text.isdecimal() for text in texts):
        raise UnskewError(f"--seeds is {given!r}. Give a count, such as 5, or the seeds themselves, such as 3,7,11.")
    is_count = isinstance(given, Integral | str) and len(texts) == 1
    count = int(texts[0]) if is_count else len(texts)
    if not 1 <= count <= MAX_SEEDS:
        raise UnskewError(f"--seeds asks for {count:,} seeds, and must ask for 1 to {MAX_SEEDS}.")
    seeds = tuple(range(first, first + count) if is_count else map(int, texts))
    if len(set(seeds)) < count:
        raise UnskewError("--seeds lists a seed twice, which would hide how much seeds differ. List each once.")
    return seeds


def mean_change(changes: Sequence[Change]) -> Change:
    """The mean of several seeds' changes, with an interval for a method's mean over all seeds on all such images.

    Every seed met the same images, so repeating a fit says nothing more about those: the images' part of the interval
    is that of one seed. The seeds' part is Student's interval for a mean, and is nothing if they all agree.
    """
    from scipy.special import stdtrit

    if (count := len(changes)) == 1:
        return changes[0]
    values, ends = np.array([each.value for each in changes]), np.array([each.interval for each in changes])
    by_seeds = stdtrit(count - 1, 1 - ALPHA / 2) * values.std(ddof=1) / np.sqrt(count)
    below, above = np.hypot(np.abs(ends - values[:, None]).mean(axis=0), by_seeds)
    return Change(value=values.mean(), interval=(values.mean() - below, values.mean() + above))


def mean_tradeoff(tradeoffs: Sequence[Tradeoff]) -> Tradeoff:
    """One tradeoff that stands for those of several seeds."""
    by_name: dict[str, list[Price]] = {}
    for price in (price for each in tradeoffs for price in each.prices):
        by_name.setdefault(price.name, []).append(price)
    prices = [
        replace(
            same[0],
            change=mean_change([price.change for price in same]),
            allowance=float(np.mean([price.allowance for price in same])),
        )
        for same in by_name.values()
    ]
    return replace(
        tradeoffs[0],
        change=mean_change([each.change for each in tradeoffs]),
        prices=prices,
        smallest_group=min(each.smallest_group for each in tradeoffs),
    )
