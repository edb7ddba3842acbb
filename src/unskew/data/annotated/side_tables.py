"""Captions, groups and splits from the tables that lie beside annotations."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from unskew.data.account import Source
from unskew.data.annotated.folder import start_of
from unskew.data.dataset import Dataset
from unskew.data.image_ids import ImageIndex, stem_of
from unskew.data.labelled import is_ours, tables_in
from unskew.data.split_names import split_of, split_of_folder
from unskew.data.table import PATH_COLUMNS, SPLIT_COLUMNS, TABLE_SUFFIXES, Table, read_table, table_format
from unskew.errors import UnskewError, listing
from unskew.tasks.reading import Reading
from unskew.text import canonical


def side_tables_in(folders: Sequence[Path]) -> list[Path]:
    tables = (file for folder in folders for file in tables_in(folder) if table_format(file) in TABLE_SUFFIXES)
    return list({file.resolve(): file for file in tables}.values())


class SideTables:
    """Joins tables to one data set. `wanted` are the columns that a task would take its groups from."""

    def __init__(self, dataset: Dataset, reading: Reading, wanted: Sequence[str]) -> None:
        self.dataset, self.joined = dataset, list[Path]()
        self.share_matched = 0.0
        """Of the rows of the table that was joined last."""
        self._reading, self._wanted = reading, wanted
        self._split_tables: dict[str, list[list[int]]] = {}

    @cached_property
    def _index(self) -> ImageIndex:
        return ImageIndex(self.dataset)

    def split_by_tables(self) -> None:
        """Where there is one table for each split and nothing else gives splits, take them from the tables' names."""
        if len(self._split_tables) > 1 and not self.dataset.table.split_column():
            listed = self._split_tables.items()
            names = [" / ".join(name for name, rows in listed if rows[image]) for image in range(len(self.dataset))]
            self.dataset = self.dataset.assign({"split": names})

    def join(self, file: Path, *, named: bool = False) -> None:
        """Join a table if it is about these images. The columns of one that the user `named` replace the data's."""
        account = self.dataset.account
        try:
            table = read_table(file, self._reading)
            column = table.path_column(self._reading.path)
        except UnskewError:
            if named or self._mentions_an_image(file):
                raise
            column = None
        if column is None:
            account.leave_out("table", "it names none of the annotated images", [file])
        elif is_ours(table) and not named:
            account.leave_out("table", "it is a result that unskew wrote", [file])
        elif (matched := self._rows_of_images(table, column, file, named)) is None:
            account.leave_out("table", "it is not about the annotated images", [file])
        else:
            rows, how = matched
            used = {row for found in rows for row in found}
            unused = (cell for row, cell in enumerate(table.text(column)) if row not in used)
            account.read(
                Source(
                    origin=table.origin,
                    read_as="a table beside the annotations",
                    count=len(table.frame),
                    unit="row",
                    columns={"path": column},
                    matched_by=how,
                )
            )
            account.leave_out("row", f"{table.origin} names an image that is not annotated", unused)
            self._add(table, column, rows, named)
            self.joined.append(file)
            self.share_matched = len(used) / len(table.frame)
            if split_of(file.stem, self._reading) is not None:
                self._split_tables[file.stem] = rows

    def _mentions_an_image(self, file: Path) -> bool:
        """Whether a table that cannot be read seems to be about this data, so that skipping it would lose groups."""
        lines = start_of(file).replace(";", ",").replace("\t", ",").replace('"', "").splitlines()
        cells = [[cell.strip() for cell in line.split(",")] for line in lines]
        if cells and {*map(canonical, cells[0])} & {*map(canonical, self._wanted), "caption"}:
            return bool({*map(canonical, cells[0])} & {*map(canonical, PATH_COLUMNS)})
        return any(stem_of(cell) != cell and self._index.by_name(cell) for row in cells for cell in row)

    def _rows_of_images(self, table: Table, column: str, file: Path, named: bool) -> tuple[list[list[int]], str] | None:
        """Each image's rows and how they were matched, or None if the table is about something else."""
        cells = table.text(column).tolist()
        matters = named or bool(_caption_columns(table) or table.find(*self._wanted, *SPLIT_COLUMNS))
        try:
            matches = self._index.match(filter(None, cells), self._reading.image_ids, table.origin)
        except UnskewError:
            if matters:
                raise
            return None
        # Almost any table has a column of small numbers, so one that is not known to be of images must mostly fit.
        known = named or self._reading.path or canonical(column) in map(canonical, PATH_COLUMNS)
        mostly_fits = 2 * sum(map(len, matches.rows.values())) > max(len(matches.rows), len(self.dataset))
        if not known and not mostly_fits and all(map(str.isdecimal, matches.rows)):
            return None
        # A table in a split's folder, or named after a split, speaks only of that split's images.
        split = split_of_folder(file.parent.name)
        split = split_of_folder(file.name.partition(".")[0]) if split is None else split
        own = self.dataset.table.find("split")
        splits = [split_of(name, self._reading) for name in self.dataset.table.text(own)] if own else []
        rows: list[list[int]] = [[] for _ in range(len(self.dataset))]
        for row, cell in enumerate(cells):
            images = matches.rows.get(cell, [])
            if split is not None and splits and len(images) > 1:
                images = [image for image in images if splits[image] == split] or images
            if len(images) > 1 and not self._index.are_renamed(images, cell):
                if not matters:
                    return None
                paths = listing(self._index.names[image] for image in images)
                raise UnskewError(
                    f"{table.where(row)}: {cell!r} could be any of {paths}. Write its path with its folder."
                )
            for image in images:
                rows[image].append(row)
        return (rows, matches.how) if any(rows) else None

    def _add(self, table: Table, path_column: str, rows: list[list[int]], replacing: bool) -> None:
        """An image may have several rows, one for each caption, and they must agree in every other column."""
        dataset, caption_columns = self.dataset, _caption_columns(table)
        captions = [table.text(name).tolist() for name in caption_columns]
        scenes = [
            replace(scene, captions=scene.captions + [cells[row] for row in found for cells in captions if cells[row]])
            for found, scene in zip(rows, dataset.scenes or (), strict=True)
        ]
        frame = dataset.table.frame.copy()
        for name in table.columns:
            if name in (path_column, *caption_columns) or canonical(name) == "path":
                continue
            cells, is_split = table.text(table.require(name)).tolist(), canonical(name) in SPLIT_COLUMNS
            own = dataset.table.find(*(SPLIT_COLUMNS if is_split else [name]))
            before = dataset.table.text(own).tolist() if own and not replacing else [""] * len(rows)
            frame[own or name] = [
                self._agreed([earlier, *(cells[row] for row in found)], is_split)
                for earlier, found in zip(before, rows, strict=True)
            ]
        joined = Table(f"{dataset.table.origin} with {table.origin}", frame)
        self.dataset = replace(dataset, table=joined, scenes=scenes)

    def _agreed(self, cells: list[str], is_split: bool) -> str:
        """Cells that disagree are kept in one, so that reading this column, and only that, is an error."""
        spellings: dict[object, list[str]] = defaultdict(list)
        for cell in filter(None, cells):
            split = split_of(cell, self._reading) if is_split else None
            spellings[canonical(cell) if split is None else split].append(cell)
        return " / ".join(same[0] for same in spellings.values())


def _caption_columns(table: Table) -> list[str]:
    return [name for name in table.columns if canonical(name).rstrip(" 0123456789") in ("caption", "sentence")]
