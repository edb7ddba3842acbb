"""Whole words: finding groups by them in captions, and replacing them in prompts."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from unskew.arrays import Ints
from unskew.text import canonical

NO_WORD, SEVERAL_GROUPS, NO_CAPTION = -1, -2, -3


def whole_words(words: Sequence[str]) -> re.Pattern[str]:
    """Matches any of the words in any case, but not inside another: not the `man` in `woman` or `snowman`."""
    longest_first = sorted(words, key=len, reverse=True)
    choices = "|".join(r"\s+".join(map(re.escape, word.split())) for word in longest_first)
    return re.compile(rf"(?<!\w)(?:{choices})(?!\w)", re.IGNORECASE)


def replace_words(texts: Sequence[str], replacements: Mapping[str, str]) -> tuple[str, ...]:
    """Replace whole words in each text, all in one pass so that two words can trade places."""
    if not replacements:
        return tuple(texts)
    pattern, new = whole_words(list(replacements)), {canonical(old): word for old, word in replacements.items()}
    return tuple(pattern.sub(lambda found: new.get(canonical(found[0]), found[0]), text) for text in texts)


def groups_from_captions(captions: Sequence[Sequence[str]], words: Sequence[Sequence[str]]) -> Ints:
    """For each image, the one group whose words its captions use, or else NO_WORD, SEVERAL_GROUPS or NO_CAPTION."""
    group_of = {" ".join(word.lower().split()): group for group, some in enumerate(words) for word in some}
    pattern, groups = whole_words(list(group_of)), []
    for texts in captions:
        found = {
            group_of[" ".join(word.split())]
            for word in pattern.findall(" | ".join(texts).lower())
            if " ".join(word.split()) in group_of
        }
        groups.append(found.pop() if len(found) == 1 else SEVERAL_GROUPS if found else NO_WORD if texts else NO_CAPTION)
    return np.array(groups, dtype=np.int64)
