"""TextFair: the mean of the text features of a prompt and of its twin with the groups' words swapped."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from unskew.arrays import Arrays
from unskew.data.captions import replace_words
from unskew.kinds.detect.finder import Finder
from unskew.kinds.detect.methods.base import DetectMethod, Evidence, Fit
from unskew.kinds.detect.remedy import InsideTheModel, Remedy, Wording
from unskew.results.records import FitReport


class TextFair(DetectMethod):
    needs_group_words = True
    needs_layers = True

    def fit(self, evidence: Evidence) -> Fit:
        # The groups' own words always swap. With more than two, they take turns in several twins.
        words = [some[0] for some in self.task.words]
        paired = {a: b for pair in self.task.word_pairs for a, b in itertools.permutations(pair)}
        swaps = [paired | dict(zip(words, words[turn:] + words[:turn], strict=True)) for turn in range(1, len(words))]
        return Fit(SwappedTwins({}, {"swaps": swaps}), FitReport(settings={"swaps": swaps}))

    @classmethod
    def restore(cls, arrays: Arrays, settings: Mapping[str, Any], model: Finder) -> Remedy:
        return SwappedTwins(arrays, settings)


class SwappedTwins(InsideTheModel):
    def wordings(self, wording: Wording) -> list[Wording]:
        twins = [
            replace(wording, phrases=replace_words(wording.phrases, swap), context=replace_words(wording.context, swap))
            for swap in self.settings["swaps"]
        ]
        return [wording, *twins]
