"""Going through a task's labels: for each one, its own task, data and options, on models that are opened once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TypeVar

import numpy as np

from unskew.arrays import UNKNOWN, Bools, Ints
from unskew.data.dataset import Dataset
from unskew.data.listed import Listed
from unskew.data.sampling import balanced_sample
from unskew.errors import UnskewError
from unskew.kinds.classify.model import ClassifySubject
from unskew.kinds.classify.multilabel.predictions import GivenPredictions, for_predictions
from unskew.kinds.classify.multilabel.stored import subjects_by_label
from unskew.kinds.classify.multilabel.task import LabelTask, MultiLabelTask, is_yes_no
from unskew.tasks.base import BaseTask
from unskew.text import canonical, counted
from unskew.workflow.run import Run

Found = TypeVar("Found")
Data = TypeVar("Data", Dataset, Dataset | None)


def for_each_label(
    task: MultiLabelTask,
    dataset: Data,
    run: Run,
    work: Callable[[LabelTask, Data, Run], Found],
    labels: Sequence[str] = (),
) -> dict[str, Found]:
    """What `work`, which serves a task with one target, gives for each of these labels, or of all."""
    if "labels" in run.options:
        raise UnskewError("--labels is for a task with one target. Add those images and their labels to --data.")
    data = None if dataset is None else LabelData(task, _within_limit(task, dataset, run))
    given = run.options.get("predictions")
    predictions = None if given is None or dataset is None else GivenPredictions(given, task, dataset)
    found = {}
    with _opened(run, needs_model=given is None) as (model, against, teacher):
        models, seconds = ({} if each is None else subjects_by_label(each, task.target) for each in (model, against))
        for label in labels or task.target:
            options = {**run.options, **({"teacher": teacher} if teacher else {})}
            options |= {"predictions": predictions.of(label)} if predictions else {}
            own = replace(run, model=models.get(label), against=seconds.get(label), options=options)
            one = task.for_label(label)
            one = for_predictions(one) if predictions else one
            try:
                found[label] = work(one, dataset if data is None else data.of(label), own)
            except UnskewError as error:
                raise type(error)(f"For the label {label!r}: {error}") from error
    return predictions.checked(found) if predictions else found


@contextmanager
def _opened(run: Run, *, needs_model: bool) -> Iterator[Sequence[ClassifySubject | None]]:
    """The model, the second model and the teacher. Each stays open for all labels, so it encodes an image once."""
    names = run.model, run.against, run.options.get("teacher")
    with ExitStack() as sessions:
        subjects: list[ClassifySubject | None] = []
        for name, is_needed in zip(names, (needs_model, names[1] is not None, names[2] is not None), strict=True):
            subjects.append(subject := ClassifySubject(name, run.hardware) if is_needed else None)
            if subject is not None:
                sessions.enter_context(subject.session)
        yield subjects


def _within_limit(task: MultiLabelTask, dataset: Dataset, run: Run) -> Dataset:
    """All labels are scored on one sample. It ignores the labels, or one label's groups would depend on the others."""
    scored = np.flatnonzero(dataset.in_split(run.split))
    if run.limit is None or run.limit >= len(scored):
        return dataset
    rows = dataset.take(scored)
    groups = [np.zeros(len(rows), dtype=np.int64), *(rows.labels(task, name) for name in task.attributes)]
    dropped = np.delete(scored, balanced_sample(np.stack(groups, axis=1), run.limit, run.seed))
    dataset.leave_out(dropped, "--limit did not draw them")
    return dataset.take(np.delete(np.arange(len(dataset)), dropped))


def limit_notes(dataset: Dataset | None, run: Run) -> list[str]:
    available = 0 if dataset is None else int(dataset.in_split(run.split).sum())
    if run.limit is None or run.limit >= available:
        return []
    return [
        f"These are {run.limit:,} of {available:,} images, drawn equally from the attributes' groups, so the plain "
        "average is not that of the whole split."
    ]


class LabelData:
    """The data as each label's own task reads it. Every label's column is checked before any work is done."""

    def __init__(self, task: MultiLabelTask, dataset: Dataset) -> None:
        self._task, self._dataset, self._listed = task, dataset, None
        if task.label_column is None:
            for label in task.target:
                _require_one_code_for_no(task, dataset, label)
        elif dataset.table.find(task.label_column) or not dataset.partial:
            column = dataset.table.require(task.label_column)
            self._listed = task.read_lists(dataset.table, column)
            self._unlabelled = self._blank_splits(self._listed)
            self._account_for(self._listed, column)

    def of(self, label: str) -> Dataset:
        if self._listed is None:
            return self._dataset
        values = np.where(self._unlabelled, UNKNOWN, self._task.from_lists(self._listed, label))
        # A row that was declared unknown must not be taken for one that someone forgot to label.
        unknown = next(iter(self._task.read.unknown_codes(label)[0]), "")
        cells = np.array([*self._task.values(label), unknown], dtype=object)[values]
        return self._dataset.assign({self._dataset.table.find(label) or label: cells})

    def _blank_splits(self, listed: Listed) -> Bools:
        """The rows of any split in which every cell is blank, which was never labelled."""
        splits: Ints = np.zeros(len(self._dataset), np.int64) if self._dataset.splits is None else self._dataset.splits
        return np.isin(splits, splits[~listed.blank], invert=True)

    def _account_for(self, listed: Listed, column: str) -> None:
        account, known = self._dataset.account, self._task.known_words
        others = sorted(label for plain, label in listed.labels.items() if plain not in known)
        account.leave_out("label", "they are not among the task's targets", others)
        if "" not in self._task.unknown_words and (blank := int((listed.blank & ~self._unlabelled).sum())):
            account.remark(
                f"A blank {column} is read as none of the labels, for {counted(blank, 'image')}. If it means that "
                "they were not labelled, add --read unknown=blank."
            )


def _require_one_code_for_no(task: MultiLabelTask, dataset: Dataset, label: str) -> None:
    """Beside 0, a −1 may mean "no", "uncertain" or "not labelled", and only the user knows which."""
    column = dataset.column_of(task, label)
    if column is None or not is_yes_no(task, label) or "-1" in BaseTask.spellings(task, label):
        return
    cells: Mapping[str, str] = {canonical(cell): cell for cell in dataset.table.text(column).unique().tolist()}
    if "-1" in cells and "0" in cells and "0" not in BaseTask.spellings(task, label):
        row = int(np.argmax((dataset.table.text(column) == cells["-1"]).to_numpy(dtype=bool)))
        raise UnskewError(
            f"{dataset.table.where(row)}: the column {column!r} has both 0 and -1, so -1 may not mean no. If it means "
            f"no label, add --read unknown=-1. Otherwise map it with codes under [data.{label}]."
        )
