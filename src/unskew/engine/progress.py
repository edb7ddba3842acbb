"""Progress bars, drawn on standard error where someone is watching, and the expected time of long work."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_log = logging.getLogger("unskew")
_SECONDS_BEFORE_ESTIMATE = 3
_SECONDS_WORTH_ANNOUNCING = 60


@contextmanager
def progress(label: str, total: int, round_size: int = 1) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. `round_size` items finish together, so time is estimated after those."""
    console = Console(stderr=True)
    columns = TextColumn(label, markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    watched = console.is_terminal or console.is_jupyter
    with Progress(*columns, console=console, transient=True, disable=not watched, refresh_per_second=4) as bar:
        task, start, done, estimated = bar.add_task(label, total=total), time.monotonic(), 0, False

        def advance(amount: int) -> None:
            nonlocal done, estimated
            bar.advance(task, amount)
            done, elapsed = done + amount, time.monotonic() - start
            if not estimated and elapsed > _SECONDS_BEFORE_ESTIMATE and done % round_size == 0:
                estimated, left = True, elapsed * (total - done) / done
                if left > _SECONDS_WORTH_ANNOUNCING:
                    _log.info("%s: about %d min to go for %s.", label, round(left / 60), f"{total - done:,}")

        yield advance
