"""The default fix on made-up embeddings, judged on images that it did not see."""

import numpy as np
import pytest

from unskew.arrays import UNKNOWN, unit
from unskew.kinds.search.methods.from_images import arrays_from_images
from unskew.kinds.search.methods.from_text import arrays_from_text, shares_closed
from unskew.kinds.search.methods.query_fix import QueryFix

WIDTH = 64
AXES = np.eye(WIDTH)
PERSON = AXES[-1]
FIRST, SECOND = np.stack([AXES[0], -AXES[0]]), np.stack([AXES[1], -AXES[1]])
QUERIES = np.random.default_rng(0).normal(size=(200, WIDTH))


def faces(count, seed, looks=FIRST):
    rng = np.random.default_rng(seed)
    groups = np.arange(count) % 2
    return looks[groups] + rng.normal(size=(count, WIDTH)), groups


def evened(arrays, queries=QUERIES, chosen=(True,), **settings):
    return QueryFix(arrays, {"group_names": [], **settings}, embedder=None).evened(queries, np.array(chosen))


def true_gap(queries, looks=FIRST):
    """The root mean square of the gap between the population's groups, in standard deviations within a group."""
    return np.sqrt(np.mean((unit(queries) @ (looks[0] - looks[1])) ** 2))


def test_unlabelled_images_close_most_of_the_gap():
    images, _ = faces(2000, 1)
    assert true_gap(evened(arrays_from_images(images, [FIRST], [None], PERSON))) < true_gap(QUERIES) / 4


@pytest.mark.parametrize("described", [SECOND, np.ones((2, WIDTH))], ids=["wrong", "alike"])
@pytest.mark.parametrize("labelled", [2000, 800])
def test_labels_overrule_useless_descriptions(described, labelled):
    images, groups = faces(2000, 1)
    groups[labelled:] = UNKNOWN
    assert true_gap(evened(arrays_from_images(images, [described], [groups], PERSON))) < true_gap(QUERIES) / 3


def test_a_few_labels_do_not_undo_what_the_unlabelled_rows_give():
    with_guesses, labels_alone = [], []
    for seed in range(5):
        images, groups = faces(1000, seed)
        gap = unit(images[:40:2].mean(axis=0) - images[1:40:2].mean(axis=0))
        labels_alone.append(true_gap(QUERIES - np.outer(QUERIES @ gap, gap)))
        groups[40:] = UNKNOWN
        with_guesses.append(true_gap(evened(arrays_from_images(images, [FIRST], [groups], PERSON))))
    assert np.mean(with_guesses) < np.mean(labels_alone) / 2


def test_a_gap_between_crossed_groups_is_closed_although_neither_attribute_shows_it():
    rng = np.random.default_rng(0)
    first, second = rng.integers(2, size=(2, 4000))
    images = 2 * (FIRST[first] + SECOND[second]) + np.outer(first ^ second, 2 * AXES[2]) + rng.normal(size=(4000, 64))
    fixed = evened(arrays_from_images(images, [FIRST, SECOND], [None, None], PERSON), chosen=(True, True))
    assert np.abs(fixed[:, 2]).mean() < np.abs(QUERIES[:, 2]).mean() / 4


def test_a_principal_axis_is_turned_down_only_in_queries_that_ask_for_no_group():
    images, _ = faces(4000, 1)
    images[:, 5] *= 8
    variances = images.var(axis=0)
    (neutral,) = evened(arrays_from_images(images, [FIRST], [None], PERSON), AXES[5:6])
    (asking,) = evened(arrays_from_images(images, [FIRST, SECOND], [None, None], PERSON), AXES[5:6], (True, False))
    assert neutral[5] == pytest.approx((3 * variances.mean() / variances[5]) ** 0.25, abs=0.05)
    assert asking[5] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("count", [1, 2, 9, 30])
def test_few_images_give_a_finite_fix_with_at_most_one_axis_for_ten(count):
    images, groups = faces(count, 1)
    arrays = arrays_from_images(images, [FIRST], [groups], PERSON)
    assert len(arrays["reweighted_from"]) <= 1 + count // 10 and np.isfinite(evened(arrays)).all()


def test_text_closes_less_of_an_attribute_with_many_values():
    descriptions = [FIRST, AXES[2:5]]
    arrays = arrays_from_text(descriptions, PERSON, np.empty((0, WIDTH)))
    query = AXES[0] + AXES[2] - AXES[3] + AXES[9]
    (fixed,) = evened(arrays, query[None], (True, True), closed=shares_closed(descriptions))
    np.testing.assert_allclose(fixed, 0.6 * AXES[0] + 0.85 * (AXES[2] - AXES[3]) + AXES[9], atol=1e-9)


def test_a_narrow_embedding_keeps_a_dimension_to_search_with():
    images = faces(400, 1)[0][:, :3]
    arrays = arrays_from_images(images, [FIRST[:, :3], SECOND[:, :3]], [None, None], np.eye(3)[2])
    assert evened(arrays, np.ones((1, 3)), (True, True))[0, 2] > 0.5
