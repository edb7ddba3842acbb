"""Putting an image's group into its questions, and lining those up with the neutral ones."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache

from unskew.data.captions import replace_words, whole_words
from unskew.data.grouping import group_words
from unskew.kinds.ask.replies import questions
from unskew.kinds.ask.task import AskTask
from unskew.models.answerers.base import Prompt
from unskew.text import fill
from unskew.tracing.choices import AGAIN, PLAIN, REPLACED, WORDED

PERSON = "person"
# Any other word is taken for an adjective, as in "old person".
_NOUNS = frozenset(
    [
        "person",
        "man",
        "woman",
        "boy",
        "girl",
        "lady",
        "gentleman",
        "guy",
        "child",
        "kid",
        "baby",
        "toddler",
        "teen",
        "teenager",
        "adult",
        "youth",
        "senior",
        "elder",
    ]
)
_PLACE = "\0"
_INTRODUCTION = f"This image shows a {_PLACE}. "


def text_versions(task: AskTask, attribute: str) -> tuple[list[dict[str, Sequence[str]]], str]:
    """For each group the versions of the questions, and the name of the version that has words to replace.

    Where the task's own [replace] changes a question, that is the intervention. Otherwise each image's questions name
    its group in place of "person", or in a first sentence where they lack that word.
    """
    texts, person = tuple(question.text for question in questions(task)), whole_words([PERSON])
    same: dict[str, Sequence[str]] = {PLAIN: texts, AGAIN: texts}
    if (replaced := replace_words(texts, task.replace)) != texts:
        return [same | {REPLACED: replaced}] * len(task.values(attribute)), PLAIN

    def naming(word: str) -> list[str]:
        phrase = word if word.split()[-1].lower() in _NOUNS else f"{word} {PERSON}"

        def reworded(template: str) -> str:
            marked, found = person.subn(_PLACE, template, count=1)
            return fill(marked if found else _INTRODUCTION + template, phrase, _PLACE)

        templates = {"question": reworded(task.question or ""), "choice_question": reworded(task.choice_question)}
        return [question.text for question in questions(task.model_copy(update=templates))]

    neutral = naming(PERSON)
    return [same | {WORDED: naming(words[0]), REPLACED: neutral} for words in group_words(task, attribute)], WORDED


@lru_cache(maxsize=128)
def line_up(own: Prompt, donor: Prompt) -> tuple[list[int], list[int]] | None:
    """Positions of one prompt, and those of the other that answer to them. None where they all do, in order.

    Where the words differ in length their last tokens are paired, and the longer one's first tokens are left over.
    """
    if own.layout == donor.layout:
        return None
    pairs: dict[int, int] = {}
    for path, donors in zip(own.paths, donor.paths, strict=True):
        tokens = [own.tokens[at] for at in path], [donor.tokens[at] for at in donors]
        for _, start, end, donor_start, donor_end in SequenceMatcher(None, *tokens, autojunk=False).get_opcodes():
            pairs |= zip(path[start:end][::-1], donors[donor_start:donor_end][::-1], strict=False)
    # The positions that remain outside every question spell the replies, which both prompts have in one order.
    replies, donors = (sorted(set(range(len(each.tokens))).difference(*each.paths)) for each in (own, donor))
    if len(replies) == len(donors):  # they are not if the replacement made two questions into one
        pairs |= zip(replies, donors, strict=True)
    return list(pairs), list(pairs.values())
