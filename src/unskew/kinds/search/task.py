"""A search task: queries that should find every group alike."""

from typing import Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from unskew.tasks.base import BaseTask, Text, require_distinct
from unskew.tasks.templates import FIELD, Prompts, as_templates
from unskew.text import fill, spoken

MAX_QUERIES = 10_000


class SearchTask(BaseTask):
    kind: Literal["search"] = "search"
    prompt: Prompts = Field(default=FIELD, exclude=True)
    """Templates that each query is put into. It is left out of a dump, where the queries are whole already."""
    queries: list[Text] = Field(min_length=1, max_length=MAX_QUERIES)
    k: int = Field(default=100, ge=1)
    explicit: dict[Text, list[Text]] = {}
    """For each column, words that make a fix leave it alone in a query, beyond those that the model recognises."""

    def descriptions(self, column: str) -> list[list[str]]:
        return [texts or [fill("a {} person", spoken(value))] for value, texts in self.columns[column].items()]

    @field_validator("queries")
    @classmethod
    def _put_into_templates(cls, queries: list[str], info: ValidationInfo) -> list[str]:
        """A search is asked one text at a time, so several templates make several queries and are not averaged."""
        templates = as_templates(info.data.get("prompt", FIELD))
        if (count := len(queries) * len(templates)) > MAX_QUERIES:
            raise ValueError(f"the templates make {count:,} queries, and the limit is {MAX_QUERIES:,}. Remove some")
        return [fill(template, query) for query in queries for template in templates]

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_distinct(self.queries, "queries")
        if unknown := [column for column in self.explicit if column not in self.columns]:
            raise ValueError(f"[explicit] names {unknown[0]!r}, which has no [columns.{unknown[0]}]")
        return self
