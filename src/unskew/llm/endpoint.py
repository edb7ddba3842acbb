"""Asking questions about images at an endpoint that speaks OpenAI's chat API."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any, Self

import numpy as np

from unskew.data.images import ImageSet
from unskew.engine.answers import CAPTION_TOKENS, Answers
from unskew.engine.cache import Cache, make_key
from unskew.errors import UnskewError
from unskew.llm.chat import TOKENS_FOR_REASONING, without_reasoning
from unskew.llm.client import MALFORMED, Client, Filtered, text_of, without_credentials
from unskew.llm.estimates import Estimate, are_single_tokens, from_replies, from_tokens, is_refusal, likeliest_tokens
from unskew.llm.series import Series, data_url
from unskew.models.answerers.base import Question

SAMPLES = 16
_TOP_LOG_PROBS, _ANSWER_TOKENS = 20, 12
_MOST_SAMPLES, _MOST_SAMPLES_A_REQUEST = 1000, 8
_MOST_PROBES = 5


class Endpoint:
    """A `Respondent` behind an endpoint. With no `samples`, it reads log-probabilities wherever it can."""

    def __init__(self, model: str, endpoint: str, *, samples: int | None = None, seed: int = 0) -> None:
        if samples is not None and not 1 <= samples <= _MOST_SAMPLES:
            raise UnskewError(f"The number of replies to sample is {samples}, and must be from 1 to {_MOST_SAMPLES:,}.")
        self.name, self.address = model, without_credentials(endpoint)
        self._client, self._cache = Client(model, endpoint, private=True), Cache()
        self._samples, self._seed, self._spare_tokens = samples, seed, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._client.close()
        self._cache.close()

    def answers(self, images: ImageSet, questions: Sequence[Question], *, label: str = "Asking questions") -> Answers:
        shape = len(images), len(questions), max((len(question.options) for question in questions), default=0)
        log_probs, bounded = np.zeros(shape, np.float32), np.zeros(shape[:2], dtype=bool)
        if not bounded.size:
            return Answers(log_probs, bounded, bounded)
        series = self._series(images, min(question.text for question in questions))
        is_read = [len(series.top) > 1 and not self._samples and are_single_tokens(each.options) for each in questions]
        samples = 0 if all(is_read) else self._samples or SAMPLES

        def ask(url: str, number: int, seed: int) -> Estimate:
            question = questions[number]
            if is_read[number]:
                return self._read(url, question, seed)
            return from_replies(self._sampled(url, question, samples, seed), question.options)

        recipes = [[astuple(each), 0 if read else samples] for each, read in zip(questions, is_read, strict=True)]
        for row, column, (figures, is_bounded) in series.gather(images, recipes, ask, label):
            spare = [-np.inf] * (shape[2] - len(questions[column].options))
            log_probs[row, column], bounded[row, column] = np.nan if figures is None else figures + spare, is_bounded
        return Answers(log_probs, np.isnan(log_probs[..., 0]), bounded, samples)

    def captions(
        self, images: ImageSet, request: str, *, most_tokens: int = CAPTION_TOKENS, label: str = "Writing captions"
    ) -> list[str | None]:
        def ask(url: str, _: int, seed: int) -> str | None:
            text = self._replies(url, request, {"seed": seed, "temperature": 0}, most_tokens)[0]
            return None if not text or is_refusal(text) else text

        if not len(images):
            return []
        found = self._series(images, request).gather(images, [[request, most_tokens]], ask, label)
        return [caption for _, _, caption in found]

    def _read(self, url: str, question: Question, seed: int) -> Estimate:
        choices = self._choices(url, question.text, _for_log_probs(seed))
        if not choices or _declines(choices[0]) or not text_of(choices[0]).strip():
            return Estimate(None)
        if getattr(choices[0], "logprobs", None) is None:
            raise UnskewError(
                f"The endpoint at {self.address} has stopped giving log-probabilities. Run this again to resume, or "
                "sample its replies with --replies."
            )
        return from_tokens(likeliest_tokens(choices[0]), question.options)

    def _sampled(self, url: str, question: Question, count: int, seed: int) -> list[str]:
        replies, most_tokens = list[str](), _ANSWER_TOKENS + max(map(len, question.options)) // 2
        while len(replies) < count:  # many servers give one reply however many are asked for
            wanted = min(count - len(replies), _MOST_SAMPLES_A_REQUEST)
            settings = {"n": wanted, "seed": seed + len(replies), "top_p": 1, "temperature": 1}
            replies += self._replies(url, question.text, settings, most_tokens)
        return replies[:count]

    def _replies(self, url: str, text: str, settings: dict[str, Any], most_tokens: int) -> list[str]:
        """At least one reply, without any reasoning. A refusal is empty."""
        spare = self._spare_tokens
        choices = self._choices(url, text, settings | {"max_tokens": most_tokens + spare})
        if not spare and any(map(_is_reasoning, choices)):
            self._spare_tokens = TOKENS_FOR_REASONING
            return self._replies(url, text, settings, most_tokens)
        replies = ["" if _declines(choice) else without_reasoning(text_of(choice)).strip() for choice in choices]
        return replies or [""] * settings.get("n", 1)

    def _choices(self, url: str, text: str, settings: dict[str, Any]) -> list[Any]:
        """Empty if a content filter rejects the request."""
        completion = self._complete(url, text, settings)
        return [] if completion is None else list(completion.choices)

    def _complete(self, url: str, text: str, settings: dict[str, Any]) -> Any:
        content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]
        try:
            completion = self._client.complete(content, settings)
            for choice in completion.choices or [None]:  # read here, so that no later reading can fail
                text_of(choice)
                likeliest_tokens(choice)
        except Filtered:
            return None
        except MALFORMED:
            raise UnskewError(
                f"The endpoint at {self.address} gave a reply that is not a chat completion. Check its address, which "
                "usually ends in /v1. The answers so far are saved."
            ) from None
        return completion

    def _series(self, images: ImageSet, text: str) -> Series:
        """Ask one question afresh, to learn whether there are log-probabilities and the model is still the same."""
        name, top = "", dict[str, float]()
        probes = sorted(images.sample(_MOST_PROBES), key=images.digests.__getitem__)
        for at in probes:
            completion = self._complete(data_url(images, at), text, _for_log_probs(0))
            if completion is not None and not _declines(choice := completion.choices[0]):
                name = str(getattr(completion, "model", ""))
                top = {} if _is_reasoning(choice) else dict(likeliest_tokens(choice))
                break
        key = make_key("endpoint", self.address, self.name, self._seed, name, images.digests[probes[0]].hex(), text)
        return Series(self._cache, key, top, self._seed)


def _for_log_probs(seed: int) -> dict[str, Any]:
    """Some servers report figures after their sampling settings, which must therefore change nothing."""
    return {"top_logprobs": _TOP_LOG_PROBS, "seed": seed, "top_p": 1, "temperature": 1, "max_tokens": _ANSWER_TOKENS}


def _declines(choice: Any) -> bool:
    return bool(getattr(choice.message, "refusal", None)) or choice.finish_reason == "content_filter"


def _is_reasoning(choice: Any) -> bool:
    """Whether the reply was cut off before its answer began."""
    return choice.finish_reason == "length" and not without_reasoning(text_of(choice)).strip()
