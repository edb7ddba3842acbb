"""A store of computed arrays, keyed by everything that went into them."""

import hashlib
import json
import logging
import math
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from unskew.cache_files import cache_folder
from unskew.errors import UnskewError

_DEFAULT_CAP_GB = 20
_KEYS_PER_QUERY = 500
# Room for the index of a million entries, whose pages are wanted at random.
_MOST_KILOBYTES_IN_MEMORY = 250_000
_LOCK_WAIT_SECONDS = 120

_log = logging.getLogger("unskew")

Outcome = TypeVar("Outcome")


def cap_in_bytes() -> float:
    setting = os.environ.get("UNSKEW_CACHE_GB") or _DEFAULT_CAP_GB
    try:
        return float(setting) * 1e9
    except ValueError as error:
        raise UnskewError(f"UNSKEW_CACHE_GB is {setting!r}, and must be a number of gigabytes.") from error


def make_key(*parts: object) -> bytes:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()


class Cache:
    """Bytes by key, in one SQLite file. A damaged file is emptied, since all of it can be computed again."""

    def __init__(self, *, persistent: bool = True) -> None:
        self._path, self._persistent = cache_folder() / "arrays.sqlite", persistent
        self._recovering(self._open)

    def _open(self) -> None:
        if self._persistent:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # An empty name gives a temporary database that goes when it is closed.
        self._db = sqlite3.connect(
            self._path if self._persistent else "", timeout=_LOCK_WAIT_SECONDS, check_same_thread=False
        )
        self._db.execute("PRAGMA page_size = 16384")  # several embeddings to a page, and so to a read
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._db.execute(f"PRAGMA cache_size = -{_MOST_KILOBYTES_IN_MEMORY}")
        self._db.execute("CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, checksum INT, value BLOB)")
        self._db.execute("SELECT key, checksum, value FROM entries LIMIT 0")  # fails if the columns are damaged
        self._trim()

    def usage(self) -> tuple[int, int]:
        """The number of entries, and the bytes that they take."""
        return self._recovering(lambda: (self._count(), self._bytes()))

    def clear(self) -> None:
        self._write("DELETE FROM entries", [()])
        self._recovering(lambda: self._db.execute("VACUUM"))

    def _count(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM entries").fetchone()[0])

    def _bytes(self) -> int:
        pragmas = ("page_count", "freelist_count", "page_size")
        pages, free, size = (self._db.execute(f"PRAGMA {name}").fetchone()[0] for name in pragmas)
        return int((pages - free) * size)

    def _trim(self) -> None:
        """Drop the oldest entries past the cap. Only opening does so, so that a run larger than the cap can finish."""
        while (excess := 1 - cap_in_bytes() / self._bytes()) > 0 and (entries := self._count()):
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
        """The keys that have an entry, whether or not it is damaged."""
        return (key for (key,) in self._select("SELECT key FROM entries WHERE key IN ({})", keys))

    def drop(self, keys: Iterable[bytes]) -> None:
        if there := [(key,) for key in self.present(list(keys))]:
            self._write("DELETE FROM entries WHERE key = ?", there)

    def get_one(self, key: bytes) -> bytes | None:
        return dict(self.get([key])).get(key)

    def put(self, entries: Iterable[tuple[bytes, bytes]]) -> None:
        rows = [(key, _checksum(key, value), value) for key, value in entries]
        self._write("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)

    def close(self) -> None:
        self._db.close()

    def _select(self, query: str, keys: Sequence[bytes]) -> Iterator[Any]:
        def rows(some: Sequence[bytes]) -> list[Any]:
            return self._db.execute(query.format(",".join("?" * len(some))), some).fetchall()

        for start in range(0, len(keys), _KEYS_PER_QUERY):
            yield from self._recovering(partial(rows, keys[start : start + _KEYS_PER_QUERY]))

    def _write(self, statement: str, rows: Sequence[tuple[object, ...]]) -> None:
        def in_one_transaction() -> None:
            with self._db:
                self._db.executemany(statement, rows)

        self._recovering(in_one_transaction)

    def _recovering(self, step: Callable[[], Outcome]) -> Outcome:
        """Call `step`. If it finds the file damaged, empty the file and call it again."""
        try:
            try:
                return step()
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                if not (self._persistent and _is_damage(error)):
                    raise
            _log.warning("The cache %s was damaged, and has been emptied.", self._path)
            self._db.close()
            # In place, so that another run that has it open sees the same empty file.
            os.truncate(self._path, 0)
            self._open()
            return step()
        except (sqlite3.Error, OSError) as error:
            raise self.error(str(error)) from error

    def error(self, reason: str) -> UnskewError:
        return UnskewError(
            f"The cache {self._path} cannot be used ({reason}). Free some space, delete that file, or set "
            "UNSKEW_CACHE to another folder."
        )


def _is_damage(error: Exception) -> bool:
    """Whether the file's content is at fault, and not a full disk, a lock or a permission."""
    return (
        getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
        or str(error).startswith(("no such table", "no such column", "unsupported file format"))
        or isinstance(error, UnicodeDecodeError)  # SQLite's message quotes the damaged text
    )


def _checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))
