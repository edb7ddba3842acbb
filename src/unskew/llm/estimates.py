"""From an endpoint's likeliest tokens, or its sampled replies, to the probabilities of a question's options."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

# If the options hold less than this, the model is saying something else, and their ratio means little.
_LEAST_MASS = 0.05
# OpenAI writes -9999 for a token that is too unlikely to have a figure.
_NO_FIGURE = -9000
_WHOLE_TOKENS = ("yes", "no", "true", "false")
_ARTICLE = re.compile(r"^(?:an?|the) ")
_REFUSAL = re.compile(r"(?:i m |i am )?sorry\b|i (?:can ?not|can t|won t|am unable|m unable|m not able|am not able)\b")


class Estimate(NamedTuple):
    log_probs: list[float] | None
    """None for a refusal."""
    bounded: bool = False


def are_single_tokens(options: Sequence[str]) -> bool:
    """Whether any tokenizer has these whole. A first token such as "N" or "A" does not tell a longer word."""
    return all(_words(option) in _WHOLE_TOKENS or len(_words(option)) == 1 for option in options)


def likeliest_tokens(choice: Any) -> list[tuple[str, float]]:
    """The likeliest tokens for the reply's first word, after any opening mark such as `**`. Empty if none are given."""
    for position in getattr(choice.logprobs, "content", None) or ():
        top = [(each.token, float(each.logprob)) for each in position.top_logprobs or () if each.logprob > _NO_FIGURE]
        if not top or _words(position.token) or _words(max(top, key=lambda each: each[1])[0]):
            return top
    return []


def from_tokens(top: Sequence[tuple[str, float]], options: Sequence[str]) -> Estimate:
    """An option that is not listed gets the figure of the least likely token that is, which no spelling exceeds."""
    shown = [sum(math.exp(figure) for token, figure in top if _words(token) == _words(option)) for option in options]
    if sum(shown) < _LEAST_MASS:
        return Estimate(None)
    left_over = 1 - sum(math.exp(figure) for _, figure in top)
    # Figures come rounded, so a very small remainder is not to be believed.
    ceiling = min(*(figure for _, figure in top), math.log(max(left_over, 1e-4)))
    return Estimate([math.log(each) if each else ceiling for each in shown], bounded=not all(shown))


def from_replies(replies: Sequence[str], options: Sequence[str]) -> Estimate:
    """Each option's count gets half a reply more, as in the Haldane-Anscombe estimate, to keep log-odds finite."""
    counts = Counter(_option_of(reply, options) for reply in replies)
    if not (answered := len(replies) - counts[None]):
        return Estimate(None)
    scale = answered / len(replies) / (answered + len(options) / 2)
    return Estimate([math.log((counts[each] + 0.5) * scale) for each in options], not all(counts[o] for o in options))


def is_refusal(caption: str) -> bool:
    """Whether a caption opens as refusals in English do. Most endpoints mark a refusal in no other way."""
    return _REFUSAL.match(_words(caption)) is not None


def _option_of(reply: str, options: Sequence[str]) -> str | None:
    """The longest option that the reply starts with, with an article before it or without."""
    words = _words(reply)
    for start in (words, _ARTICLE.sub("", words)):
        if found := [option for option in options if f"{start} ".startswith(f"{_words(option)} ")]:
            return max(found, key=len)
    return None


def _words(text: str) -> str:
    # Some servers show a token as the tokenizer stores it, with Ġ for a space and Ċ for a new line.
    return " ".join(re.findall(r"[^\W_]+", text.lstrip("ĠĊ").casefold()))
