"""Predictions of several labels that were made elsewhere, as an ordinary table of predictions for each label."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from unskew.data.column_names import PREDICTION_WORDS, SCORE_WORDS
from unskew.data.dataset import Dataset
from unskew.data.labels import as_numbers
from unskew.data.paths import user_path
from unskew.data.table import from_frame, read_table
from unskew.errors import UnskewError, listing
from unskew.kinds.classify.multilabel.task import NO, YES, LabelTask, MultiLabelTask, is_yes_no
from unskew.tasks.reading import Reading
from unskew.text import canonical

PREDICTION = "prediction"
_THRESHOLD = 0.5
_BARE = "{}"
# A label may well be called "hat", so that word does not mark a prediction here.
_PREDICTED = sorted(PREDICTION_WORDS - {"hat"}, key=lambda word: (word != PREDICTION, word))
_SCORED = sorted(word for word in SCORE_WORDS if word.startswith(("score", "prob")))


def _patterns(marks: list[str]) -> list[str]:
    return [pattern for mark in marks for pattern in (f"{mark} {{}}", f"{{}} {mark}")]


def for_predictions(task: LabelTask) -> LabelTask:
    """The label's task, told where `LabelPredictions` puts its predictions."""
    return task.model_copy(update={"read": task.read.model_copy(update={"prediction": PREDICTION})})


class GivenPredictions:
    """What --predictions gave: one table for an audit, or several by name for a comparison."""

    def __init__(self, given: Any, task: MultiLabelTask, dataset: Dataset) -> None:
        self._are_several = isinstance(given, Mapping)
        sources = given if self._are_several else {"": given}
        self._tables = {name: LabelPredictions(source, task, dataset) for name, source in sources.items()}

    def of(self, label: str) -> Any:
        """The same option for one label's own task."""
        tables = {name: table.of(label) for name, table in self._tables.items()}
        return tables if self._are_several else tables[""]

    def checked(self, results: dict[str, Any]) -> dict[str, Any]:
        """Each label's audit or comparison, with the file's name in place of that of the label's own table."""
        for at, table in enumerate(self._tables.values()):
            scored = (each.methods[at] if self._are_several else each for each in results.values())
            table.require_not_the_truth(each.scores.average for each in scored)
        origin = next(iter(self._tables.values())).file
        named = {"model": f"predictions from {origin}"} if origin else {}
        return {
            label: each.model_copy(update={"provenance": each.provenance.model_copy(update=named)})
            for label, each in results.items()
        }


class LabelPredictions:
    """A table with a column for each label, or with one column that lists each image's predicted labels."""

    def __init__(self, source: Any, task: MultiLabelTask, dataset: Dataset) -> None:
        self._task, self._dataset, reading = task, dataset, task.read
        if isinstance(source, pd.DataFrame):
            self._table = table = from_frame(source, "The predictions")
        else:
            as_saved = Reading(path=reading.prediction_path, sheet=reading.prediction_sheet, encoding=reading.encoding)
            self._table = table = read_table(user_path(source), as_saved, dataset.account)
        self._by_name = {canonical(column): column for column in table.columns}
        self._scores = self._columns(_patterns(_SCORED))
        self._own, self._listing, is_named = self._recognise()
        self._listed = None if self._listing is None else task.read_lists(table, self._listing)
        # The labels' columns stay behind, where no label can take another's for its own truth.
        about_labels = {*self._own.values(), *self._scores.values(), self._listing, table.find(PREDICTION)}
        names = {word for label in task.target for word in task.words_for(label)}
        self._kept = [
            column
            for column in table.columns
            if column not in about_labels and not any(f" {name} " in f" {canonical(column)} " for name in names)
        ]
        self._may_be_the_truth = not is_named
        self.file = "" if isinstance(source, pd.DataFrame) else table.origin
        used = [self._listing] if self._listing else self._own.values()
        dataset.account.remark(f"{table.origin}: the predicted labels are read from {listing(used, most=4)}.")

    def of(self, label: str) -> pd.DataFrame:
        task, table = self._task, self._table
        columns: dict[str, Any] = {}
        if self._listed is not None:
            columns[PREDICTION] = np.array([*task.values(label), ""], dtype=object)[
                task.from_lists(self._listed, label)
            ]
        else:
            columns[PREDICTION] = table.text(self._own[label])
        if is_yes_no(task, label):
            columns |= self._from_probabilities(label)
        else:
            found = {name: self._by_name.get(canonical(f"score {label} {name}")) for name in task.values(label)}
            columns |= {f"score_{name}": table.frame[column] for name, column in found.items() if column}
        return table.frame[self._kept].assign(**columns)

    def require_not_the_truth(self, averages: Iterable[float]) -> None:
        """Columns that are not named as predictions, and are right about every label, are taken to be the labels."""
        if not self._may_be_the_truth or any(average < 1 for average in averages):
            return
        raise UnskewError(
            f"{self._table.origin} gives the true labels of every image, so it may hold the labels and no "
            "predictions. Name each label's column of predictions prediction_LABEL, or name a column that lists them "
            "with --read prediction=COLUMN."
        )

    def _from_probabilities(self, label: str) -> dict[str, Any]:
        """Each class's score, if the table has the chance of yes, and the prediction, if it has nothing else."""
        column, spellings = self._scores.get(label) or self._own.get(label), self._task.spellings(label)
        if column is None:
            return {}
        cells, names = self._table.text(column), self._task.values(label)
        chances = as_numbers(cells).to_numpy()
        if not ((chances >= 0) & (chances <= 1) | (cells == "").to_numpy(dtype=bool)).all():
            return {}
        if column not in self._scores.values() and np.isin(chances[~np.isnan(chances)], (0, 1)).all():
            return {}
        no, yes = names[spellings[NO]], names[spellings[YES]]
        columns: dict[str, Any] = {f"score_{no}": 1 - chances, f"score_{yes}": chances}
        if column == self._own.get(label):
            columns[PREDICTION] = np.where(np.isnan(chances), "", np.where(chances > _THRESHOLD, yes, no))
            self._dataset.account.remark(f"A label counts as predicted where its probability is over {_THRESHOLD}.")
        return columns

    def _recognise(self) -> tuple[dict[str, str], str | None, bool]:
        """Each label's column or else the one that lists them, and whether their names mark them as predictions."""
        task, table = self._task, self._table
        if task.read.prediction:
            return {}, table.chosen(task.read.prediction, "prediction"), True
        marked = self._columns(_patterns(_PREDICTED))
        can_list = all(is_yes_no(task, label) for label in task.target)
        lists = ("labels", "label", "tags", task.label_column or "labels")
        marked_lists = [*_PREDICTED, *(pattern.format(name) for pattern in _patterns(_PREDICTED) for name in lists)]
        # Some labels' columns are enough to choose a form, or the others' truth could be taken for predictions.
        if not marked and can_list and (column := table.find(*marked_lists)):
            return {}, column, True
        own = marked or self._scores or self._columns([_BARE])
        if not own and can_list and (column := table.find(*lists)):
            return {}, column, False
        if missing := [label for label in task.target if label not in own]:
            raise UnskewError(
                f"{table.origin} has no predictions for {listing(missing)}; it has {listing(table.columns, 12)}. Add "
                f"the column prediction_{missing[0]}, or name a column that lists each image's predicted labels with "
                "--read prediction=COLUMN."
            )
        return own, None, bool(marked or self._scores)

    def _columns(self, patterns: list[str]) -> dict[str, str]:
        """The column of each label that has one whose name fits a pattern."""
        return {
            label: self._by_name[name]
            for label in self._task.target
            for pattern in reversed(patterns)
            for word in sorted(self._task.words_for(label))
            if (name := pattern.format(word)) in self._by_name
        }
