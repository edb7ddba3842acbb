"""Gathering an endpoint's replies about many images: a few requests at a time, and each stored as it arrives."""

import base64
import io
import json
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import islice
from typing import Any

from PIL.Image import Resampling

from unskew.data.images import ImageSet, reading_order
from unskew.engine.cache import Cache, make_key
from unskew.engine.progress import progress

_log = logging.getLogger("unskew")
_REQUESTS_AT_ONCE = 8
_LONGEST_SIDE, _MOST_LOSSLESS_PIXELS = 2048, 10**6
# The model behind a name can be replaced, so stored replies are trusted only this long after the last was written.
_SECONDS_TRUSTED = 24 * 3600
# A busy server's log-probabilities vary by up to about this much with what else is in its batch.
_SAME_LOG_PROB = 0.25

_Ask = Callable[[str, int, int], Any]
"""From an image's data URL, a question's number and a seed to plain data for the cache."""


class Series:
    """Stored replies that one model gave. A new series starts if the old is stale or the figures have moved."""

    def __init__(self, cache: Cache, key: bytes, top: dict[str, float], seed: int) -> None:
        """`top` has the likeliest tokens' log-probabilities for a question that was asked just now."""
        self._cache, self._key, self._seed, self.top = cache, key, seed, top
        earlier = json.loads(cache.get_one(key) or "null")
        continues = earlier and time.time() - earlier["written"] < _SECONDS_TRUSTED and _alike(earlier["top"], top)
        self._record = earlier if continues else {"started": time.time(), "top": top}
        self._prefix = make_key(key.hex(), self._record["started"])

    def gather(
        self, images: ImageSet, recipes: Sequence[object], ask: _Ask, label: str
    ) -> Iterator[tuple[int, int, Any]]:
        """Each image's result for each recipe, in order. What the cache lacks is asked first."""
        names = [make_key(recipe) for recipe in recipes]

        def keys_of(row: int) -> list[bytes]:
            return [self._prefix + images.digests[row] + name for name in names]

        # Copies of an image are asked once.
        rows = reading_order(images.refs, {digest: row for row, digest in enumerate(images.digests)}.values())
        missing = {}
        for row in rows:
            keys = keys_of(row)
            stored = dict(self._cache.get(keys))
            missing[row] = list({key: column for column, key in enumerate(keys) if key not in stored}.values())
        total = sum(map(len, missing.values()))
        if reused := len(rows) * len(set(names)) - total:
            _log.info("%s: %s come from an earlier run. Another --seed would ask afresh.", label, f"{reused:,} replies")

        def requests() -> Iterator[tuple[bytes, Callable[[], Any]]]:
            for row in (row for row in rows if missing[row]):
                url, keys = data_url(images, row), keys_of(row)
                for column in missing[row]:
                    # One seed for all would give every image the same luck, which no test allows for.
                    seed = make_key(self._seed, images.digests[row].hex(), recipes[column])
                    yield keys[column], partial(ask, url, column, int.from_bytes(seed[:4]) // 4)

        with progress(label, total) as advance:
            _side_by_side(requests(), partial(self._save, advance))
        for row in range(len(images)):
            stored = dict(self._cache.get(keys := keys_of(row)))
            if len(stored) < len(set(keys)):
                raise self._cache.error("it does not keep what is written to it")
            yield from ((row, column, json.loads(stored[key])) for column, key in enumerate(keys))

    def _save(self, advance: Callable[[int], None], entries: list[tuple[bytes, bytes]]) -> None:
        self._cache.put([*entries, (self._key, json.dumps(self._record | {"written": time.time()}).encode())])
        advance(len(entries))


def _alike(first: dict[str, float], second: dict[str, float]) -> bool:
    likely = {token for top in (first, second) for token in sorted(top, key=top.__getitem__)[-2:]}
    return all(abs(first.get(token, math.inf) - second.get(token, -math.inf)) <= _SAME_LOG_PROB for token in likely)


def _side_by_side(
    requests: Iterator[tuple[bytes, Callable[[], Any]]], save: Callable[[list[tuple[bytes, bytes]]], object]
) -> None:
    """Keep a few requests in flight. After a failure no more are sent, and those in flight are still saved."""
    flying: dict[Future[Any], bytes] = {}

    def land(done: set[Future[Any]]) -> None:
        keys = {future: flying.pop(future) for future in done}
        save([(key, json.dumps(future.result()).encode()) for future, key in keys.items() if not future.exception()])

    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        try:
            while True:
                for key, request in islice(requests, _REQUESTS_AT_ONCE - len(flying)):
                    flying[pool.submit(request)] = key
                if not flying:
                    return
                land(done := wait(flying, return_when=FIRST_COMPLETED).done)
                for future in done:
                    future.result()
        finally:
            land(wait(flying).done)


def data_url(images: ImageSet, position: int) -> str:
    """The pixels alone, so that neither a file's name nor its EXIF data is sent."""
    image = images.refs[position].open(images.digests[position])
    image.info = {}
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Resampling.LANCZOS)
    kind, file = "png" if image.width * image.height <= _MOST_LOSSLESS_PIXELS else "jpeg", io.BytesIO()
    image.save(file, kind, **({"compress_level": 1} if kind == "png" else {"quality": 95, "subsampling": 0}))
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
