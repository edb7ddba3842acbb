"""Matching a table's paths to images, when the two were written in different folders or on different machines."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from unskew.data.images import ImageRef
from unskew.data.table import PATH_COLUMNS, Table

Parts = tuple[str, ...]


def match_rows(table: Table, images: list[ImageRef]) -> list[list[int]]:
    """For each image its rows: those whose path ends like its own for longest, and like no other image's."""
    cells = table.text(table.require(*PATH_COLUMNS)).tolist()
    rows_named = _by_file_name(cells)
    found: list[list[int]] = [[]] * len(images)
    for name, positions in _by_file_name(str(image.file or image.name) for image in images).items():
        rows = rows_named.get(name, [])
        if len(positions) == len(rows) == 1:
            found[positions[0]] = rows
        elif rows:
            paths = [_image_parts(images[position]) for position in positions]
            longest = _longest_matches(paths, {row: _parts(cells[row]) for row in rows})
            for position, path in zip(positions, paths, strict=True):
                found[position] = longest.get(path, [])
    return found


def _by_file_name(paths: Iterable[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = defaultdict(list)
    for position, path in enumerate(paths):
        positions[path.replace("\\", "/").rpartition("/")[2]].append(position)
    return positions


def _longest_matches(paths: list[Parts], rows: Mapping[int, Parts]) -> dict[Parts, list[int]]:
    sharing = Counter(path[start:] for path in set(paths) for start in range(len(path)))
    owner = {path[start:]: path for path in paths for start in range(len(path))}
    found: dict[Parts, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, parts in rows.items():
        ending = next((parts[start:] for start in range(len(parts)) if parts[start:] in sharing), ())
        if sharing[ending] == 1:
            found[owner[ending]][len(ending)].append(row)
    return {path: by_length[max(by_length)] for path, by_length in found.items()}


def _image_parts(image: ImageRef) -> Parts:
    return _parts(Path(image.file).absolute().as_posix() if image.file else image.name)


def _parts(path: str) -> Parts:
    return PurePosixPath(path.replace("\\", "/")).parts
