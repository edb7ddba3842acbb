"""Two ways to ask a language model: at an endpoint that the user names, or on this machine."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from unskew.errors import UnskewError, first_line
from unskew.llm.client import MALFORMED, Client, Filtered, text_of

TOKENS_FOR_REASONING = 8000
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
        spare = TOKENS_FOR_REASONING
        return ask(question, seed, most_tokens + spare)

    return ask_with_room


def endpoint_chat(model: str, endpoint: str) -> Chat:
    client = Client(model, endpoint)

    def ask(question: str, seed: int, most_tokens: int) -> Reply:
        try:
            choice = client.complete(question, {"seed": seed, "max_tokens": most_tokens, "temperature": 1}).choices[0]
            return Reply(text_of(choice), choice.finish_reason == "length")
        except (Filtered, *MALFORMED):
            return Reply("", cut_off=False)  # such a reply is one that gave nothing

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
