"""What both ways of running the language model share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from unskew.errors import UnskewError
from unskew.models.answerers.base import Change, Encoded, Prompt, Question
from unskew.models.answerers.branches import Branches, Tokens
from unskew.models.answerers.conversation import Conversation


class Asked(Branches):
    """A `Prompt`. Where `shares` is off, each question's stem is one token that stands for all of it."""

    def __init__(
        self, conversation: Conversation, texts: Sequence[str], replies: Sequence[list[list[Tokens]]], *, shares: bool
    ) -> None:
        super().__init__([conversation.after_image(t) if shares else (texts.index(t),) for t in texts], replies)
        self.texts = texts
        self.memo: dict[object, Any] = {}
        """What a reader derives from this prompt, and needs again for the next image."""


class LanguageModel(ABC):
    """A `Reader`, apart from how it gets logits, activations and captions."""

    shares: bool
    """Whether questions are branches of one pass."""

    def __init__(self, model: Any, conversation: Conversation) -> None:
        self._model, self._conversation, self._decoder = model, conversation, model.get_decoder()
        self.device: torch.device = model.device
        config = model.config.get_text_config()
        self.width: int = config.hidden_size
        self.depth: int = config.num_hidden_layers
        ends = model.generation_config.eos_token_id
        self._ends: list[int] = [] if ends is None else [ends] if isinstance(ends, int) else list(ends)

    @abstractmethod
    def logits(self, image: Encoded, prompt: Asked, changes: Sequence[Change] = ()) -> Tensor:
        """The next token's logits at each of the prompt's answering nodes."""

    def log_probs(self, image: Encoded, prompt: Prompt, changes: Sequence[Change] = ()) -> Tensor:
        assert isinstance(prompt, Asked)
        return prompt.option_log_probs(self.logits(image, prompt, changes))

    def reply_log_probs(self, image: Encoded, request: str, reply: str, changes: Sequence[Change] = ()) -> Tensor:
        prompt = Asked(self._conversation, [request], [[[self._conversation.reply(reply)]]], shares=self.shares)
        return prompt.token_log_probs(self.logits(image, prompt, changes))

    def _require_layers(self, changes: Sequence[Change]) -> None:
        for site, _ in changes:
            if not 0 <= site.layer <= self.depth:
                raise UnskewError(f"The language model has {self.depth} layers, so it has no site after {site.layer}.")


def asked(conversation: Conversation, questions: Sequence[Question], *, shares: bool) -> Asked:
    replies = [conversation.spellings(question) for question in questions]
    return Asked(conversation, [question.text for question in questions], replies, shares=shares)


def changed(x: Tensor, changes: Sequence[Change], layer: int, rows: dict[str, Tensor]) -> Tensor:
    """The residual stream `x`, positions × width, after the changes at `layer`. `rows` says where each site is."""
    for site, change in changes:
        if site.layer == layer and len(some := rows.get(site.positions, ())):
            assert isinstance(some, Tensor)
            x = x.index_copy(0, some, change(x[some]))
    return x
