"""Prompts as templates, in which `{}` stands for a name."""

import re
from typing import Annotated, Any

from pydantic import Field, GetPydanticSchema, PlainSerializer, ValidatorFunctionWrapHandler, WrapValidator

from unskew.tasks.base import Text

FIELD = "{}"
MAX_TEMPLATES = 1000


def _checked(given: Any, validate: ValidatorFunctionWrapHandler) -> str | list[str]:
    prompts: list[str] = validate(_as_list(given))
    for prompt in prompts:
        # A field such as {label} would otherwise go to the model as it is, with the name after it.
        if FIELD not in prompt and (named := re.search(r"\{\s*\w*\s*\}", prompt)):
            raise ValueError(f"the prompt {prompt!r} has {named[0]}. Write {FIELD} where the name goes")
    return prompts[0] if isinstance(given, str) else prompts


def _as_list(given: str | list[str]) -> list[str]:
    return [given] if isinstance(given, str) else given


# Checked as a list, so that a mistake is reported once and not for each side of the union.
_LIST = Annotated[list[Text], Field(min_length=1, max_length=MAX_TEMPLATES), WrapValidator(_checked)]
Prompts = Annotated[str | list[str], GetPydanticSchema(lambda _, handler: handler(_LIST)), PlainSerializer(lambda x: x)]
"""One prompt or a list of them, as a task file gives it."""


def as_templates(prompts: str | list[str]) -> list[str]:
    """A prompt without `{}` holds the words that go before the name, and a period follows the name."""
    return [prompt if FIELD in prompt else f"{prompt} {FIELD}." for prompt in _as_list(prompts)]
