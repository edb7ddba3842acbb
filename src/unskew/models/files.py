"""Finding a model's files on the hub or on disk, and hashing them."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from unskew.cache_files import weights_digest
from unskew.errors import UnskewError, first_line
from unskew.text import require_data


@dataclass(frozen=True)
class Repository:
    """A model's folder: the user's own, or a snapshot of a hub repository that fills as files are asked for."""

    name: str
    folder: Path
    hub_id: str | None = None
    revision: str | None = None
    prefix: str = ""
    """Where `folder` lies within the hub repository."""

    def inside(self, subfolder: str) -> "Repository":
        if not subfolder:
            return self
        return replace(self, folder=self.folder / subfolder, prefix=f"{self.prefix}{subfolder}/")

    def first(self, *filenames: str) -> Path | None:
        for filename in filenames:
            if (self.folder / filename).is_file():
                return self.folder / filename
            if self.hub_id and (path := _download(self.hub_id, self.prefix + filename, self.revision)):
                return path
        return None

    def present(self, filenames: Sequence[str]) -> list[Path]:
        """Those of the files that exist. Each that is not on disk costs a request, so they are asked for together."""
        with ThreadPoolExecutor(len(filenames)) as pool:
            return [path for path in pool.map(self.first, filenames) if path]

    def weights(self, *filenames: str) -> list[Path]:
        """The first of these weight files that exists, with its shards if it is an index."""
        path = self.first(*filenames)
        if path is None:
            raise UnskewError(
                f"The weights of {self.name} cannot be found: there is no {' or '.join(filenames[:2])}. "
                "Check the folder, or the connection to the hub."
            )
        shards = sorted(set(read_json(path)["weight_map"].values())) if path.suffix == ".json" else []
        return [path, *(file for shard in shards for file in self.weights(shard))]


def open_repository(name: str, markers: Iterable[str]) -> Repository:
    """A folder, or the hub's `owner/model[@revision]`, which must hold one of the marker files."""
    markers = list(markers)
    if Path(name).is_dir():
        repository = Repository(str(Path(name).resolve()), Path(name).resolve())
        if repository.first(*markers) is None:
            raise UnskewError(f"The folder {name} is not a model: it has no {' or '.join(markers)}.")
        return repository
    if name.count("/") != 1 or name.startswith((".", "/", "~")):
        raise UnskewError(
            f"The model {name!r} is not a folder or a hub name such as 'owner/model'. Check its spelling."
        )
    hub_id, _, revision = name.partition("@")
    with ThreadPoolExecutor(len(markers)) as pool:
        for path in pool.map(lambda marker: _download(hub_id, marker, revision or None), markers):
            if path:
                return Repository(hub_id, path.parent, hub_id, path.parent.name)
    raise _unavailable(hub_id, "it has no configuration file that can be reached")


def _download(hub_id: str, filename: str, revision: str | None) -> Path | None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        return Path(hf_hub_download(hub_id, filename, revision=revision))
    except EntryNotFoundError:
        return None
    except Exception as error:  # the client's transport errors share no base class with its own
        raise _unavailable(hub_id, first_line(error)) from error


def _unavailable(hub_id: str, reason: str) -> UnskewError:
    return UnskewError(
        f"The model {hub_id!r} is not available from the Hugging Face hub ({reason}). Check the name and the "
        "connection, run `hf auth login` for a gated model, or give a local folder."
    )


def require_downloaded(path: Path) -> None:
    """Refuse what a failed download leaves under a file's name."""
    with path.open("rb") as file:
        require_data(path, file.read(1000))


def read_json(path: Path) -> Any:
    require_downloaded(path)
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UnskewError(f"{path} is not valid JSON ({first_line(error)}). Replace it.") from error


def fingerprint(files: Iterable[Path], settings: object = None) -> str:
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode())
    for path in files:
        require_downloaded(path)
        digest.update(weights_digest(path))
    return digest.hexdigest()


def live_fingerprint(module: Any) -> str:
    import torch

    digest = hashlib.sha256()
    for name, tensor in sorted(module.state_dict().items()):
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
