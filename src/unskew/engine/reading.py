"""Checking that images exist, and hashing their content."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from pathlib import Path

from unskew.data.images import ImageRef, ImageSet, Stamp, reading_order
from unskew.data.paths import on_disk
from unskew.engine.cache import Cache, make_key
from unskew.engine.progress import progress
from unskew.engine.worker import in_batches

_CHUNK, _HASHED_PER_TASK = 4096, 64
_DIGEST_BYTES = 32
# A file that changes twice within its file system's tick keeps its times.
_SETTLED_NANOSECONDS = 3 * 10**9


def read_images(refs: list[ImageRef]) -> ImageSet:
    """Check that the images exist, and hash them. In a large set, unchanged files keep their hashes, as in git."""
    chunks = list(in_batches(refs, _CHUNK))
    # All are looked for first, so that a missing one is named at once and not after an hour's work on the others.
    keys, lengths = [], set[int | None]()
    for chunk in chunks:
        stamps = _stamps(chunk, refs)
        keys.append(_key(stamps))
        lengths |= {stamp.size if stamp and ref.file else None for ref, stamp in zip(chunk, stamps, strict=True)}
    # On Windows no time is sure to change with a file's content.
    remembers = len(refs) >= _CHUNK and os.name == "posix"
    digests: list[bytes] = []
    with closing(Cache()) if remembers else nullcontext() as cache, progress("Reading images", len(refs)) as advance:
        for chunk, key in zip(chunks, keys, strict=True):
            if (joined := cache.get_one(key) if cache and key else None) is None:
                joined = _hashed(chunk)
                if cache and key:
                    cache.put([(key, joined)])
            digests += [joined[start : start + _DIGEST_BYTES] for start in range(0, len(joined), _DIGEST_BYTES)]
            advance(len(chunk))
    return ImageSet(refs, digests, frozenset(lengths))


def _stamps(chunk: list[ImageRef], everything: list[ImageRef]) -> list[Stamp | None]:
    try:
        return [ref.stamp() for ref in chunk]
    except (OSError, ValueError):
        missing = [ref for ref in everything if ref.file and not _exists(ref.file)]
        if not missing:
            raise
        others = f", nor do {len(missing) - 1:,} more" if len(missing) > 1 else ""
        raise missing[0].error(f"does not exist{others}. Correct the path or remove the row") from None


def _exists(file: str | Path) -> bool:
    return os.path.isfile(file) or os.path.isfile(on_disk(file))  # noqa: PTH113


def _key(stamps: list[Stamp | None]) -> bytes | None:
    settled = time.time_ns() - _SETTLED_NANOSECONDS
    return make_key("digests", stamps) if all(stamp and stamp.changed < settled for stamp in stamps) else None


def _hashed(refs: list[ImageRef]) -> bytes:
    digests = {at: refs[at].digest() for at in reading_order(refs, range(len(refs))) if not refs[at].file}
    files = [position for position in range(len(refs)) if position not in digests]
    with ThreadPoolExecutor() as pool:
        for some in pool.map(lambda some: {at: refs[at].digest() for at in some}, in_batches(files, _HASHED_PER_TASK)):
            digests |= some
    return b"".join(digests[position] for position in range(len(refs)))
