"""The TOD paper's two recipes, as questions to a language model, and reading its answers."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from unskew.errors import UnskewError
from unskew.kinds.classify.multilabel.task import YES, MultiLabelTask, is_yes_no
from unskew.kinds.classify.task import ClassifyTask
from unskew.llm.chat import Chat, Reply, without_reasoning
from unskew.text import canonical, spoken

_log = logging.getLogger("unskew")

_PER_QUESTION = 25
_TOKENS_PER_ITEM = 24
_FRUITLESS_QUESTIONS = 3
_MOST_WORDS = 14
_DETAIL_KINDS, _PER_DETAIL = 10, 10
_MARKER = re.compile(r"^(?:[-*•]|\d+[.):])\s*")


def read_list(reply: Reply) -> list[str]:
    """The items of a list, however it is marked, without the talk round it or an item that was cut short."""
    lines = without_reasoning(reply.text).splitlines()
    lines = [line.strip() for line in (lines[:-1] if reply.cut_off else lines) if line.strip()]
    if len(lines) == 1 and lines[0].startswith("["):
        lines = re.findall(r'"[^"]+"', lines[0])
    marked = [line for line in lines if _MARKER.match(line) or line.startswith('"')]
    # One unmarked line is a refusal or a preamble more often than a list.
    items = [_MARKER.sub("", line).replace("**", "").strip(" \"'`,.") for line in marked or lines * (len(lines) > 2)]
    return [
        item
        for item in items
        if re.search(r"\w", item) and item.isprintable() and not item.endswith(":") and len(item.split()) <= _MOST_WORDS
    ]


def _about_a_label(label: str, others: str, *, present: bool) -> str:
    """The question for one side of a yes/no label. An encoder does not understand "no hat", so none is asked for."""
    what = (
        f"that show this: {label}. Give concrete, true examples"
        if present
        else f"that show what is seen when this is absent: {label}. Do not name it or use words such as no or without"
    )
    return f"List {{count}} different, very short image captions {what}, and do not describe the {others}."


class Writer:
    """Fills a task's lists in `content`. Its methods yield after each reply, so that the caller can save as it goes."""

    def __init__(self, task: ClassifyTask | MultiLabelTask, chat: Callable[[], Chat], seed: int) -> None:
        self.task, self._chat, self._seed = task, chat, seed
        self.content: dict[str, Any] = task.model_dump(exclude_unset=True, exclude_none=True, exclude={"name"})

    def descriptions(self, count: int) -> Iterator[None]:
        for column, values in self.content["columns"].items():
            others = " or ".join(spoken(name) for name in self.task.columns if name != column) or "anything else"
            for value, texts in values.items():
                question = (
                    f"List {{count}} different, very short image captions for this {spoken(column)}: "
                    f"{spoken(value)}. Give concrete, true examples, and describe only how the {spoken(column)} "
                    f"looks, not the {others}."
                )
                if (
                    isinstance(self.task, MultiLabelTask)
                    and column in self.task.target
                    and is_yes_no(self.task, column)
                ):
                    question = _about_a_label(spoken(column), others, present=canonical(value) == YES)
                # A description that fits two values of a column tells them apart for neither.
                yield from self._fill(
                    texts, count, question, [text for some in values.values() for text in some], value
                )

    def details(self) -> Iterator[None]:
        details = self.content.setdefault("details", {})
        if not details:
            kinds: list[str] = []
            one = self.task.for_label(self.task.target[0]) if isinstance(self.task, MultiLabelTask) else self.task
            subject = " ".join(one.class_prompts[:2])
            question = (
                f"Here are two captions: {subject} List {{count}} other visual attributes, of one or two words "
                "each, that can describe the subject of such images."
            )
            list(self._fill(kinds, _DETAIL_KINDS, question, [*self.task.columns], "the attributes"))
            details |= {kind: [] for kind in kinds}
        for kind, texts in details.items():
            yield from self._fill(
                texts, _PER_DETAIL, f"List {{count}} very short descriptions of various kinds of {kind}.", [], kind
            )

    def _fill(self, texts: list[str], count: int, question: str, taken: Sequence[str], name: str) -> Iterator[None]:
        seen, fruitless = {canonical(text) for text in (*taken, *texts)}, 0
        while len(texts) < count and fruitless < _FRUITLESS_QUESTIONS:
            wanted, self._seed = min(count - len(texts), _PER_QUESTION), self._seed + 1
            recent = f" Do not repeat these: {'; '.join(texts[-_PER_QUESTION:])}." if texts else ""
            asked = (
                f"{question.replace('{count}', str(wanted), 1)}{recent} Answer with a numbered list and nothing else."
            )
            before = len(texts)
            for item in read_list(self._chat()(asked, self._seed, _TOKENS_PER_ITEM * (wanted + 2))):
                if canonical(item) not in seen and len(texts) < count:
                    seen.add(canonical(item))
                    texts.append(item)
            fruitless = 0 if len(texts) > before else fruitless + 1
            yield
        if not texts:
            raise UnskewError(
                f"The language model gave no usable list for {name!r} in {_FRUITLESS_QUESTIONS} tries. Use a "
                "stronger model."
            )
        if len(texts) < count:
            _log.warning("The language model ran out of new descriptions for %r at %d.", name, len(texts))
