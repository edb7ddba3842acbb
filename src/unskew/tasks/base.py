"""What every kind of task shares: named columns, and how a table spells them."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, StrictInt, StringConstraints, model_validator

from unskew.arrays import UNKNOWN, Ints
from unskew.errors import did_you_mean, listing
from unskew.tasks.reading import RECOGNISE, Reading
from unskew.text import canonical

MAX_TEXT_LENGTH = 1000

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TEXT_LENGTH)]
ModelLabels = dict[Text, Annotated[list[Text | Annotated[StrictInt, Field(ge=0)]], Field(min_length=1)]]
"""For a model with a fixed list of labels: the names or numbers of those that stand for each of a task's classes."""


class Strict(BaseModel):
    # A mistyped key that was ignored would leave the user with a result for settings they did not mean.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ColumnSource(Strict):
    """Where the data keeps a task's column, when it uses another name or codes."""

    column: Text | None = None
    codes: dict[str, Annotated[str, StringConstraints(strip_whitespace=True)]] = {}
    """Each code with the value that it stands for, or with "" if it stands for no label."""
    bins: list[float] = []
    """For a column of numbers, the edges of the values' ranges. A range holds its lower edge, and the last both."""
    labelled: bool = True


class BaseTask(Strict):
    """The keys that every task file has. Each kind's task adds its own."""

    needs_annotations: ClassVar[bool] = False
    """Whether its data is a folder of annotated objects, and not a table of labels."""
    has_one_label: ClassVar[bool] = False
    """Whether each row of a result's samples has one true `label` and one `prediction`."""
    kind: str
    name: Text = "task"
    columns: dict[Text, dict[Text, list[Text]]]
    data: dict[Text, ColumnSource] = {}
    read: Reading = RECOGNISE
    replace: dict[Text, Text] = {}
    """Words of the prompts, and what a trace's text intervention writes in their place."""

    @classmethod
    def schema_for(cls, content: Mapping[str, Any]) -> type["BaseTask"]:
        """The class that reads this content, where a kind's tasks come in several forms."""
        return cls

    @property
    def attributes(self) -> list[str]:
        """The columns by whose values the images are grouped."""
        return list(self.columns)

    @property
    def tables_stand_alone(self) -> bool:
        """Whether a table is read by itself, although the task would also take a folder of annotations."""
        return False

    def values(self, column: str) -> list[str]:
        return list(self.columns[column])

    def source(self, column: str) -> ColumnSource:
        return self.data.get(column, ColumnSource())

    def spellings(self, column: str) -> dict[str, int]:
        """Each canonical spelling that data may use in this column, with the index of its value or UNKNOWN."""
        names = {canonical(value): index for index, value in enumerate(self.columns[column])}
        codes = {
            canonical(code): names[canonical(value)] if value else UNKNOWN
            for code, value in self.source(column).codes.items()
        }
        everywhere, here = self.read.unknown_codes(column, self.source(column).column or column)
        return dict.fromkeys(everywhere, UNKNOWN) | names | codes | dict.fromkeys(here, UNKNOWN)

    def read_cells(self, table: Any, found: str, column: str) -> Ints | None:
        """Each row's value, where `spellings` cannot give it, as from cells that list several labels. Else None."""
        return None

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        if not self.columns:
            raise ValueError("there is no [columns.NAME] section")
        require_distinct(list(self.columns), "[columns]")
        for column, values in self.columns.items():
            if len(values) < 2:
                raise ValueError(f"[columns.{column}] needs two or more values")
            require_distinct(list(values), f"[columns.{column}]")
        for column, source in self.data.items():
            if column not in self.columns:
                raise ValueError(f"[data.{column}] has no [columns.{column}].{did_you_mean(column, self.columns)}")
            require_distinct(list(source.codes), f"the codes of [data.{column}]")
            known = {canonical(value) for value in self.columns[column]}
            for code, value in source.codes.items():
                if value and canonical(value) not in known:
                    raise ValueError(
                        f"[data.{column}] maps {code!r} to {value!r}, which is none of {listing(self.columns[column])}"
                    )
            edges = len(self.columns[column]) + 1
            if source.bins and (len(source.bins) != edges or any(low >= high for low, high in pairwise(source.bins))):
                raise ValueError(f"[data.{column}] bins needs {edges} rising numbers: one more than there are values")
        return self


def require_distinct(names: list[str], where: str) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if canonical(name) in seen:
            raise ValueError(f"{where} has both {seen[canonical(name)]!r} and {name!r}; keep one")
        seen[canonical(name)] = name
