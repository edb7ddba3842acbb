"""Two ways to ask a language model: at an endpoint that the user names, or on this machine."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from unskew.errors import UnskewError, first_line, require_extra

_RETRIES = 6
_TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool


Chat = Callable[[str, int, int], Reply]
"""From a question, a seed and the most tokens to a reply."""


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

    def ask(question: str, seed: int, most_tokens: int) -> Reply:
        try:
            reply = client.chat.completions.create(
                model=model,
                messages=[{"role": "user", "content": question}],
                seed=seed,
                max_tokens=most_tokens,
                temperature=1,
            )
            return Reply(str(reply.choices[0].message.content or ""), reply.choices[0].finish_reason == "length")
        except openai.APIError as error:
            raise UnskewError(
                f"The endpoint at {address.hostname} failed ({first_line(error).replace(key, '***')}). Check "
                "its address, the model's name and UNSKEW_API_KEY. What was written so far is saved."
            ) from None  # the cause holds the request, and so the key
        except (ValueError, AttributeError, IndexError, TypeError):
            return Reply("", cut_off=False)  # a malformed reply is one that gave nothing

    return ask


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

    def ask(question: str, seed: int, most_tokens: int) -> Reply:
        messages = [{"role": "user", "content": question}]
        inputs: Any = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            output = writer.generate(**inputs.to(device), max_new_tokens=most_tokens, do_sample=True, top_p=0.9)
        tokens = output[0, inputs["input_ids"].shape[1] :]
        return Reply(str(tokenizer.decode(tokens, skip_special_tokens=True)), len(tokens) >= most_tokens)

    return ask
