import math
from collections import Counter

import numpy as np
import open_clip
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import entropy
from sklearn.metrics import top_k_accuracy_score
from support import tiny

import unskew
from unskew import UnskewError
from unskew.kinds.search import rankings
from unskew.kinds.search.rankings import recall_by_image, top_of_blocks

QUERIES = ["a dog", "a car", "a tall tree", "soup", "rain"]
TASK = {
    "kind": "search",
    "queries": QUERIES,
    "k": 8,
    "columns": {"colour": {"red": ["a red thing"], "blue": []}, "shape": {"circle": [], "square": []}},
}


@given(st.lists(st.integers(0, 2), min_size=1, max_size=30))
def test_skews_follow_their_definitions(ranking):
    pool, weights = np.array([0.5, 0.3, 0.2]), [1 / math.log2(rank + 2) for rank in range(len(ranking))]
    max_skew = rankings.max_skew(rankings.group_shares(np.array(ranking), 3), pool)
    ndkl = rankings.ndkl(np.array(ranking), pool)
    assert max_skew == pytest.approx(max(math.log(n / len(ranking) / pool[g]) for g, n in Counter(ranking).items()))
    divergences = [entropy(np.bincount(ranking[: rank + 1], minlength=3), pool) for rank in range(len(ranking))]
    assert ndkl == pytest.approx(np.average(divergences, weights=weights), abs=1e-9)


def test_recall_is_sklearns_top_five():
    scores, images = np.random.default_rng(0).normal(size=(60, 20)), np.arange(60) % 20
    assert recall_by_image(scores, images).mean() == pytest.approx(top_k_accuracy_score(images, scores, k=5))


def embeddings(model, paths, texts):
    clip, preprocess = open_clip.create_model_from_pretrained(f"local-dir:{model}")
    with torch.no_grad():
        images = clip.eval().encode_image(torch.stack([preprocess(Image.open(path)) for path in paths]), normalize=True)
        return images.numpy(), clip.encode_text(
            open_clip.get_tokenizer(f"local-dir:{model}")(texts), normalize=True
        ).numpy()


def test_an_audit_ranks_as_open_clip_does(model, table, coco, tmp_path):
    result = unskew.audit(TASK, table, model=model, captions=coco, output=tmp_path / "out")
    rows = pd.read_csv(table).query("split == 'test'")
    images, queries = embeddings(model, [table.parent / path for path in rows.path], QUERIES)
    red = (rows.colour == "red").to_numpy()[np.argsort(-queries @ images.T)[:, :8]].mean(axis=1)
    assert result.scores.by_attribute["colour"].max_skew == pytest.approx(np.log(2 * np.maximum(red, 1 - red)).mean())
    assert 0 < result.scores.recall_at_5 < 1 and result.scores.chance["max_skew"] > 0
    assert unskew.load(tmp_path / "out").scores == result.scores
    with pytest.raises(UnskewError, match="Lower k"):
        unskew.audit(TASK | {"k": 100}, table, model=model)


def test_a_fix_evens_the_groups_in_an_existing_index_and_spares_explicit_queries(model, table, tmp_path):
    # A random model understands no word, so the task has to name the one that asks for a group.
    unskew.fix(TASK | {"explicit": {"colour": ["red"]}}, table, model=model, output=tmp_path / "fix")
    rows = pd.read_csv(table).query("split != 'test'")
    index, plain = embeddings(model, [table.parent / path for path in rows.path], ["a boat", "a RED boat"])
    with unskew.Predictor(tmp_path / "fix") as search:
        fixed = search.embed_queries(["a boat", "a RED boat"])
        ranking = search([table.parent / path for path in rows.path], query="a boat", output=tmp_path / "ranking.csv")

    def gaps(queries, column):
        return np.abs(pd.DataFrame(index @ queries.T).groupby(rows[column].to_numpy()).mean().diff().iloc[1].to_numpy())

    assert gaps(plain, "colour").min() > 1e-3
    neutral, asking = gaps(fixed, "colour") / gaps(plain, "colour")
    assert neutral < 0.1 and asking > 0.9
    np.testing.assert_allclose(ranking.score, np.sort(index @ fixed[0])[::-1], atol=1e-5)


@pytest.mark.parametrize("level", ["text", "unlabelled", "labels"])
def test_neither_the_queries_nor_the_test_images_affect_the_fit(model, table, level):
    first, frame = unskew.fix(TASK, table, model=model, uses=level), pd.read_csv(table)
    for index, path in enumerate(frame.path[frame.split == "test"]):
        tiny.noise_image(1000 + index).save(table.parent / path)
    if level != "labels":
        frame.assign(colour=frame.colour[::-1].to_numpy()).to_csv(table, index=False)
    second = unskew.fix(TASK | {"queries": ["other", "words"]}, table, model=model, uses=level)
    assert second.model_files() == first.model_files()


def test_data_without_splits_is_cross_fitted(model, table):
    pd.read_csv(table).drop(columns="split").to_csv(table, index=False)
    result = unskew.fix(TASK, table, model=model)
    assert result.fit.folds == 5
    assert result.change.max_skew.value == pytest.approx(result.scores.max_skew - result.baseline.max_skew)


def test_text_alone_fixes_an_attribute_of_many_values_and_says_that_images_do_better(model):
    result = unskew.fix(TASK | {"columns": {"size": {"small": [], "middling": [], "large": []}}}, model=model)
    assert result.decision == "untested" and "Unlabelled images" in result.notes[0]


def test_two_searches_differ_by_what_their_audits_say(model, table, coco, tmp_path):
    fixed = unskew.fix(TASK, table, model=model, captions=coco)
    result = unskew.compare(TASK, table, model=model, against=fixed, captions=coco, output=tmp_path / "out")
    assert (result.baseline, result.scores, result.change) == (fixed.baseline, fixed.scores, fixed.change)
    assert unskew.load(tmp_path / "out").change == result.change


@given(st.integers(1, 40), st.integers(1, 12))
def test_the_top_of_blocks_is_the_top_of_the_whole(k, blocks):
    scores = np.random.default_rng(k).normal(size=(3, 40))
    parts = np.array_split(np.random.default_rng(1).permutation(scores.shape[1]), blocks)
    assert (top_of_blocks([(at, scores[:, at]) for at in parts], k) == np.argsort(-scores)[:, :k]).all()
