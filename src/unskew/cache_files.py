"""Where the cache lies, and the hashes of large files that it remembers."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

_WORTH_REMEMBERING_BYTES = 20_000_000
# A file that has only just changed could change again within the same tick of the disk's clock.
_SETTLED_SECONDS = 5


def cache_folder() -> Path:
    return Path(os.environ.get("UNSKEW_CACHE") or platformdirs.user_cache_path("unskew")).expanduser()


def weights_digest(path: Path) -> bytes:
    """The file's SHA-256. Hashing weights would be a third of a cached run, so an unchanged file is hashed once.

    Any write moves a file's change time, which no program can set back. Windows keeps no such time.
    """
    status = path.stat()
    settled = os.name == "posix" and time.time() - status.st_ctime > _SETTLED_SECONDS
    remembers = settled and status.st_size >= _WORTH_REMEMBERING_BYTES
    state = path.resolve(), status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    record = cache_folder() / "digests" / hashlib.sha256(ascii(state).encode()).hexdigest()
    with suppress(OSError):
        if remembers and len(digest := record.read_bytes()) == hashlib.sha256().digest_size:
            return digest
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    if remembers:
        with suppress(OSError):  # the cache itself reports a folder that cannot be written to
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_bytes(digest)
    return digest
