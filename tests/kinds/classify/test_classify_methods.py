"""The methods on made-up embeddings, in which the attribute is a stronger cue than the class and goes with it."""

import itertools

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from unskew import load_task
from unskew.arrays import unit
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.discovery import propose
from unskew.kinds.classify.measures import Labels, worst_group_accuracy
from unskew.kinds.classify.methods import METHODS, balanced_ridge
from unskew.kinds.classify.methods.anchored import Anchored, FromText
from unskew.kinds.classify.methods.balanced_ridge import _Tuning, fit_balanced_ridge
from unskew.kinds.classify.methods.mixture import place_groups
from unskew.kinds.classify.methods.supervised import Images

WORDS = ["cat", "dog", "fox", "hall", "yard", "shed"]
COLUMNS = {"pet": WORDS[:3], "place": WORDS[3:]}
TASK = load_task({"target": "pet", "columns": {name: {v: [] for v in values} for name, values in COLUMNS.items()}})
GROUPS = np.array(list(itertools.product(range(3), repeat=2)))
AXES = np.eye(24, dtype=np.float32)


def images(seed, count, together):
    rng = np.random.default_rng(seed)
    pets = rng.choice(3, count, p=[0.5, 0.3, 0.2])
    places = np.where(rng.random(count) < together, pets, rng.integers(0, 3, count))
    x = AXES[pets] + 2 * AXES[3 + places] + 0.35 * AXES[0] + 3 * AXES[-1] + rng.normal(0, 0.25, (count, 24))
    return Images(unit(x).astype(np.float32), Labels("pet", COLUMNS, {"pet": pets, "place": places}))


class Embedder:
    """A class's name carries some of its usual place."""

    logit_scale = 100.0

    def texts(self, texts):
        meanings = AXES[:6] + np.vstack([0.6 * AXES[3:6], np.zeros((3, 24))])
        return unit(np.array([[word in text for word in WORDS] for text in texts]) @ meanings).astype(np.float32)


class Evidence:
    def has_labelled(self, split):
        return True

    def labelled(self, split):
        made = images(0, 900, 0.9) if split == "train" else images(1, 300, 0)
        return made.embeddings, made.labels


def worst(classifier):
    test = images(2, 3000, 0)
    return worst_group_accuracy(
        test.labels, Classifier.from_arrays(classifier.arrays).logits(test.embeddings).argmax(axis=1)
    )


ZERO_SHOT = worst(Classifier.linear(Embedder().texts(TASK.class_prompts), np.zeros(3)))


@pytest.mark.parametrize("name", [name for name in METHODS.builtin if name not in ("tod", "anchored", "wise-ft")])
def test_each_baseline_lifts_the_worst_group(name):
    assert ZERO_SHOT < 0.2
    assert worst(METHODS.builtin[name](TASK, Embedder(), 0).fit(Evidence()).fixed) > 0.6


def test_wise_ft_lies_between_its_two_ends():
    mixed, probe = (
        worst(METHODS.builtin[name](TASK, Embedder(), 0).fit(Evidence()).fixed) for name in ("wise-ft", "erm-linear")
    )
    assert ZERO_SHOT < mixed < probe


ROWS = unit(AXES[GROUPS[:, 0]] + AXES[3 + GROUPS[:, 1]])
TEXT = FromText.of(GROUPS, ROWS, ROWS, np.arange(len(ROWS)), 100)
FROM_TEXT = worst(TEXT.from_text())


def test_unlabelled_images_centre_a_text_classifier_even_when_unbalanced():
    unlabelled = images(3, 600, 0.6).embeddings
    mixture = worst(Classifier(*place_groups(ROWS, GROUPS, unlabelled, 100), GROUPS[:, 0]))
    assert mixture > FROM_TEXT + 0.03
    assert worst(TEXT.adapted_to(unlabelled)) > (mixture + FROM_TEXT) / 2
    assert TEXT.adapted_to(images(3, 20, 0).embeddings) is None


def taught(made):
    return TEXT.fitted_to(made.embeddings, made.labels.matrix)


def test_labels_lift_the_text_and_a_few_skewed_ones_do_not_undo_it():
    made = images(4, 900, 0.9)
    ridge = worst(fit_balanced_ridge(made.embeddings, made.labels.matrix, AXES[:3]))
    assert ridge > FROM_TEXT + 0.03
    assert worst(taught(made)) > (ridge + FROM_TEXT) / 2
    assert min(worst(taught(images(seed, 25, 0.8))) for seed in range(4, 9)) > FROM_TEXT - 0.1


def test_missing_attribute_values_are_guessed_and_known_ones_kept():
    made = images(4, 900, 0.9)
    given = made.labels.matrix
    given[100:, 1], given[0, 1] = -1, (given[0, 1] + 1) % 3
    labels = TEXT.completed(made.embeddings, given)
    assert (labels[:100] == given[:100]).all() and (labels[:, 0] == given[:, 0]).all()
    assert (labels == made.labels.matrix).mean() > 0.99


def test_labels_that_cannot_part_class_from_attribute_are_refused():
    method = Anchored(TASK, Embedder(), 0)
    assert "each class has one place" in method._obstacle(images(4, 300, 1).labels.matrix)
    assert method._obstacle(images(4, 300, 0.9).labels.matrix) is None


def test_the_leave_one_out_scores_are_those_of_refitting_with_scikit_learn(monkeypatch):
    made, seen, best = images(6, 60, 0.5), [], _Tuning.best
    monkeypatch.setattr(_Tuning, "best", lambda self, outputs: seen.append(outputs) or best(self, outputs))
    monkeypatch.setattr(balanced_ridge, "_STRETCH", 1)
    x, labels = made.embeddings.astype(float), made.labels.matrix
    fit_balanced_ridge(x, labels, AXES[:3])
    weights, targets = balanced_ridge._equal_groups(labels), np.hstack([np.eye(3)[column] for column in labels.T])
    spread = np.cov(x.T, aweights=weights, ddof=0).trace()
    for row in (0, 17, 59):
        rest = np.arange(60) != row
        refit = Ridge(balanced_ridge._PENALTIES[0] * spread).fit(x[rest], targets[rest], weights[rest])
        expected = refit.predict(x[[row]])[0] - np.average(targets, axis=0, weights=weights)
        np.testing.assert_allclose(seen[0][row], expected, atol=1e-6)


def test_the_worst_groups_gradient_is_its_slope():
    rng = np.random.default_rng(0)
    labels, (scores, step) = images(7, 80, 0.3).labels.matrix, rng.normal(size=(2, 80, 3))
    tuning = _Tuning(labels[:, 0], balanced_ridge._groups(np.column_stack([labels, rng.integers(0, 2, 80)])), scores)
    (before, slopes), (after, _) = tuning._worst(scores), tuning._worst(scores + 1e-7 * step)
    assert (after - before) / 1e-7 == pytest.approx(np.vdot(slopes, step), rel=1e-4)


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
