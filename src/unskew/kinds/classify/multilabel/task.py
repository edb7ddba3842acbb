"""A task with several targets, and the ordinary classification task that each of them stands for."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from unskew.arrays import UNKNOWN, Ints
from unskew.data.listed import Listed
from unskew.data.table import Table
from unskew.errors import UnskewError, did_you_mean, listing
from unskew.kinds.classify.task import ClassifierKeys, ClassifyTask
from unskew.tasks.base import BaseTask, ColumnSource, Text, require_distinct
from unskew.text import canonical, spoken

MAX_LABELS = 1000
NO, YES = "no", "yes"
YES_NO = dict.fromkeys((NO, "n", "false", "f", "0", "-1"), NO) | dict.fromkeys((YES, "y", "true", "t", "1", "+1"), YES)
"""The cells that a yes/no label reads without any codes."""
# These models do not understand "no hat", which they place next to "hat".
_ABSENT = "something else"


def is_yes_no(task: BaseTask, label: str) -> bool:
    return {canonical(value) for value in task.columns[label]} == {NO, YES}


def _with_yes_and_no(task: BaseTask, label: str, own: dict[str, int]) -> dict[str, int]:
    """The task's own codes, and those for no label, come before the usual spellings."""
    values = [canonical(value) for value in task.columns[label]]
    return {cell: values.index(value) for cell, value in YES_NO.items()} | own if is_yes_no(task, label) else own


class LabelTask(ClassifyTask):
    """One label of a multi-label task."""

    labels: int
    """How many the whole task has."""

    @property
    def judged_together(self) -> int:
        return self.labels

    def phrases(self, column: str) -> list[str]:
        if column != self.target or not is_yes_no(self, column):
            return super().phrases(column)
        return [spoken(column) if canonical(value) == YES else _ABSENT for value in self.classes]

    def spellings(self, column: str) -> dict[str, int]:
        own = super().spellings(column)
        return _with_yes_and_no(self, column, own) if column == self.target else own


class MultiLabelTask(ClassifierKeys):
    target: list[Text] = Field(min_length=1, max_length=MAX_LABELS)
    label_column: Text | None = None
    """The data's column that lists each image's labels. Without it, each label has a column of its own."""
    other_labels: Literal["refuse", "ignore"] = "refuse"
    """What becomes of a label in that column that is no target."""

    @property
    def attributes(self) -> list[str]:
        return [column for column in self.columns if column not in self.target]

    @property
    def common_classes(self) -> list[str]:
        return [name for name in self.values(self.target[0]) if all(name in self.columns[each] for each in self.target)]

    def name_in_data(self, label: str) -> str:
        """The name of the label's column, or the word for it in a list."""
        return super().source(label).column or label

    def source(self, column: str) -> ColumnSource:
        listed = self.label_column is not None and column in self.target
        return ColumnSource(column=self.label_column) if listed else super().source(column)

    def spellings(self, column: str) -> dict[str, int]:
        own = super().spellings(column)
        return _with_yes_and_no(self, column, own) if column in self.target else own

    def read_cells(self, table: Table, found: str, column: str) -> Ints | None:
        if self.label_column is None or column not in self.target:
            return None
        return self.from_lists(self.read_lists(table, found), column)

    def for_label(self, label: str) -> LabelTask:
        """Where the labels are listed in one column, this task expects a column of the label's own name."""
        columns = [label, *self.attributes]
        with_source = self.attributes if self.label_column else columns
        classes = {canonical(value) for value in self.columns[label]}
        own = {
            "target": label,
            "labels": len(self.target),
            "columns": {column: self.columns[column] for column in columns},
            "data": {column: self.data[column] for column in with_source if column in self.data},
            "model_labels": {name: each for name, each in self.model_labels.items() if canonical(name) in classes},
        }
        return LabelTask(**{name: getattr(self, name) for name in ClassifierKeys.model_fields} | own)

    def words_for(self, label: str) -> set[str]:
        return {canonical(label), canonical(self.name_in_data(label))}

    @property
    def unknown_words(self) -> set[str]:
        """The cells of `label_column` that say that an image's labels are not known."""
        return set[str]().union(*self.read.unknown_codes(self.label_column or ""))

    @property
    def known_words(self) -> set[str]:
        return self.unknown_words.union(*map(self.words_for, self.target))

    def read_lists(self, table: Table, column: str) -> Listed:
        listed, known = Listed.read(table, column, self.known_words), self.known_words
        others = {plain: label for plain, label in listed.labels.items() if plain not in known}
        if others and self.other_labels == "refuse":
            row = int(np.argmax(listed.has(others)))
            label = next(each for each in listed.lists[listed.positions[row]] or () if canonical(each) in others)
            raise UnskewError(
                f"{table.where(row)}: {label!r} in the column {column!r} is none of the task's labels, "
                f"{listing(self.target)}.{did_you_mean(label, self.target)} Correct it or add it to target. To pass "
                'over such labels, set other_labels = "ignore" in the task.'
            )
        return listed

    def from_lists(self, listed: Listed, label: str) -> Ints:
        """Each row's index among the label's values. A blank cell lists no label, unless blank means unknown."""
        spellings, unknown = self.spellings(label), self.unknown_words
        values = np.where(listed.has(self.words_for(label)), spellings[YES], spellings[NO])
        return np.where(listed.has(unknown) | (listed.blank & ("" in unknown)), UNKNOWN, values)

    @model_validator(mode="before")
    @classmethod
    def _add_yes_no_columns(cls, content: Any) -> Any:
        """A target with no section of its own is a yes/no label."""
        target, columns = content.get("target"), content.get("columns", {})
        if not isinstance(columns, dict) or not isinstance(target, list | tuple):
            return content
        sections: dict[str, Any] = {
            label.strip(): {NO: [], YES: []} for label in target if isinstance(label, str)
        } | columns
        for label in target:
            if isinstance(label, str) and isinstance(values := sections[label.strip()], dict) and {*values} < {NO, YES}:
                sections[label.strip()] = {NO: [], YES: []} | values
        return content | {"columns": sections}

    @model_validator(mode="before")
    @classmethod
    def _check_distinct(cls, content: Any) -> Any:
        require_distinct([label for label in content.get("target", ()) if isinstance(label, str)], "target")
        return content

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        for label in self.target:
            if self.label_column is not None and not is_yes_no(self, label):
                raise ValueError(f"{label!r} is listed in {self.label_column!r}, so its values must be no and yes")
            if self.label_column is not None and (source := self.data.get(label)) and (source.codes or source.bins):
                raise ValueError(f"[data.{label}] takes only column, the word for it in {self.label_column!r}")
            self.for_label(label)
        classes = {canonical(value) for label in self.target for value in self.columns[label]}
        if unknown := [name for name in self.model_labels if canonical(name) not in classes]:
            raise ValueError(f"[model_labels] names {unknown[0]!r}, which is no value of any target")
        return self
