"""Finding the files below a folder, and naming whatever is passed over."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from unskew.data.account import Account
from unskew.data.images import is_hidden, is_image
from unskew.data.paths import valid_text
from unskew.errors import UnskewError

# Each is a unit, and a reason that completes "left out because".
_NO_IMAGE = "file", "the name has no image's extension"
_HIDDEN_FILE = "file", "the name marks a hidden or system file"
_HIDDEN_FOLDER = "folder", "the name marks a hidden, thumbnail or system folder"
_LOOP = "folder", "the link leads back to a folder above it"


@dataclass(frozen=True)
class Walk:
    """Everything below `folder`, in a fixed order. Each path starts with `folder`."""

    folder: Path
    images: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    """The visible files that have no image's extension."""
    passed_over: defaultdict[tuple[str, str], list[Path]] = field(default_factory=lambda: defaultdict(list))
    """Hidden and system entries, by unit and reason. Such a folder is named once, and is not entered."""

    def left_out(self) -> dict[tuple[str, str], list[Path]]:
        """Everything but the images, by unit and reason."""
        return ({_NO_IMAGE: self.others} if self.others else {}) | self.passed_over

    def record(self, account: Account) -> None:
        """Write everything but the images into an account, by its path within the folder."""
        for (unit, reason), paths in self.left_out().items():
            account.leave_out(unit, reason, (valid_text(path.relative_to(self.folder).as_posix()) for path in paths))


def contents(folder: Path) -> tuple[list[Path], list[str]]:
    """A folder's subfolders and the names of its files, sorted and without hidden ones. An unreadable one has none."""
    try:
        is_folder = {entry.name: _is_folder(entry) for entry in os.scandir(folder) if not is_hidden(entry.name)}
    except OSError:
        return [], []
    names = sorted(is_folder)
    return [folder / name for name in names if is_folder[name]], [name for name in names if not is_folder[name]]


def walk(folder: Path) -> Walk:
    """Search a folder to any depth, through links but not round their loops."""
    found = Walk(folder)
    _visit(folder, frozenset(), found)
    return found


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """Asking the entry itself raises an error for a link that leads back to itself."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112


def _visit(folder: Path, above: frozenset[Path], found: Walk) -> None:
    if (real := folder.resolve()) in above:
        found.passed_over[_LOOP].append(folder)
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise UnskewError(f"The folder {folder} cannot be read ({error.strerror}). Check its permissions.") from error
    for entry in entries:
        path = Path(entry)
        if is_hidden(entry.name):
            found.passed_over[_HIDDEN_FOLDER if _is_folder(entry) else _HIDDEN_FILE].append(path)
        elif _is_folder(entry):
            _visit(path, above | {real}, found)
        else:
            (found.images if is_image(path) else found.others).append(path)
