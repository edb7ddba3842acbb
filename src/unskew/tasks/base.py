"""What every kind of task shares: named columns, and how a table spells them."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, StringConstraints, model_validator

from unskew.errors import did_you_mean, listing
from unskew.tasks.reading import RECOGNISE, Reading
from unskew.text import canonical

MAX_TEXT_LENGTH = 1000

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TEXT_LENGTH)]


class Strict(BaseModel):
    # A mistyped key that was ignored would leave the user with a result for settings they did not mean.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ColumnSource(Strict):
    """Where the data keeps a task's column, when it uses another name or codes."""

    column: Text | None = None
    codes: dict[str, Text] = {}
    labelled: bool = True


class BaseTask(Strict):
    name: Text = "task"
    columns: dict[Text, dict[Text, list[Text]]]
    data: dict[Text, ColumnSource] = {}
    read: Reading = RECOGNISE
    replace: dict[Text, Text] = {}
    """Words of the prompts, and what a trace's text intervention writes in their place."""

    def values(self, column: str) -> list[str]:
        return list(self.columns[column])

    def source(self, column: str) -> ColumnSource:
        return self.data.get(column, ColumnSource())

    def spellings(self, column: str) -> dict[str, int]:
        """Each canonical spelling that data may use in this column, with the index of its value."""
        names = {canonical(value): index for index, value in enumerate(self.columns[column])}
        codes = {canonical(code): names[canonical(value)] for code, value in self.source(column).codes.items()}
        return names | codes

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
                if canonical(value) not in known:
                    raise ValueError(
                        f"[data.{column}] maps {code!r} to {value!r}, which is none of {listing(self.columns[column])}"
                    )
        return self


def require_distinct(names: list[str], where: str) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if canonical(name) in seen:
            raise ValueError(f"{where} has both {seen[canonical(name)]!r} and {name!r}; keep one")
        seen[canonical(name)] = name
