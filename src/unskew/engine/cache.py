"""A store of computed arrays, keyed by everything that went into them."""

import hashlib
import json
import math
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from unskew.errors import UnskewError

_DEFAULT_CAP_GB = 20
_KEYS_PER_QUERY = 500
# Room for the index of a million entries, whose pages are wanted at random.
_MOST_KILOBYTES_IN_MEMORY = 250_000
_LOCK_WAIT_SECONDS = 120


def cache_folder() -> Path:
    return Path(os.environ.get("UNSKEW_CACHE") or platformdirs.user_cache_path("unskew")).expanduser()


def _cap_in_bytes() -> float:
    setting = os.environ.get("UNSKEW_CACHE_GB") or _DEFAULT_CAP_GB
    try:
        return float(setting) * 1e9
    except ValueError as error:
        raise UnskewError(f"UNSKEW_CACHE_GB is {setting!r}, and must be a number of gigabytes.") from error


def make_key(*parts: object) -> bytes:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()


class Cache:
    def __init__(self, *, persistent: bool = True) -> None:
        self._path = cache_folder() / "arrays.sqlite"
        with self._explained():
            if persistent:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # An empty name gives a temporary database that goes when it is closed.
            self._db = sqlite3.connect(
                self._path if persistent else "", timeout=_LOCK_WAIT_SECONDS, check_same_thread=False
            )
            self._db.execute("PRAGMA page_size = 16384")  # several embeddings to a page, and so to a read
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._db.execute(f"PRAGMA cache_size = -{_MOST_KILOBYTES_IN_MEMORY}")
            self._db.execute("CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, checksum INT, value BLOB)")
            self._trim()

    def usage(self) -> tuple[int, int]:
        """The number of entries, and the bytes that they take."""
        with self._explained():
            (entries,) = self._db.execute("SELECT count(*) FROM entries").fetchone()
        return entries, self._bytes()

    def clear(self) -> None:
        with self._explained():
            with self._db:
                self._db.execute("DELETE FROM entries")
            self._db.execute("VACUUM")

    def _bytes(self) -> int:
        pragmas = ("page_count", "freelist_count", "page_size")
        pages, free, size = (self._db.execute(f"PRAGMA {name}").fetchone()[0] for name in pragmas)
        return int((pages - free) * size)

    def _trim(self) -> None:
        """Oldest first, and only on opening, so that a run larger than the cap can finish."""
        while (excess := 1 - _cap_in_bytes() / self._bytes()) > 0 and (entries := self.usage()[0]):
            with self._db:
                oldest = "SELECT rowid FROM entries ORDER BY rowid LIMIT ?"
                self._db.execute(f"DELETE FROM entries WHERE rowid IN ({oldest})", (math.ceil(excess * entries),))

    def get(self, keys: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """The entries that are there and whole. A damaged one counts as missing, and is computed again."""
        # By way of their row numbers, so that the file is read in the order that it was written.
        query = "SELECT key, checksum, value FROM entries WHERE rowid IN (SELECT rowid FROM entries WHERE key IN ({}))"
        for key, checksum, value in self._select(query, keys):
            if isinstance(value, bytes) and checksum == _checksum(key, value):
                yield key, value

    def present(self, keys: Sequence[bytes]) -> Iterator[bytes]:
        """Whole or not."""
        return (key for (key,) in self._select("SELECT key FROM entries WHERE key IN ({})", keys))

    def drop(self, keys: Iterable[bytes]) -> None:
        if there := [(key,) for key in self.present(list(keys))]:
            with self._explained(), self._db:
                self._db.executemany("DELETE FROM entries WHERE key = ?", there)

    def get_one(self, key: bytes) -> bytes | None:
        return dict(self.get([key])).get(key)

    def put(self, entries: Iterable[tuple[bytes, bytes]]) -> None:
        rows = [(key, _checksum(key, value), value) for key, value in entries]
        with self._explained(), self._db:
            self._db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)

    def close(self) -> None:
        self._db.close()

    def _select(self, query: str, keys: Sequence[bytes]) -> Iterator[Any]:
        for start in range(0, len(keys), _KEYS_PER_QUERY):
            some = keys[start : start + _KEYS_PER_QUERY]
            with self._explained():
                rows = self._db.execute(query.format(",".join("?" * len(some))), some).fetchall()
            yield from rows

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self.error(str(error)) from error

    def error(self, reason: str) -> UnskewError:
        return UnskewError(
            f"The cache {self._path} cannot be used ({reason}). Free some space, delete that file, or set "
            "UNSKEW_CACHE to another folder."
        )


def _checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))
