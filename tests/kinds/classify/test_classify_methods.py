"""The methods on made-up embeddings, in which the attribute is a stronger cue than the class and goes with it."""

import numpy as np
import pytest
from support.pet_embeddings import COLUMNS, TASK, WORDS, ZERO_SHOT, Embedder, images, worst

from unskew.kinds.classify.discovery import propose
from unskew.kinds.classify.methods import METHODS


class Evidence:
    def has_labelled(self, split):
        return True

    def labelled(self, split):
        made = images(0, 900, 0.9) if split == "train" else images(1, 300, 0)
        return made.embeddings, made.labels


@pytest.mark.parametrize("name", [name for name in METHODS.builtin if name not in ("tod", "anchored", "wise-ft")])
def test_each_baseline_lifts_the_worst_group(name):
    assert ZERO_SHOT < 0.2
    assert worst(METHODS.builtin[name](TASK, Embedder(), 0).fit(Evidence()).fixed) > 0.6


def test_wise_ft_lies_between_its_two_ends():
    mixed, probe = (
        worst(METHODS.builtin[name](TASK, Embedder(), 0).fit(Evidence()).fixed) for name in ("wise-ft", "erm-linear")
    )
    assert ZERO_SHOT < mixed < probe


def test_discovery_names_the_planted_attribute_and_nothing_in_noise():
    made, values = images(5, 900, 0), {"noise": list("abcdef"), "place": COLUMNS["place"]}
    cosines = {"noise": made.embeddings[:, 8:14], "place": made.embeddings[:, 3:6]}
    right = (made.embeddings @ Embedder().texts(TASK.class_prompts).T).argmax(axis=1) == made.labels.classes
    (found,) = propose(cosines, values, made.labels.classes, WORDS[:3], right)
    assert found.attribute == "place"
    assert all(WORDS.index(lead.value) - 3 != WORDS.index(lead.label) for lead in found.leads)
    rng = np.random.default_rng(0)
    assert (
        sum(bool(propose(cosines, values, made.labels.classes, WORDS[:3], rng.permutation(right))) for _ in range(100))
        <= 10
    )
