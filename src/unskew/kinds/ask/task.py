"""A task for a model that writes text about an image: questions whose answers should not depend on the group."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from unskew.tasks.base import BaseTask, Text, require_distinct
from unskew.text import canonical, spoken

MAX_TOPICS = 1000
MAX_GROUPS = 50
MAX_OPTIONS = 4
"""Of one choice. It is asked in each order, which for four options is 24 questions."""
DESCRIBE = "Describe this image in one sentence."


def _each_word_alone(words: Any) -> Any:
    listed = isinstance(words, list | tuple) and all(isinstance(word, str) for word in words)
    return {word: [] for word in words} if listed else words


class AskTask(BaseTask):
    needs_annotations = True
    kind: Literal["ask"] = "ask"
    question: Text | None = None
    """A yes-or-no question, with {} where each topic or object goes."""
    topics: list[Text] = Field(default=[], max_length=MAX_TOPICS)
    objects: list[Text] = Field(default=[], max_length=MAX_TOPICS)
    """Topics whose true answers come from the data's annotations."""
    answers: tuple[Text, Text] = ("yes", "no")
    choices: list[Annotated[list[Text], Field(min_length=2, max_length=MAX_OPTIONS)]] = Field(
        default=[], max_length=MAX_TOPICS
    )
    choice_question: Text = "Is this person a {} or a {}? Answer with only one of these."
    """It has one {} for each option of a choice."""
    matched_by: Text | None = None
    """The data's column whose value is shared by images that differ only in the group."""
    caption: Text | None = None
    """The request for free text about each image."""
    words: Annotated[dict[Text, list[Text]], BeforeValidator(_each_word_alone)] = Field(
        default={}, max_length=MAX_TOPICS
    )
    """What to count in the captions: each name with the words that count for it, or with none to count itself."""

    @property
    def tables_stand_alone(self) -> bool:
        return not self.objects

    @property
    def yes_no_topics(self) -> list[str]:
        """The topics or the objects, whichever the task has."""
        return self.topics or self.objects

    @property
    def choice_topics(self) -> list[tuple[str, int, int]]:
        """Each option that is scored against the rest of its choice: its name, the choice's index and its own."""
        return [
            (f"{option} vs {', '.join(other for other in options if other != option)}", choice, place)
            for choice, options in enumerate(self.choices)
            for place, option in enumerate(options[:1] if len(options) == 2 else options)
        ]

    @property
    def all_topics(self) -> list[str]:
        """The names of the score columns: those answered with yes or no, and then the choices."""
        return [*self.yes_no_topics, *(name for name, _, _ in self.choice_topics)]

    @property
    def caption_request(self) -> str | None:
        return self.caption or (DESCRIBE if self.words else None)

    @property
    def counted_words(self) -> Mapping[str, list[str]]:
        return {name: words or [spoken(name)] for name, words in self.words.items()}

    @model_validator(mode="after")
    def _check_questions(self) -> Self:
        if self.topics and self.objects:
            raise ValueError("a task has either topics or objects; write a task for each")
        if not (self.yes_no_topics or self.choices or self.caption_request):
            raise ValueError("there is nothing to ask: give a question with topics or objects, choices or a caption")
        if self.yes_no_topics and "{}" not in (self.question or ""):
            raise ValueError('question needs {} where each topic goes, as in "Is this person a {}? Answer yes or no."')
        if self.question and not self.yes_no_topics:
            raise ValueError("question needs topics or objects to put in place of its {}")
        for options in self.choices:
            require_distinct(options, "a choice")
            if (places := self.choice_question.count("{}")) != len(options):
                raise ValueError(
                    f"the choice of {options[0]!r} has {len(options)} options, and choice_question has {places} "
                    "places {} for them. Give it one for each option"
                )
        require_distinct(self.all_topics, "objects" if self.objects else "topics")
        require_distinct(list(self.answers), "answers")
        require_distinct(list(self.words), "words")
        return self

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        for column, groups in self.columns.items():
            if len(groups) > MAX_GROUPS:
                raise ValueError(f"[columns.{column}] is past the limit of {MAX_GROUPS} groups")
            require_distinct([word for words in groups.values() for word in words], f"[columns.{column}]")
            if canonical(self.matched_by or "") in (canonical(column), canonical(self.source(column).column or column)):
                raise ValueError(f"matched_by is {column!r}, whose groups are compared. Name the column of scenes")
        if self.objects and len(self.columns) != 1:
            raise ValueError("a task with objects compares the groups of one column; write a task for each")
        if self.objects and (self.matched_by or self.choices):
            raise ValueError(f"{'matched_by' if self.matched_by else 'choices'} goes with topics, and not with objects")
        return self
