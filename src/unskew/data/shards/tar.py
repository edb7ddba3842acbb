"""WebDataset shards: a tar archive in which a sample's files share a name up to the first dot."""

import json
import tarfile
import threading
import zlib
from collections import defaultdict
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

import pandas as pd

from unskew.data.images import MAX_FILE_BYTES, Packed, is_hidden, is_image
from unskew.data.shards.base import ShardFile, reading
from unskew.errors import UnskewError

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")

_TEXT_ENDINGS = ("cls", "cls2", "txt", "text", "id", "index", "inx")
_OPEN_AT_ONCE = 4
_ERRORS = tarfile.TarError, zlib.error


class TarShard:
    has_images = True
    code_names: ClassVar[dict[str, list[str]]] = {}

    def __init__(self, file: ShardFile) -> None:
        self.file, self.name = file, file.name
        self.image_columns: list[str] = []
        self._sizes: dict[int, int] = {}
        """Of each image, by where it starts."""

    @property
    def path(self) -> Path:
        return self.file.path

    def rows(self) -> pd.DataFrame:
        labels: dict[str, dict[str, Any]] = defaultdict(dict)
        images: dict[str, dict[str, Any]] = defaultdict(dict)
        with reading(self.file, *_ERRORS), tarfile.open(self.path) as archive:
            for member in archive:
                path = PurePosixPath(member.name)
                if not member.isfile() or any(map(is_hidden, path.parts)):
                    continue
                if member.size > MAX_FILE_BYTES:
                    raise UnskewError(f"{self.file}: {path} is past the limit of {MAX_FILE_BYTES // 10**6} MB.")
                stem, _, ending = path.name.partition(".")
                key, (field, _, kind) = str(path.parent / stem), ending.lower().rpartition(".")
                if is_image(path):
                    self._add_image(images[key], field or "image", member)
                elif kind == "json" or kind in _TEXT_ENDINGS:
                    labels[key] |= self._labels(archive, member, field, kind)
            # tarfile takes a cut or a damaged header for the archive's end, and would lose the rest in silence.
            if _at(archive, archive.offset, tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("it stops before its end")
        if bare := next((key for key in labels if key not in images), None):
            raise UnskewError(f"{self.file}: the sample {bare} has no image. Add one, or remove its other files.")
        return pd.DataFrame([labels[key] | found for key, found in images.items()], dtype=object)

    def read(self, column: str, row: int) -> bytes:
        with reading(self.file, *_ERRORS):
            archive, turn = _opened(self)
            with turn:
                return _at(archive, row, self._sizes[row])

    def _add_image(self, sample: dict[str, Any], column: str, member: tarfile.TarInfo) -> None:
        if column in sample:
            raise UnskewError(f"{self.file}: {member.name} is a second image of one sample. Give each its own name.")
        sample[column] = Packed(self, column, member.offset_data, member.name)
        self._sizes[member.offset_data] = member.size
        self.image_columns += [column] * (column not in self.image_columns)

    def _labels(self, archive: tarfile.TarFile, member: tarfile.TarInfo, field: str, kind: str) -> dict[str, Any]:
        content = _at(archive, member.offset_data, member.size)
        try:
            value = json.loads(content) if kind == "json" else content.decode("utf-8-sig")
        except ValueError as error:
            raise UnskewError(f"{self.file}: {member.name} cannot be read ({error}). Write it again.") from error
        fields = value if isinstance(value, dict) else {field or {"txt": "caption"}.get(kind, kind): value}
        return {name: each for name, each in fields.items() if not isinstance(each, dict | list)}


def _at(archive: tarfile.TarFile, offset: int, size: int) -> bytes:
    stream: Any = archive.fileobj
    stream.seek(offset)
    return bytes(stream.read(size))


@lru_cache(_OPEN_AT_ONCE)
def _opened(shard: TarShard) -> tuple[tarfile.TarFile, threading.Lock]:
    """Kept open, since a compressed archive can only be read on from where it is or from its start."""
    return tarfile.open(shard.path), threading.Lock()
