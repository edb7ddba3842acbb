"""A detection task: objects to look for, and one attribute whose groups are compared."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from unskew.tasks.base import BaseTask, ModelLabels, Strict, Text, require_distinct
from unskew.tasks.templates import FIELD
from unskew.text import canonical, spoken

MAX_OBJECTS = 5000
MAX_GROUPS = 50

GroupWords = Literal["none", "own", "all"]


class ImageFairSettings(Strict):
    encoder: Text | None = None
    """The face classifier is a linear probe on this model, or on the default encoder, unless a key below is set."""
    backbone: Text | None = None
    """A timm model on the hub or in a folder, to fine-tune instead."""
    epochs: int | None = Field(default=None, ge=1, le=1000)


class DetectTask(BaseTask):
    needs_annotations = True
    kind: Literal["detect"] = "detect"
    objects: list[Text] = Field(default=[], max_length=MAX_OBJECTS)
    """Empty for every category that the data annotates."""
    min_count: int = Field(default=0, ge=0)
    """Keep only objects found in more than this many grouped images."""
    threshold: float | None = Field(default=None, gt=0, lt=1)
    mask: Text = "person"
    """The category that shows the attribute. It is hidden by masking, and is never scored for bias."""
    require_mask: bool = False
    neutral_word: Text = "person"
    group_words: GroupWords = "none"
    prompt: Text = "a photo of a {}"
    group_prompt: Text = "a {person} with a {}"
    ap_on_all_images: bool = False
    """Also run the images that have no group, so that AP can be compared with a published figure."""
    word_pairs: list[tuple[Text, Text]] = []
    object_groups: dict[Text, Annotated[list[Text], Field(min_length=1)]] = {}
    """Named sets of objects whose false detections are also compared together. Empty for the data's supercategories."""
    model_labels: ModelLabels = {}
    imagefair: ImageFairSettings = ImageFairSettings()

    @property
    def attribute(self) -> str:
        return next(iter(self.columns))

    @property
    def groups(self) -> list[str]:
        return self.values(self.attribute)

    @property
    def words(self) -> list[list[str]]:
        """For each group, the words that mark it in a caption. The first is the one that goes into prompts."""
        return [words or [spoken(group)] for group, words in self.columns[self.attribute].items()]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.columns) != 1:
            raise ValueError("a detection task compares the groups of one column; write a task for each")
        if len(self.groups) > MAX_GROUPS:
            raise ValueError(f"[columns.{self.attribute}] is past the limit of {MAX_GROUPS} groups")
        require_distinct(self.objects, "objects")
        require_distinct([word for words in self.words for word in words], f"[columns.{self.attribute}]")
        if [canonical(name) for name in self.objects] == [canonical(self.mask)]:
            raise ValueError(f"objects needs something besides {self.mask!r}, which is never scored for bias")
        for key, template in (("prompt", self.prompt), ("group_prompt", self.group_prompt)):
            if FIELD not in template and "{object}" not in template:
                raise ValueError(f"{key} needs {FIELD} or {{object}} where the object's name goes")
        if "{person}" not in self.group_prompt:
            raise ValueError("group_prompt needs {person} in it")
        return self
