"""Which column of a table holds a classifier's predictions, and which class each of its cells stands for."""

from functools import cached_property

import numpy as np
import pandas as pd

from unskew.arrays import UNKNOWN, Ints
from unskew.data.column_names import TRUTH_WORDS, prediction_columns
from unskew.data.dataset import Dataset
from unskew.data.labels import as_numbers, decode, decode_values
from unskew.data.path_cells import spread
from unskew.data.table import Table
from unskew.errors import UnskewError, listing
from unskew.kinds.classify.task import ClassifyTask
from unskew.text import canonical, words

_CLASS_WORDS = {"label", "class", "category", "target", "y"}
_MOST_RELABELLED = 0.2
"""The share of labels that may plausibly have been corrected since the predictions were made."""
_CODE_WORDS = {"id", "idx", "index", "code", "number"}


class PredictedClasses:
    def __init__(self, table: Table, dataset: Dataset, task: ClassifyTask, path_column: str | None) -> None:
        self._table, self._dataset, self._task = table, dataset, task
        self._spellings = {"": UNKNOWN} | task.spellings(task.target)
        named = task.read.prediction
        self.column = table.chosen(named, "prediction") if named else self._recognise(path_column)

    def decode(self, rows: Ints) -> Ints:
        """The class that each of these rows predicts, or UNKNOWN."""
        table, task = self._table.take(rows), self._task
        cells = self._cells(self.column, rows)
        if task.read.classes:
            return decode(
                table, self.column, self._spellings | self._numbered_classes, "is none of --read classes. Add it"
            )
        indices = {str(index) for index in range(len(task.classes))}
        if task.source(task.target).bins and not cells <= indices | {""}:
            return decode_values(table, self.column, task, task.target)
        codes = {} if cells <= self._spellings.keys() else self._data_codes
        remedy = (
            f"is none of the task's {listing(task.classes)}. Correct it, or name another column with --read "
            "prediction=COLUMN. If the predictions are numbers from 0, list their classes with --read "
            "classes=FIRST,SECOND"
        )
        classes = decode(table, self.column, codes | self._spellings, remedy)
        if codes:
            pairs = listing(f"{code} = {task.classes[index]}" for code, index in sorted(codes.items()))
            self._dataset.account.remark(f"The predictions are in the data's own codes: {pairs}.")
        return classes

    def require_not_the_truth(self, rows: Ints, predictions: Ints, scored: Dataset) -> None:
        """A column that is not named as predictions, and is right about every image, is taken to be the labels."""
        task, table = self._task, self._table
        if (
            task.read.prediction
            or self.column in prediction_columns(table)
            or (predictions != scored.labels(task, task.target)).any()
        ):
            return
        scores = [table.find(f"score_{name}") for name in task.classes]
        if None not in scores:  # as `predict` writes them
            highest = np.stack([as_numbers(table.text(each)).to_numpy()[rows] for each in scores if each]).argmax(0)
            if (highest == predictions).all():
                return
        raise UnskewError(
            f"The column {self.column!r} of {table.origin} equals the true {task.target} of every image, so it may "
            "hold "
            "the labels. Name the column of predictions with --read prediction=COLUMN; the table has "
            f"{listing(table.columns)}."
        )

    def require_same_labels(self, rows: Ints, scored: Dataset) -> None:
        """True labels beside the predictions show whether those are about the data's images, or only namesakes."""
        task, table = self._task, self._table
        for column in table.columns:
            is_truth = canonical(column) in ("label", canonical(task.target)) or (TRUTH_WORDS - {"correct"}) & set(
                words(column)
            )
            if is_truth and column != self.column and self._holds_classes(column):
                positions, cells = pd.factorize(table.text(column).iloc[rows])
                theirs = np.array([self._spellings.get(canonical(cell), UNKNOWN) for cell in cells])[positions]
                differing = np.flatnonzero((theirs != UNKNOWN) & (theirs != scored.labels(task, task.target)))
                if len(differing) > len(rows) * _MOST_RELABELLED:
                    raise UnskewError(
                        f"{table.where(rows[differing[0]])}: the column {column!r} contradicts the data's "
                        f"{task.target}, as it does for {len(differing):,} of {len(rows):,} images, so these may be "
                        "predictions for other images of the same names. If they are not, add --read match=name."
                    )

    def _recognise(self, path_column: str | None) -> str:
        table, task = self._table, self._task
        if exact := table.find("prediction"):
            return exact
        if named := prediction_columns(table):
            found = named if len(named) == 1 else [each for each in named if self._holds_classes(each)] or named
        else:
            attributes = {
                canonical(name) for each in task.attributes for name in (each, task.source(each).column or each)
            }
            found = [
                each
                for each in table.columns
                if each != path_column
                and canonical(each) not in attributes
                and not TRUTH_WORDS & set(words(each))
                and (canonical(each) in ("label", canonical(task.target)) or self._holds_classes(each))
            ]
            # A lone column that the data has too, such as Waterbirds' place, was copied from it.
            own = ("label", canonical(task.target), canonical(task.source(task.target).column or ""))
            if len(found) == 1 and canonical(found[0]) not in own and self._dataset.table.find(found[0]):
                found = []
        if len(found) != 1:
            problem = (
                f"several columns that could hold the predictions: {listing(found)}"
                if found
                else f"no column that is known to hold predictions; it has {listing(table.columns)}"
            )
            raise UnskewError(f"{table.origin} has {problem}. Name the one to score with --read prediction=COLUMN.")
        return found[0]

    def _cells(self, column: str, rows: Ints | slice = slice(None)) -> set[str]:
        return {canonical(cell) for cell in self._table.text(column).iloc[rows].unique().tolist()}

    def _holds_classes(self, column: str) -> bool:
        sample = {
            canonical(str(cell)) for cell in spread(self._table.frame[self._table.require(column)]).dropna().tolist()
        } - {""}
        return bool(sample) and sample <= (self._spellings | self._numbered_classes | self._data_codes).keys()

    @cached_property
    def _numbered_classes(self) -> dict[str, int]:
        names = self._task.read.classes
        if unknown := [name for name in names if canonical(name) not in self._spellings]:
            raise UnskewError(f"--read classes names {unknown[0]!r}, which is none of {listing(self._task.classes)}.")
        return {str(number): self._spellings[canonical(name)] for number, name in enumerate(names)}

    @cached_property
    def _data_codes(self) -> dict[str, int]:
        """The codes that the data itself pairs with the classes, as Waterbirds' y or a column class_id does."""
        task, table = self._task, self._dataset.table
        own = self._dataset.column_of(task, task.target) or ""
        names = {str(code): canonical(name) for code, name in enumerate(table.code_names.get(own, ()))}
        if codes := {code: self._spellings[name] for code, name in names.items() if name in self._spellings}:
            return codes
        about_the_class = _CLASS_WORDS | set(words(task.target)) | set(words(own))
        found = []
        for column in table.columns:
            name = set(words(column)) - _CODE_WORDS
            if column != own and name and name <= about_the_class:
                cells, labels = table.text(table.require(column)), self._dataset.labels(task, task.target)
                pairs = pd.DataFrame({"code": cells.array, "label": labels})[labels != UNKNOWN].drop_duplicates()
                if pairs["code"].is_unique and pairs["label"].is_unique:
                    found.append(dict(zip(map(canonical, pairs["code"]), pairs["label"].tolist(), strict=True)))
        return found[0] if found and all(each == found[0] for each in found) else {}
