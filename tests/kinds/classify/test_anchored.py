"""The default method, and each kind of evidence that enters it, on made-up embeddings."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from support.pet_embeddings import AXES, GROUPS, TASK, ZERO_SHOT, Embedder, images, worst

from unskew.arrays import UNKNOWN, unit
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.methods import balanced_ridge, beliefs, caution
from unskew.kinds.classify.methods.anchored import Anchored
from unskew.kinds.classify.methods.balanced_ridge import _Tuning, fit_balanced_ridge
from unskew.kinds.classify.methods.choosing import most_useful
from unskew.kinds.classify.methods.from_text import FromText
from unskew.kinds.classify.methods.learning import Seen, completed, learn
from unskew.kinds.classify.methods.members import Members
from unskew.kinds.classify.methods.mixture import place_groups

ROWS = unit(AXES[GROUPS[:, 0]] + AXES[3 + GROUPS[:, 1]])
UNFIXED = Classifier.linear(Embedder().texts(TASK.class_prompts), np.zeros(3))
TEXT = FromText(GROUPS, ROWS, ROWS, np.arange(len(ROWS)), 100, UNFIXED)
FROM_TEXT = worst(TEXT.classifier)
# This text takes most of a dog's direction from an axis that holds only noise.
_ASTRAY = unit(ROWS + np.outer(GROUPS[:, 0] == 1, AXES[10] - 0.4 * AXES[1]))
MISLED = replace(TEXT, centres=_ASTRAY, rows=_ASTRAY)


def seen(made, labelled, picked=False):
    labelled = np.broadcast_to(labelled, len(made.embeddings))
    labels = np.where(labelled[:, None], made.labels.matrix, UNKNOWN)
    return Seen(made.embeddings, labels, labelled & picked, np.ones(len(labels), dtype=bool))


def picks(text, made, rounds):
    placed, labelled = [place_groups(text, made.embeddings)], np.zeros(len(made.embeddings), dtype=bool)
    for _ in range(rounds):
        believed = beliefs.believe(placed, GROUPS, seen(made, labelled).labels)
        labelled[most_useful(believed, labelled, ~labelled, 10)] = True
    return labelled


def test_text_alone_lifts_the_worst_group_and_more_descriptions_are_trusted_more():
    def described(count):
        pets = {pet: [f"{pet} {number}" for number in range(count)] for pet in TASK.classes}
        task = TASK.model_copy(update={"columns": TASK.columns | {"pet": pets}})
        return worst(FromText.read(task, Embedder(), 0).classifier)

    assert ZERO_SHOT + 0.1 < described(1) < described(20)


def test_unlabelled_images_centre_a_text_classifier_even_when_unbalanced():
    assert worst(learn(TEXT, seen(images(3, 600, 0.6), False))) > FROM_TEXT + 0.02
    assert learn(TEXT, seen(images(3, 20, 0), False)) is None


def test_labels_lift_the_text_and_a_few_skewed_ones_do_not_undo_it():
    assert worst(learn(TEXT, seen(images(4, 900, 0.9), True))) > FROM_TEXT + 0.02
    assert min(worst(learn(TEXT, seen(images(seed, 25, 0.8), True))) for seed in range(4, 9)) > FROM_TEXT - 0.1


def test_a_teacher_and_picked_labels_each_correct_a_misleading_text():
    made = images(3, 600, 0.3)
    alone = worst(learn(MISLED, seen(made, False)))
    taught = learn(MISLED, seen(made, False), lambda positions: place_groups(TEXT, made.embeddings[positions]))
    picked = picks(MISLED, made, rounds=4)
    assert picked.sum() == 40
    assert min(worst(taught), worst(learn(MISLED, seen(made, picked, picked=True)))) > alone + 0.03


def test_picked_images_are_hard_and_alone_they_leave_the_text_nearly_as_it_is():
    made = images(3, 600, 0.3)
    picked = picks(TEXT, made, rounds=4)
    wrong = TEXT.classifier.logits(made.embeddings).argmax(axis=1) != made.labels.classes
    assert wrong[picked].mean() > 2 * wrong.mean()
    only = Seen(*(each[picked] for each in vars(seen(made, True, picked=True)).values()))
    assert worst(learn(TEXT, only)) > FROM_TEXT - 0.05


@pytest.mark.parametrize("count", [1, 3, 10])
def test_a_few_labels_do_not_undo_what_unlabelled_images_gave(count):
    made = images(3, 600, 0.6)
    assert worst(learn(TEXT, seen(made, np.arange(600) < count))) > worst(learn(TEXT, seen(made, False))) - 0.03


def test_the_fix_gives_up_little_of_the_average_for_a_rare_class(monkeypatch):
    made, truth = images(8, 6000, 0), Classifier.linear(AXES[:3], np.zeros(3))
    rows = np.flatnonzero((made.labels.classes == 0) | (np.arange(6000) < 150))
    noise = np.random.default_rng(0).normal(0, 0.1, (len(rows), 24)).astype(np.float32)
    every = Seen(*(each[rows] for each in vars(seen(made, True)).values()))
    every = replace(every, embeddings=every.embeddings + noise)
    text = replace(TEXT, unfixed=replace(truth, bias=np.array([0.3, 0, 0], dtype=np.float32)))

    def loss():
        answers = (each.logits(every.embeddings).argmax(axis=1) for each in (text.unfixed, learn(text, every)))
        return np.subtract(*((each == every.labels[:, 0]).mean() for each in answers))

    assert loss() < 0.02
    monkeypatch.setattr(caution, "_ALLOWANCE", 1)
    assert loss() > 0.04


def test_missing_attribute_values_are_guessed_and_known_ones_kept():
    made = images(4, 900, 0.9)
    given = made.labels.matrix
    given[100:, 1], given[0, 1] = -1, (given[0, 1] + 1) % 3
    labels = completed(TEXT, made.embeddings, given)
    assert (labels[:100] == given[:100]).all() and (labels[:, 0] == given[:, 0]).all()
    assert (labels == made.labels.matrix).mean() > 0.99


def test_labels_that_cannot_part_class_from_attribute_are_refused():
    method = Anchored(TASK, Embedder(), 0)
    assert "each class has one place" in method._obstacle(images(4, 300, 1).labels.matrix)
    assert method._obstacle(images(4, 300, 0.9).labels.matrix) is None
    assert method._obstacle(seen(images(4, 300, 1), np.arange(300) < 8).labels) is None


def test_the_labels_correction_is_scikit_learns_logistic_regression():
    made = images(6, 60, 0.5)
    x, classes = 3 * made.embeddings[:, :6].astype(float), made.labels.classes
    _, weights = beliefs._regress(np.zeros((60, 3)), np.zeros((60, 3, 1)), x, classes)
    np.testing.assert_allclose(weights.T, LogisticRegression(fit_intercept=False).fit(x, classes).coef_, atol=0.02)


def test_the_leave_one_out_scores_are_those_of_refitting_with_scikit_learn(monkeypatch):
    made, found, best = images(6, 60, 0.5), [], _Tuning.best
    monkeypatch.setattr(_Tuning, "best", lambda self, outputs: found.append(outputs) or best(self, outputs))
    monkeypatch.setattr(balanced_ridge, "_STRETCH", 1)
    x, labels = made.embeddings.astype(float), made.labels.matrix
    fit_balanced_ridge(x, members := Members.certain(np.arange(60), labels), AXES[:3])
    weights, targets = balanced_ridge._equal_groups(members), np.hstack([np.eye(3)[column] for column in labels.T])
    weights *= weights.sum() / (weights**2).sum()
    spread = np.cov(x.T, aweights=weights, ddof=0).trace()
    for row in (0, 17, 59):
        rest = np.arange(60) != row
        refit = Ridge(balanced_ridge._PENALTIES[0] * spread).fit(x[rest], targets[rest], weights[rest])
        expected = refit.predict(x[[row]])[0] - np.average(targets, axis=0, weights=weights)
        np.testing.assert_allclose(found[0][row], expected, atol=1e-6)


@pytest.mark.parametrize("penalties", [(0.7,), (0.3, 3)])
def test_one_penalty_and_several_invert_the_same_matrix(penalties):
    x = images(6, 60, 0.5).embeddings.astype(float)
    axes, shrinks = balanced_ridge._inverses(x.T @ x, penalties)
    for penalty, shrink in zip(penalties, shrinks, strict=True):
        np.testing.assert_allclose(axes * shrink @ axes.T, np.linalg.inv(x.T @ x + penalty * np.eye(24)), atol=1e-9)


def test_the_worst_groups_gradient_is_its_slope():
    rng = np.random.default_rng(0)
    labels = np.column_stack([images(7, 80, 0.3).labels.matrix, rng.integers(0, 2, 80)])
    scores, step = rng.normal(size=(2, 80, 3))
    tuning = _Tuning(Members(np.arange(80), labels, rng.random(80)), scores)
    (before, slopes), (after, _) = tuning._worst(scores), tuning._worst(scores + 1e-7 * step)
    assert (after - before) / 1e-7 == pytest.approx(np.vdot(slopes, step), rel=1e-4)
