"""A classification task: one column to predict, the others bias attributes."""

import math
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from unskew.errors import did_you_mean
from unskew.tasks.base import BaseTask, ModelLabels, Strict, Text
from unskew.tasks.templates import Prompts, as_templates
from unskew.text import fill, spoken

MAX_COMBINATIONS = 20_000
MAX_PROMPTS = 100_000


class TodSettings(Strict):
    """The settings of the paper's Table 6, and those that it leaves open."""

    prompt: Prompts | None = None
    texts: int = Field(default=10_000, ge=1, le=1_000_000)
    epochs: int = Field(default=10, ge=0, le=1000)
    batch_size: int = Field(default=256, ge=1)
    learning_rate: float | None = Field(default=None, gt=0)
    warmup_epochs: int = Field(default=1, ge=0)
    warmup_learning_rate: float | None = Field(default=None, gt=0)
    momentum: float = Field(default=0.9, ge=0, lt=1)
    weight_decay: float = Field(default=5e-4, ge=0)
    logit_scale: float = Field(default=4.0, gt=0)
    # Small, so that training stops by itself on a task whose texts the untuned prompts already tell apart.
    margin: float = Field(default=0.1, gt=0)
    loss: Literal["cosine", "probability"] = "cosine"
    multi_target: bool = True
    select_by: Literal["worst_group", "average"] = "worst_group"
    images_per_group: int | None = Field(default=None, ge=1)
    """Train on this many labelled images of each group, in place of texts."""
    details_per_text: int = Field(default=3, ge=0)
    overlay_losses: bool = False
    """Also tune with `multi_target` the other way round, only to draw both losses in one chart, as in Figure 2."""


class ClassifierKeys(BaseTask):
    """The keys that a task has whether it has one target or several."""

    has_one_label = True
    kind: Literal["classify"] = "classify"
    prompt: Prompts = "A photo of a"
    details: dict[Text, list[Text]] = {}
    model_labels: ModelLabels = {}
    tod: TodSettings = TodSettings()


class ClassifyTask(ClassifierKeys):
    target: Text

    @classmethod
    def schema_for(cls, content: Mapping[str, Any]) -> type[BaseTask]:
        from unskew.kinds.classify.multilabel.task import MultiLabelTask  # which is built on this class

        return MultiLabelTask if isinstance(content.get("target"), list | tuple) else cls

    @property
    def classes(self) -> list[str]:
        return self.values(self.target)

    @property
    def attributes(self) -> list[str]:
        return [column for column in self.columns if column != self.target]

    @property
    def judged_together(self) -> int:
        """How many labels are judged at once, this one included. Every claim of a verdict allows for that many."""
        return 1

    @property
    def templates(self) -> list[str]:
        return as_templates(self.prompt)

    @property
    def class_prompts(self) -> list[str]:
        """Each class's name in the first template."""
        return [fill(self.templates[0], name) for name in self.phrases(self.target)]

    @property
    def all_class_prompts(self) -> list[str]:
        """The first class's name in every template, then the second class's, and so on."""
        return [fill(template, name) for name in self.phrases(self.target) for template in self.templates]

    def phrases(self, column: str) -> list[str]:
        """Each value of a column as it goes into a prompt."""
        return [spoken(value) for value in self.columns[column]]

    def descriptions(self, column: str) -> list[list[str]]:
        """For each value of a column its descriptions, or else its name."""
        return [
            texts or [name] for name, texts in zip(self.phrases(column), self.columns[column].values(), strict=True)
        ]

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if self.target not in self.columns:
            raise ValueError(
                f"the target {self.target!r} has no [columns.{self.target}] section."
                f"{did_you_mean(self.target, self.columns)}"
            )
        if not self.source(self.target).labelled:
            raise ValueError(f"[data.{self.target}] is the target, so it cannot have labelled = false")
        if (prompts := len(self.templates) * len(self.classes)) > MAX_PROMPTS:
            raise ValueError(
                f"the templates and classes make {prompts:,} prompts, and the limit is {MAX_PROMPTS:,}. Remove some "
                "templates"
            )
        combinations = math.prod(len(values) for values in self.columns.values())
        if combinations > MAX_COMBINATIONS:
            raise ValueError(
                f"the columns' values make {combinations:,} combinations, and the limit is "
                f"{MAX_COMBINATIONS:,}. Remove an attribute or merge some values"
            )
        if empty := [name for name, texts in self.details.items() if not texts]:
            raise ValueError(f"[details] {empty[0]} needs at least one description")
        return self
