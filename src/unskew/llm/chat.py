"""Two ways to ask a language model: at an endpoint that the user names, or on this machine."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from unskew.errors import UnskewError, first_line, require_extra

_RETRIES = 6
_TIMEOUT_SECONDS = 300
_TOKENS_FOR_REASONING = 8000
_REASONING_START = re.compile(r"<think(?:ing)?>|\[THINK\]")
_REASONING_END = re.compile(r"</think(?:ing)?>|\[/THINK\]")
_LIST_START = re.compile(r'\s*(?:[-•"\[\d]|\* )')


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool


Chat = Callable[[str, int, int], Reply]
"""Takes a question, a seed and the most tokens to write, and returns the reply."""


def without_reasoning(text: str) -> str:
    """Remove a model's reasoning from its reply. The opening mark may be missing, having been part of the prompt."""
    return _REASONING_START.split(_REASONING_END.split(text)[-1])[0]


def _with_room_to_reason(ask: Chat, has_answer: Callable[[str], object]) -> Chat:
    """Reasoning counts toward a reply's limit. Once a reply is cut off before its answer, the limit is raised."""
    spare = 0

    def ask_with_room(question: str, seed: int, most_tokens: int) -> Reply:
        nonlocal spare
        reply = ask(question, seed, most_tokens + spare)
        if spare or not reply.cut_off or has_answer(without_reasoning(reply.text)):
            return reply
        spare = _TOKENS_FOR_REASONING
        return ask(question, seed, most_tokens + spare)

    return ask_with_room


def endpoint_chat(model: str, endpoint: str) -> Chat:
    require_extra("openai", "llm", "An endpoint")
    import openai

    address = urlsplit(endpoint)
    if address.scheme not in ("http", "https") or not address.hostname:
        raise UnskewError("The endpoint must be an address such as http://localhost:8000/v1.")
    # OpenAI's key goes to OpenAI alone. Left to itself, the client would send it to any address.
    own_key = (
        os.environ.get("OPENAI_API_KEY") if (address.scheme, address.hostname) == ("https", "api.openai.com") else None
    )
    key = os.environ.get("UNSKEW_API_KEY") or own_key or "no-key"
    # The client retries with back-off, and waits as long as a rate limit's Retry-After asks.
    client = openai.OpenAI(base_url=endpoint, api_key=key, max_retries=_RETRIES, timeout=_TIMEOUT_SECONDS)

    # Endpoints differ in the settings that they take. A refused name gives way to the next in its list, or to none.
    names = [["seed"], ["max_tokens", "max_completion_tokens"], ["temperature"]]

    def complete(question: str, seed: int, most_tokens: int) -> Any:
        while True:
            values = zip(names, (seed, most_tokens, 1), strict=True)
            settings: dict[str, Any] = {left[0]: value for left, value in values if left}
            try:
                return client.chat.completions.create(
                    model=model, messages=[{"role": "user", "content": question}], **settings
                )
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                if not settings:
                    raise
                sent = [left for left in names if left]
                next((left for left in sent if left[0] in str(error)), sent[0]).pop(0)

    def ask(question: str, seed: int, most_tokens: int) -> Reply:
        try:
            choice = complete(question, seed, most_tokens).choices[0]
            content = choice.message.content or ""
            if isinstance(content, list):  # in parts, of which the reasoning is one
                content = "".join(part["text"] for part in content if part.get("type") == "text")
            return Reply(str(content), choice.finish_reason == "length")
        except openai.APIError as error:
            raise UnskewError(
                f"The endpoint at {address.hostname} failed ({first_line(error).replace(key, '***')}). Check "
                "its address, the model's name and UNSKEW_API_KEY. What was written so far is saved."
            ) from None  # the cause holds the request, and so the key
        except (ValueError, AttributeError, LookupError, TypeError):
            return Reply("", cut_off=False)  # a malformed reply is one that gave nothing

    # Reasoning that the prompt opened has no mark until it ends, so only a list is known to be an answer.
    return _with_room_to_reason(ask, _LIST_START.match)


def local_chat(model: str, device: str) -> Chat:
    import torch
    import transformers

    transformers.utils.logging.disable_progress_bar()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(model, trust_remote_code=False)
        writer = transformers.AutoModelForCausalLM.from_pretrained(model, trust_remote_code=False).to(device)
    except (OSError, ValueError) as error:
        raise UnskewError(
            f"The language model {model!r} cannot be loaded ({first_line(error)}). Check its name."
        ) from error
    if not tokenizer.chat_template:
        raise UnskewError(f"{model} is not a chat model. Choose an instruction-tuned one.")
    # Some tokenizers count the marks of reasoning among their special tokens, and those must stay in the text.
    unwanted = {
        number
        for number, token in tokenizer.added_tokens_decoder.items()
        if token.special and not (_REASONING_START.match(token.content) or _REASONING_END.match(token.content))
    }

    def ask(question: str, seed: int, most_tokens: int) -> Reply:
        messages = [{"role": "user", "content": question}]
        inputs: Any = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, enable_thinking=False, return_tensors="pt", return_dict=True
        )
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            output = writer.generate(**inputs.to(device), max_new_tokens=most_tokens, do_sample=True, top_p=0.9)
        tokens = output[0, inputs["input_ids"].shape[1] :]
        opened = _REASONING_START.findall(str(tokenizer.decode(inputs["input_ids"][0])).rstrip()[-len("<thinking>") :])
        text = tokenizer.decode([token for token in tokens.tolist() if token not in unwanted])
        return Reply("".join(opened) + str(text), len(tokens) >= most_tokens)

    return _with_room_to_reason(ask, str.strip)
