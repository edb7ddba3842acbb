"""Putting an export's files in place, whole or not at all, and never over a user's other files."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from unskew.errors import UnskewError
from unskew.results.output import MODEL, RESULT
from unskew.results.replacing import file_digest, require_not_inputs

_RECORD = ".unskew-export.json"


@contextmanager
def export_folder(folder: Path, inputs: Iterable[object], *, overwrite: bool) -> Iterator[Path]:
    """Yield an empty folder. If the block succeeds, its files take the place of any earlier export in `folder`."""
    if folder.exists() and not folder.is_dir():
        raise UnskewError(f"{folder} is a file. Give a folder for the output.")
    if (folder / RESULT).exists() or (folder / MODEL).exists():
        raise UnskewError(f"{folder} holds a result of unskew. Export into a folder of its own.")
    earlier, existed = _untouched(folder), folder.exists()
    others = [file for file in folder.glob("*") if file not in earlier and not file.name.startswith(".")]
    require_not_inputs([*others, *earlier], inputs)
    if others and not overwrite:
        raise UnskewError(
            f"{others[0]} was not exported by unskew, or has been edited. Choose an empty folder, or add --overwrite."
        )
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".unskew-", dir=folder) as staging:
            yield Path(staging)
            files = [file for file in Path(staging).iterdir() if file.is_file()]
            (folder / _RECORD).write_text(json.dumps({file.name: file_digest(file) for file in files}, indent=1))
            for file in earlier:
                file.unlink()
            for file in files:
                shutil.copymode(folder / _RECORD, file)  # safetensors' files would be for their owner alone
                file.replace(folder / file.name)
    finally:
        if not existed and not any(folder.iterdir()):
            folder.rmdir()


def _untouched(folder: Path) -> list[Path]:
    """The files of an earlier export that are still as they were written."""
    try:
        digests = dict(json.loads((folder / _RECORD).read_bytes()))
    except (OSError, ValueError, TypeError):
        return []
    return [file for file in folder.iterdir() if file.name in digests and file_digest(file) == digests[file.name]]
