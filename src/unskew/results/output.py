"""Writing output whole or not at all, and never over a user's other files."""

import hashlib
import json
import logging
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from unskew.data.paths import path_column as path_column
from unskew.data.paths import user_path
from unskew.errors import UnskewError
from unskew.results.delimited import csv_bytes as csv_bytes
from unskew.results.replacing import file_digest, is_replaceable, record_of, require_not_inputs

RESULT, SAMPLES, REPORT = "result.json", "samples.csv", "report.html"
MODEL, WEIGHTS = "model.json", "weights.safetensors"
FILES = RESULT, SAMPLES, REPORT, MODEL, WEIGHTS
TABLES, FIGURES = "tables", "figures"
EXAMPLES = f"{FIGURES}/examples.json"

_log = logging.getLogger("unskew")

_MODEL_FILES = MODEL, WEIGHTS
_DIGESTS, _BLANK_DIGEST = "sha256", "0" * 64
_ONE_MOMENT_SECONDS = 0.1
_STREAM_FOLDERS = Path("/dev"), Path("/dev/fd")
_STAGING_PREFIX = ".unskew-"
_EXPORTED = re.compile(rf"({TABLES}|{FIGURES})/[a-z0-9-]+\.(csv|tex|svg|json)")


def check_folder(folder: Path, verb: str, inputs: Iterable[object] = ()) -> None:
    """Refuse a folder before any work is done, if saving there would fail or destroy something."""
    folder = user_path(folder)
    if folder.exists() and not folder.is_dir():
        raise UnskewError(f"{folder} is a file. Give a folder for the output.")
    for inner in (folder / TABLES, folder / FIGURES):
        if inner.is_symlink() or inner.is_file():
            raise UnskewError(f"{inner} is a file or a link, where a result keeps a folder. Choose another folder.")
    earlier = _earlier_result(folder)
    present = [folder / name for name in (*FILES, *_exported(earlier)) if (folder / name).exists()]
    if present and earlier is None:
        raise UnskewError(f"{present[0]} was not written by unskew, or has been edited. Choose another output folder.")
    if earlier is not None:
        if earlier["verb"] == "fix" and verb != "fix":
            raise UnskewError(f"{folder} holds a fixed model, which this would overwrite. Choose another folder.")
        if earlier["verb"] != "fix" and verb == "fix" and (theirs := [f for f in present if f.name in _MODEL_FILES]):
            raise UnskewError(f"{theirs[0]} was not written by unskew. Choose another output folder.")
        replaced = [file for file in present if verb == "fix" or file.name not in _MODEL_FILES]
        require_not_inputs(replaced, inputs)
        if edited := _edited(folder, replaced, earlier):
            raise UnskewError(
                f"{edited[0]} has changed since unskew wrote it, and is not replaced. Choose another output folder, "
                "or move the earlier result away."
            )
    _require_writable(folder)


def write_folder(folder: Path, verb: str, files: Mapping[str, bytes], inputs: Iterable[object] = ()) -> None:
    """Write a result's files, with the hash of each added to result.json."""
    check_folder(folder, verb, inputs)
    ours = _exported(earlier := _earlier_result(folder))
    for name in files:
        # The names of tables and figures are known only now.
        if name not in (*FILES, *ours) and (file := folder / name).exists():
            raise UnskewError(f"{file} was not written by unskew. Move it, or choose another output folder.")
    if earlier is not None and _DIGESTS not in earlier:
        _keep_copies([folder / name for name in files if (folder / name).exists()])
    _write_together(folder, {**files, RESULT: _sealed(files)}, remove=[name for name in ours if name not in files])


def check_file(path: Path, is_ours: Callable[[bytes], bool], *, overwrite: bool) -> None:
    """Refuse a file before any work is done, if writing there would fail or destroy something.

    A file with no record, as release 0.2.1 wrote them, passes for now if `is_ours` accepts its start. `save_file`
    then replaces it only with the same bytes.
    """
    _require_no_folder(path)
    if not overwrite and not is_replaceable(path):
        with path.open("rb") as file:
            if record_of(path).exists() or not is_ours(file.read(4096)):
                raise _occupied(path)
    if not _is_stream(path):
        _require_writable(path.resolve().parent)


def save_file(
    path: str | PathLike[str], content: bytes, inputs: Iterable[object], *, overwrite: bool, record: bool = False
) -> None:
    """Write a file, unless that would replace an input or, without `overwrite`, lose what the file holds."""
    path = user_path(path)
    _require_no_folder(path)
    require_not_inputs([path], inputs)
    if not (overwrite or is_replaceable(path) or file_digest(path) == _digest(content)):
        raise _occupied(path)
    write_file(path, content, record=record)


def write_file(path: Path, content: bytes, *, record: bool = False) -> None:
    """Write a file whole. With `record` its hash is kept beside it, so a later run can tell that it is untouched."""
    if _is_stream(path):
        with _explained(path):
            path.write_bytes(content)
    else:
        records = {record_of(path).name: f"{_digest(content)}\n".encode()} if record else {}
        _write_together(path.resolve().parent, {path.resolve().name: content, **records})


def _is_stream(path: Path) -> bool:
    """Whether it is a device or a pipe, such as /dev/stdout, which is written to and must not be replaced."""
    return path.exists() and (not path.is_file() or path.absolute().parent in _STREAM_FOLDERS)


def _require_writable(folder: Path) -> None:
    with _explained(folder):
        tempfile.TemporaryFile(dir=next(path for path in (folder, *folder.absolute().parents) if path.exists())).close()


def _require_no_folder(path: Path) -> None:
    if path.is_dir():
        raise UnskewError(f"{path} is a folder. Give a file name for the output.")


def _occupied(path: Path) -> UnskewError:
    edited = ", and has changed since unskew wrote it" if record_of(path).exists() else ""
    return UnskewError(f"{path} already exists{edited}. Choose another name, or add --overwrite.")


def _earlier_result(folder: Path) -> dict[str, Any] | None:
    try:
        earlier: dict[str, Any] = json.loads((folder / RESULT).read_bytes())
        return earlier if earlier["verb"] and "unskew" in earlier["provenance"]["versions"] else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _exported(earlier: Mapping[str, Any] | None) -> list[str]:
    """The tables and figures that an earlier result wrote. No other name in its record is followed."""
    digests = earlier and earlier.get(_DIGESTS)
    return list(filter(_EXPORTED.fullmatch, digests)) if isinstance(digests, dict) else []


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _sealed(files: Mapping[str, bytes]) -> bytes:
    """result.json with a last key for each file's hash. Its own is taken while zeros stand in that hash's place."""
    digests = {name: _digest(content) for name, content in files.items() if name != RESULT} | {RESULT: _BLANK_DIGEST}
    blank = json.dumps(json.loads(files[RESULT]) | {_DIGESTS: digests}, indent=1, ensure_ascii=False).encode()
    before, _, after = blank.rpartition(_BLANK_DIGEST.encode())
    return before + _digest(blank).encode() + after


def _edited(folder: Path, files: list[Path], earlier: Mapping[str, Any]) -> list[Path]:
    """Those of a result's files that are no longer as they were written."""
    if not isinstance(digests := earlier.get(_DIGESTS), dict):
        # Releases up to 0.2.1 kept no hashes, but wrote all the files in one moment.
        first = min(file.stat().st_mtime for file in files)
        return [file for file in files if file.stat().st_mtime > first + _ONE_MOMENT_SECONDS]

    def now(file: Path) -> str:
        if file.name != RESULT:
            return file_digest(file)
        return _digest(file.read_bytes().replace(str(digests.get(RESULT)).encode(), _BLANK_DIGEST.encode()))

    recorded = {folder / name: digest for name, digest in digests.items()}
    return [file for file in files if not file.is_file() or now(file) != recorded.get(file)]


def _keep_copies(files: list[Path]) -> None:
    """Dates cannot prove that a file is untouched, so a result without hashes is copied before it is replaced."""
    folder = files[0].parent
    with _explained(folder):
        kept = Path(tempfile.mkdtemp(prefix="earlier-", dir=folder))
        shutil.copymode(folder, kept)
        for file in files:
            shutil.copy2(file, kept)
    _log.warning("The result in %s came from an earlier release. A copy of it is kept in %s.", folder, kept)


def _write_together(folder: Path, files: Mapping[str, bytes], remove: Iterable[str] = ()) -> None:
    """A full disk stops this before any earlier file is touched."""
    with _explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=folder) as staging:
            for index, (name, content) in enumerate(files.items()):
                Path(staging, str(index)).write_bytes(content)
                (folder / name).parent.mkdir(exist_ok=True)
            for name in remove:
                (folder / name).unlink(missing_ok=True)
            for index, name in enumerate(files):
                Path(staging, str(index)).replace(folder / name)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnskewError(f"{path} cannot be written to ({error.strerror}). Choose another place.") from error
