"""Writing the images that `pick` chose as a table and a page, and saying what to run next."""

import csv
import io
import logging
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import pandas as pd

from unskew.arrays import Ints
from unskew.data.account import Account
from unskew.data.dataset import Dataset
from unskew.data.paths import user_path
from unskew.data.picked import IMAGES_FOLDER, PICKED
from unskew.errors import UnskewError
from unskew.report.account import account_lines
from unskew.report.labelling import Question, Sheet, render
from unskew.results.output import check_file, csv_bytes, save_file
from unskew.results.replacing import require_not_inputs
from unskew.text import canonical, counted, legible
from unskew.workflow.run import as_list

_log = logging.getLogger("unskew")
_OWN_COLUMNS = "path", PICKED, "split", IMAGES_FOLDER
_DEFAULTS = {"seed": 0, "device": "auto", "precision": "auto"}


@dataclass(frozen=True)
class Picks:
    """What a kind of task chose."""

    dataset: Dataset
    positions: Ints
    """The chosen rows of the data, the most useful first."""
    questions: list[Question]
    round: int


class Picking:
    """One call of `pick`, whose arguments are `given` by name. It checks the output before any work is done."""

    def __init__(self, given: Mapping[str, Any], columns: list[str]) -> None:
        self._given = given
        self._options = {name: value for name, value in given["options"].items() if value is not None}
        if given["count"] < 1:
            raise UnskewError(f"The count is {given['count']}, and must be at least 1.")
        if taken := [column for column in columns if canonical(column) in map(canonical, _OWN_COLUMNS)]:
            raise UnskewError(f"`pick` writes a column {taken[0]!r} of its own. Rename that column in the task.")
        self._file = None if given["output"] is None else user_path(given["output"])
        if self._file is not None:
            if self._file.suffix.lower() != ".csv":
                raise UnskewError(f"`pick` writes a CSV file, and {self._file} is not named as one. End it in .csv.")
            files = self._file, self._file.with_suffix(".html")
            require_not_inputs(files, [given["task"], given["data"], *label_tables(self._options)])
            for file in files:
                check_file(file, lambda _: False, overwrite=given["overwrite"])

    def finish(self, picks: Picks) -> pd.DataFrame:
        """The table of picked images, which is saved with its page if the user gave a file."""
        table, account = _table(picks), picks.dataset.account
        # There is no report to hold the rest of a long account, so each entry gets its line.
        lines = [line for part in _entries(account) for line in account_lines(part)]
        if len(table) < self._given["count"]:
            _log.warning("Only %s could be picked, and not %s.", counted(len(table), "image"), self._given["count"])
        if self._file is not None:
            page, steps = self._file.with_suffix(".html"), self._next_steps(self._file, picks.round)
            header, *rows = _as_saved(table)
            sheet = Sheet(
                file=self._file.resolve(),
                round=picks.round,
                header=header,
                rows=rows,
                images=picks.dataset.take(picks.positions).images(),
                questions=[replace(each, cells=_safe_cells(each.cells)) for each in picks.questions],
                steps=steps,
                account=list(lines),
            )
            html = render(sheet, embed_images=self._given["embed_images"]).encode()
            require_not_inputs([self._file, page], [picks.dataset])
            for file, content in ((self._file, csv_bytes(table)), (page, html)):
                save_file(file, content, [], overwrite=self._given["overwrite"], record=True)
            lines += [
                f"Wrote {counted(len(table), 'image')} to {self._file}. Label them in {page} and put the table that "
                f"it saves in place of {self._file}, or fill that in yourself.",
                *(line for purpose, command in steps.items() for line in (f"{purpose}:", f"  {command}")),
            ]
        for line in lines:
            _log.info("%s", line)
        table.attrs["account"] = account.model_dump()
        return table

    def _next_steps(self, file: Path, number: int) -> dict[str, str]:
        """The commands that go on from here. There are none if an argument was an object that no command can name."""
        given = self._given
        read = given["read"]
        if isinstance(read, Mapping):
            read = [f"{key}={each}" for key, value in read.items() for each in as_list(value)]
        pairs = [("data", given["data"]), *(("read", each) for each in as_list(read)), ("model", given["model"])]
        pairs.append(("embeddings", given["embeddings"]))
        pairs += [(name.replace("_", "-"), value) for name, value in self._options.items() if name != "labels"]
        pairs += [(name, str(given[name])) for name, default in _DEFAULTS.items() if given[name] != default]
        pairs += [("labels", each) for each in (*label_tables(self._options), file)]
        words = [given["task"], *(w for name, value in pairs if value is not None for w in (f"--{name}", value))]
        if not all(isinstance(word, str | PathLike) for word in words):
            return {}
        common = shlex.join(map(fspath, words))
        limit = "" if given["limit"] is None else f" --limit {given['limit']}"
        stem = re.sub(r"\d+$", lambda digits: str(int(digits[0]) + 1).zfill(len(digits[0])), file.stem)
        following = file.with_stem(f"{stem}-{number + 1}" if stem == file.stem else stem)
        return {
            "To pick more": f"unskew pick {common}{limit} --count {given['count']} -o {shlex.quote(str(following))}",
            "To fix the model": f"unskew fix {common} -o {shlex.quote(str(file.with_name('fix')))}",
        }


def label_tables(options: Mapping[str, Any]) -> list[Any]:
    """The files or DataFrames that `--labels` names."""
    given = options.get("labels")
    return [] if given is None else [given] if isinstance(given, str | PathLike | pd.DataFrame) else list(given)


def row_names(dataset: Dataset) -> "pd.Series[str]":
    """Each row's path as the data spells it. Images in shards may share a name, so the later ones get a number."""
    if dataset.table.is_text(dataset.path_column):
        return dataset.table.text(dataset.path_column)
    names = dataset.paths()
    earlier = names.groupby(names).cumcount()
    return names.where(earlier == 0, names + "#" + (earlier + 1).astype(str))


def _entries(account: Account) -> list[Account]:
    return [
        *(Account(sources=[source]) for source in account.sources),
        *(Account(left_out=[entry]) for entry in account.left_out),
        *(Account(remarks=[remark]) for remark in account.remarks),
    ]


def _table(picks: Picks) -> pd.DataFrame:
    dataset = picks.dataset
    columns: dict[str, Any] = {"path": row_names(dataset).iloc[picks.positions].tolist()}
    # An unknown answer is negative, and so takes the blank at the end.
    columns |= {each.column: [[*each.cells, ""][known] for known in each.known] for each in picks.questions}
    columns[PICKED] = picks.round
    if dataset.splits is not None:
        # Read alone, the table would otherwise take its splits from its paths' folders, and test on validation rows.
        columns["split"] = "train"
    in_files = all(image.file for image in dataset.take(picks.positions).images())
    return pd.DataFrame(columns | {IMAGES_FOLDER: legible(str(dataset.root.resolve())) if in_files else ""})


def _as_saved(table: pd.DataFrame) -> list[list[str]]:
    """The header and the rows as the file holds them, so that the page too saves no cell that is a formula."""
    return list(csv.reader(io.StringIO(csv_bytes(table).decode(), newline="")))


def _safe_cells(cells: list[str]) -> list[str]:
    return [row[0] for row in _as_saved(pd.DataFrame({"cell": cells}))[1:]]
