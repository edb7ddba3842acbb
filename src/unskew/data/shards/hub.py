"""Shards on the Hugging Face hub. Labels are read in place, and a shard is fetched once its images are needed."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from unskew.errors import UnskewError, first_line

PREFIX = "hf://"
_CONVERTED = "~parquet"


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

        with _explained(str(self)):
            return Path(hf_hub_download(self.repository, self.name, repo_type="dataset", revision=self.commit))

    def peek(self) -> IO[bytes]:
        from huggingface_hub import HfFileSystem, try_to_load_from_cache

        fetched = try_to_load_from_cache(self.repository, self.name, revision=self.commit, repo_type="dataset")
        if isinstance(fetched, str):
            return Path(fetched).open("rb")
        with _explained(str(self)):
            # Reading ahead would fetch the images that lie between the labels.
            opened: Any = HfFileSystem().open(str(self), "rb", cache_type="none", size=self.size)
        return opened  # type: ignore[no-any-return]

    def __str__(self) -> str:
        return f"{PREFIX}datasets/{self.repository}@{self.commit}/{self.name}"


def list_files(address: str, suffixes: tuple[str, ...]) -> tuple[str, list[HubFile]]:
    """The address with its commit, and the shards at it. It may end in a folder, a file or a pattern."""
    from huggingface_hub import HfApi

    kind, owner, name, inside = [*address.removeprefix(PREFIX).strip("/").split("/", 3), "", "", ""][:4]
    if kind != "datasets" or not name:
        raise UnskewError(f"{address} is not a data set's address. Write it as {PREFIX}datasets/OWNER/NAME.")
    repository, _, revision = f"{owner}/{name}".partition("@")
    revision = "refs/convert/parquet" if revision == _CONVERTED else unquote(revision)
    with _explained(address):
        api = HfApi()
        commit = str(api.dataset_info(repository, revision=revision or None).sha)
        entries = list(api.list_repo_tree(repository, recursive=True, revision=commit, repo_type="dataset"))

    def wanted(path: str) -> bool:
        within = fnmatch(path, inside) if glob.has_magic(inside) else f"{path}/".startswith(f"{inside}/".lstrip("/"))
        return within and path.lower().endswith(suffixes)

    files = [
        HubFile(repository, commit, entry.path, entry.size)
        for entry in sorted(entries, key=lambda entry: entry.path)
        if hasattr(entry, "size") and wanted(entry.path)
    ]
    if not files:
        raise UnskewError(
            f"{address} holds no Parquet or tar file. Check the path, or try the hub's own conversion at "
            f"{PREFIX}datasets/{repository}@{_CONVERTED}."
        )
    return f"{PREFIX}datasets/{repository}@{commit}/{inside}".rstrip("/"), files


@contextmanager
def _explained(address: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client's transport errors share no base class with its own
        raise UnskewError(
            f"{address} is not available from the Hugging Face hub ({first_line(error)}). Check the name and the "
            "connection, or run `hf auth login` for a gated data set."
        ) from error
