"""Shards on the Hugging Face hub. Labels are read in place, and a shard is fetched once its images are needed.

What a commit holds never changes, so its list of files and every part that is read are kept among the hub client's
cached assets. A second run asks the hub only for the commit, and a run on a pinned commit asks nothing.
"""

import glob
import hashlib
import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import IO, cast
from urllib.parse import unquote

from unskew.data.shards.base import SUFFIXES
from unskew.errors import UnskewError, first_line

PREFIX = "hf://"
_CONVERTED = "~parquet"
# The hub limits how many requests may be made. Past a few, each must save this much downloading.
_FEW_REQUESTS, _BYTES_WORTH_A_REQUEST = 32, 1_000_000


@dataclass(frozen=True)
class HubFile:
    repository: str
    commit: str
    name: str
    size: int
    root = Path()

    @cached_property
    def path(self) -> Path:
        from huggingface_hub import hf_hub_download

        with _explained(self.repository, str(self)):
            return Path(hf_hub_download(self.repository, self.name, repo_type="dataset", revision=self.commit))

    def peek(self, parts: int = 1) -> IO[bytes]:
        from huggingface_hub import try_to_load_from_cache

        fetched = try_to_load_from_cache(self.repository, self.name, revision=self.commit, repo_type="dataset")
        if isinstance(fetched, str) or parts > max(_FEW_REQUESTS, self.size / _BYTES_WORTH_A_REQUEST):
            return self.path.open("rb")
        return cast(IO[bytes], _InPlace(self))

    def part(self, start: int, end: int) -> bytes:
        from huggingface_hub import constants, hf_hub_url, utils

        def fetch() -> bytes:
            url = hf_hub_url(self.repository, self.name, repo_type="dataset", revision=self.commit)
            headers = utils.build_hf_headers() | {"Range": f"bytes={start}-{end - 1}"}
            # This waits out a rate limit, and retries a dropped connection.
            response = utils.http_backoff("GET", url, headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT)
            utils.hf_raise_for_status(response)
            # A mirror may ignore the range, and send the whole file.
            content = response.content[start:end] if len(response.content) == self.size else response.content
            if len(content) != end - start:
                raise OSError("the answer is not the part that was asked for")
            return content

        with _explained(self.repository, str(self)):
            return _kept(self.repository, self.commit, f"{self.name} {start} {end}", fetch)

    def __str__(self) -> str:
        return f"{PREFIX}datasets/{self.repository}@{self.commit}/{self.name}"


class _InPlace(io.RawIOBase):
    """Reads exactly what is asked for, since reading ahead would fetch the images that lie between the labels."""

    def __init__(self, file: HubFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        start, end = self._position, self._file.size if size < 0 else min(self._position + size, self._file.size)
        self._position = end
        return self._file.part(start, end) if end > start else b""


def list_files(address: str) -> tuple[str, list[HubFile]]:
    """The address with its commit, and the files at it. It may end in a folder, a file or a pattern."""
    from huggingface_hub import HfApi

    kind, owner, name, inside = [*address.removeprefix(PREFIX).strip("/").split("/", 3), "", "", ""][:4]
    if kind != "datasets" or not name:
        raise UnskewError(f"{address} is not a data set's address. Write it as {PREFIX}datasets/OWNER/NAME.")
    repository, _, revision = f"{owner}/{name}".partition("@")
    revision = "refs/convert/parquet" if revision == _CONVERTED else unquote(revision)
    with _explained(repository, address):
        # Without a connection, this gives the commit that the revision last stood for.
        commit = HfApi().resolve_revision(repository, revision=revision or None, repo_type="dataset").resolved
        sizes = json.loads(_kept(repository, commit, "files", lambda: _listing(repository, commit)))

    def wanted(path: str) -> bool:
        return fnmatch(path, inside) if glob.has_magic(inside) else f"{path}/".startswith(f"{inside}/".lstrip("/"))

    files = [HubFile(repository, commit, path, size) for path, size in sorted(sizes.items()) if wanted(path)]
    if not any(file.name.lower().endswith(SUFFIXES) for file in files):
        raise UnskewError(
            f"{address} holds no Parquet or tar file. Check the path, or try the hub's own conversion at "
            f"{PREFIX}datasets/{repository}@{_CONVERTED}."
        )
    return f"{PREFIX}datasets/{repository}@{commit}/{inside}".rstrip("/"), files


def _listing(repository: str, commit: str) -> bytes:
    """Each file's size by its path, as JSON. `hf download` leaves such a list in the cache."""
    from huggingface_hub import HfApi, get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        sizes = {
            file.path: file.size for file in get_cached_repo_tree(repository, revision=commit, repo_type="dataset")
        }
    except CachedRepoTreeNotFoundError:
        entries = HfApi().list_repo_tree(repository, recursive=True, revision=commit, repo_type="dataset")
        sizes = {entry.path: entry.size for entry in entries if hasattr(entry, "size")}
    return json.dumps(sizes).encode()


def _kept(repository: str, commit: str, name: str, fetch: Callable[[], bytes]) -> bytes:
    """What `fetch` gave before, or gives now. A half-written copy fails its checksum, and is replaced."""
    from huggingface_hub import cached_assets_path

    path = cached_assets_path("unskew", repository, commit) / hashlib.sha256(name.encode()).hexdigest()
    checksum, _, content = (path.read_bytes() if path.is_file() else b"").partition(b"\n")
    if checksum != _checksum(content):
        content = fetch()
        with suppress(OSError):  # a full disk only costs the next run its requests
            path.write_bytes(_checksum(content) + b"\n" + content)
    return content


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


@contextmanager
def _explained(repository: str, address: str) -> Iterator[None]:
    from huggingface_hub import is_offline_mode
    from huggingface_hub.errors import GatedRepoError

    try:
        yield
    except GatedRepoError as error:
        raise UnskewError(
            f"The data set {repository} is gated. Accept its terms on its page on the Hugging Face hub, then run "
            "`hf auth login`."
        ) from error
    except Exception as error:  # the client's transport errors share no base class with its own
        if is_offline_mode():
            raise UnskewError(
                f"{address} is not in the hub's cache on this machine, and HF_HUB_OFFLINE is set. Run this once "
                "with a connection."
            ) from error
        raise UnskewError(
            f"{address} is not available from the Hugging Face hub ({first_line(error)}). Check the name and the "
            "connection, or run `hf auth login` for a private data set."
        ) from error
