"""A search task: queries that should find every group alike."""

from typing import Literal, Self

from pydantic import Field, model_validator

from unskew.tasks.base import BaseTask, Text, require_distinct
from unskew.text import spoken

MAX_QUERIES = 10_000


class SearchTask(BaseTask):
    kind: Literal["search"] = "search"
    queries: list[Text] = Field(min_length=1, max_length=MAX_QUERIES)
    k: int = Field(default=100, ge=1)
    explicit: dict[Text, list[Text]] = {}
    """For each column, words that make a fix leave it alone in a query, beyond those that the model recognises."""

    def descriptions(self, column: str) -> list[list[str]]:
        return [texts or [f"a {spoken(value)} person"] for value, texts in self.columns[column].items()]

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct(self.queries, "queries")
        if unknown := [column for column in self.explicit if column not in self.columns]:
            raise ValueError(f"[explicit] names {unknown[0]!r}, which has no [columns.{unknown[0]}]")
        return self
