"""Putting an image and a question to a model through its own chat template, tokenizer and preprocessing."""

import copy
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from PIL.Image import Image

from unskew.errors import UnskewError, first_line
from unskew.models.answerers.base import Question
from unskew.models.answerers.branches import Tokens

PROBE = "What is this?"
"""The question with which an image is encoded. Nothing that depends on it is kept."""

# What transformers' image processors call the setting that cuts an image into tiles.
_TILING_SWITCHES = (
    "do_image_splitting", "crop_to_patches", "do_pan_and_scan", "split_image", "do_split_image", "slice_mode",
)  # fmt: skip
# Settings of processors that have no such switch, because the model's own code expects the tiles.
_BUILT_IN_TILING = ("image_grid_pinpoints", "max_image_tiles", "max_patches", "max_num_tiles", "max_tiles", "max_crops")


class Conversation:
    def __init__(self, processor: Any, config: Any, *, tiling: bool) -> None:
        if not getattr(processor, "chat_template", None):
            raise UnskewError(
                "This model has no chat template, so the form in which it expects a question is unknown. Use an "
                "instruction-tuned model, or save a template into its folder as chat_template.jinja."
            )
        # A tokenizer cannot change its padding while another thread uses it, so the processor keeps its own.
        self._processor, self._tokenizer = processor, copy.deepcopy(processor.tokenizer)
        # A model that reasons first would not start its reply with an answer.
        self._variables = {"enable_thinking": False} if "enable_thinking" in str(processor.chat_template) else {}
        self.image_token: int | None = getattr(config, "image_token_id", getattr(config, "image_token_index", None))
        images = processor.image_processor
        switches = {name: False for name in _TILING_SWITCHES if hasattr(images, name)}
        self._settings = {} if tiling else switches
        for name in self._settings:  # some processors read the attribute, and others override it with their default
            setattr(images, name, False)
        self.tiling = tiling or (not switches and any(getattr(images, name, None) for name in _BUILT_IN_TILING))
        """False if tiling was turned off and the model allows that."""

    def inputs(self, image: Image, text: str) -> dict[str, Any]:
        """The arguments of the model's own forward pass."""
        try:
            inputs = self._processor.apply_chat_template(
                self._messages(text, image=image), add_generation_prompt=True, tokenize=True, return_dict=True,
                return_tensors="pt", processor_kwargs=dict(self._settings), **self._variables,
            )  # fmt: skip
        except ValueError as error:
            raise UnskewError(
                f"The model's processor refuses an image of {image.width} × {image.height} pixels with the question "
                f"{text!r} ({first_line(error)}). Check the image, and the model's chat template."
            ) from error
        return {name: value for name, value in inputs.items() if name != "labels"}  # PaliGemma's, for training

    def after_image(self, text: str) -> Tokens:
        """The prompt's tokens from the image's end to the start of the reply. Empty if the image has no token."""
        tokens = self._tokens(self._written(text))
        return tokens[len(tokens) - tokens[::-1].index(self.image_token) :] if self.image_token in tokens else ()

    def spellings(self, question: Question) -> list[list[Tokens]]:
        """For each option, the tokens of each way to start a reply with it."""
        self.require_plain(question.text, *question.options)
        spellings = [self._spellings(option, question.text) for option in question.options]
        for option, own in zip(question.options, spellings, strict=True):
            if not own or sum(not set(own).isdisjoint(other) for other in spellings) > 1:
                raise UnskewError(
                    f"The model cannot write the option {option!r} of {question.text!r}, or cannot tell it from "
                    "another option. Reword it."
                )
        return spellings

    def reply(self, text: str) -> Tokens:
        """The tokens of a whole reply, which starts with a space if the template puts one there."""
        return self._continuing(self._space_before_reply + text)

    def text(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True)).strip()

    def require_plain(self, *texts: str) -> None:
        for text in texts:
            if mark := next((mark for mark in self._marks if mark in text), None):
                raise UnskewError(f"The text {text!r} holds {mark!r}, which the model reads as a command. Remove it.")

    @cached_property
    def _marks(self) -> list[str]:
        added = self._tokenizer.added_tokens_decoder.items()
        return [token.content for number, token in added if token.special or number == self.image_token]

    def _spellings(self, option: str, question: str) -> list[Tokens]:
        word = option.strip()
        # "A nurse" answers "Is this a nurse or a pilot?".
        starts = [word, *re.findall(rf"\b(?:an?|the) {re.escape(word)}\b", question, re.IGNORECASE)[:1]]
        forms = [form for start in starts for form in (start, start.lower(), start[:1].upper() + start[1:])]
        # Capitals take several tokens, and so positions in every pass. They are rare unless the question has them.
        forms += [word.upper()] * (word.upper() in question)
        found = {self._continuing(space + form): form for form in forms for space in ("", " ")}
        return [tokens for tokens, form in found.items() if word and self.text(tokens).lower() == form.lower()]

    def _continuing(self, text: str) -> Tokens:
        """Some tokenizers put a space before a text that stands alone, so it is read after a prompt."""
        before, whole = self._probe_tokens, self._tokens(self._probe + text)
        return whole[len(before) :] if whole[: len(before)] == before else self._tokens(text)

    @cached_property
    def _probe(self) -> str:
        return self._written(PROBE)

    @cached_property
    def _probe_tokens(self) -> Tokens:
        return self._tokens(self._probe)

    @cached_property
    def _space_before_reply(self) -> str:
        reply = {"role": "assistant", "content": [{"type": "text", "text": "A"}]}
        whole = self._processor.apply_chat_template([*self._messages(PROBE), reply], **self._variables)
        return " " if whole.startswith(f"{self._probe} ") else ""

    def _written(self, text: str) -> str:
        messages = self._messages(text)
        return str(self._processor.apply_chat_template(messages, add_generation_prompt=True, **self._variables))

    def _tokens(self, text: str) -> Tokens:
        return tuple(self._tokenizer(text, add_special_tokens=False)["input_ids"])

    def _messages(self, text: str, **image: Image) -> list[dict[str, Any]]:
        self.require_plain(text)
        return [{"role": "user", "content": [{"type": "image", **image}, {"type": "text", "text": text}]}]
