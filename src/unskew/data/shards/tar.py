"""WebDataset shards: a tar archive in which a sample's files share a name up to the first dot."""

import json
import tarfile
import threading
import zlib
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

import pandas as pd

from unskew.data.images import MAX_FILE_BYTES, Packed, is_hidden, is_image
from unskew.data.shards.base import ShardFile, explaining_damage
from unskew.errors import UnskewError
from unskew.text import canonical, legible

_TEXT_ENDINGS = ("cls", "cls2", "txt", "text", "id", "index", "inx")
_OPEN_AT_ONCE = 4
_ERRORS = tarfile.TarError, zlib.error


class TarShard:
    code_names: ClassVar[dict[str, list[str]]] = {}

    def __init__(self, file: ShardFile) -> None:
        self.file, self.name = file, file.name
        self.image_columns: list[str] = []
        self.passed_over: dict[str, list[str]] = defaultdict(list)
        self._sizes: dict[int, int] = {}
        """Of each image, by where it starts."""

    @property
    def path(self) -> Path:
        return self.file.path

    def rows(self) -> pd.DataFrame:
        labels: dict[str, dict[str, Any]] = defaultdict(dict)
        images: dict[str, dict[str, Any]] = defaultdict(dict)
        with explaining_damage(self.file, *_ERRORS), tarfile.open(self.path) as archive:
            for name, member in self._files(archive):
                path = PurePosixPath(name)
                stem, _, ending = path.name.partition(".")
                key, (field, _, kind) = str(path.parent / stem), ending.lower().rpartition(".")
                if is_image(path):
                    self._add_image(images[key], field or "image", name, member)
                elif kind == "json" or kind in _TEXT_ENDINGS:
                    self._add_labels(labels[key], self._labels(archive, member, field, kind), name, kind)
                else:
                    self.passed_over["they are neither images nor labels"].append(name)
            # tarfile takes a cut or a damaged header for the archive's end, and would lose the rest in silence.
            if _at(archive, archive.offset, tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("it stops before its end")
        if images and (bare := next((key for key in labels if key not in images), None)):
            raise UnskewError(f"{self.file}: the sample {bare} has no image. Add one, or remove its other files.")
        return pd.DataFrame([labels[key] | found for key, found in images.items()], dtype=object)

    def read(self, column: str, row: int) -> bytes:
        with explaining_damage(self.file, *_ERRORS):
            archive, turn = _opened(self)
            with turn:
                return _at(archive, row, self._sizes[row])

    def _files(self, archive: tarfile.TarFile) -> Iterator[tuple[str, tarfile.TarInfo]]:
        """Each visible file's name, and the member that holds its content. For a hard link that is an earlier one."""
        regular: dict[str, tarfile.TarInfo] = {}
        for member in archive:
            if member.isfile():
                regular[member.name] = member
            if member.isdir():
                continue
            name = legible(member.name)
            if any(map(is_hidden, PurePosixPath(name).parts)):
                self.passed_over["the name marks a hidden or system file"].append(name)
            elif (content := regular.get(member.linkname if member.islnk() else member.name)) is None:
                self.passed_over["they are links, with no content of their own"].append(name)
            elif content.size > MAX_FILE_BYTES:
                raise UnskewError(f"{self.file}: {name} is past the limit of {MAX_FILE_BYTES // 10**6} MB.")
            else:
                yield name, content

    def _add_labels(self, sample: dict[str, Any], fields: dict[str, Any], name: str, kind: str) -> None:
        for column, value in fields.items():
            old, new = ("" if each is None else canonical(str(each)) for each in (sample.get(column), value))
            # By WebDataset's custom the .txt is the caption, and the JSON may keep an earlier wording of it.
            if not old or (column == "caption" and kind != "json" and new):
                sample[column] = value
            elif new not in ("", old) and column != "caption":
                raise UnskewError(
                    f"{self.file}: {name} gives {column!r} as {value!r}, and another file of the same sample as "
                    f"{sample[column]!r}. Correct one."
                )

    def _add_image(self, sample: dict[str, Any], column: str, name: str, member: tarfile.TarInfo) -> None:
        if column in sample:
            raise UnskewError(f"{self.file}: {name} is a second image of one sample. Give each its own name.")
        sample[column] = Packed(self, column, member.offset_data, name)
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
