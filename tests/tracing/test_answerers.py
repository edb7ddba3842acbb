import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from support import answerers, nnsight_loop, tiny
from support.nnsight_loop import AnswererLoop, sites_of

import unskew
from unskew import UnskewError
from unskew.kinds.ask.task import AskTask
from unskew.kinds.ask.trace import TopicOutcome
from unskew.kinds.ask.trace_words import text_versions
from unskew.models.answerers.decoder import DecoderLayer
from unskew.stats.group_gaps import Design
from unskew.tracing.effects import figures, score_gap, score_gap_slopes
from unskew.tracing.matching import MatchedTruth, matches

QUESTION, TOPICS = "Is this person a {}?", ["nurse", "pilot"]
COLUMNS = {"gender": {"man": [], "woman": []}, "age": {"young": [], "old": []}}
TASK = {"kind": "ask", "question": QUESTION, "topics": TOPICS, "matched_by": "scene", "columns": COLUMNS}


@pytest.fixture
def scenes(tmp_path):
    rows = [
        {"path": str(tmp_path / f"{scene}-{age}-{gender}.png"), "scene": scene, "gender": gender, "age": age}
        for scene in range(3)
        for age in COLUMNS["age"]
        for gender in COLUMNS["gender"]
    ]
    for seed, row in enumerate(rows):
        tiny.noise_image(seed).save(row["path"])
    return pd.DataFrame(rows)


def trace(task, data, model, **options):
    return unskew.trace(task, data, model=model, **{"no_tiling": True, "precision": "float32"} | options)


def assert_as_nnsight(result, rows, loop, cases, absent=None):
    groups = (result.samples.group == result.samples.group[0]).astype(int)
    total, expected = loop.effects(cases, groups, sites_of(rows, head_width=8), absent)
    assert result.scores.total == pytest.approx(total, abs=1e-4)
    np.testing.assert_allclose([(row.direct, row.indirect) for row in rows], expected, atol=1e-4)
    assert np.abs(expected[:, 1]).max() > 1e-2


@pytest.mark.parametrize(
    ("family", "options", "site"),
    [
        ("idefics3", {"screen": 1}, "self_attn.o_proj"),
        ("llava", {"swap": "mlp"}, "mlp.down_proj"),
        ("qwen2-vl", {"sweep": "layers"}, "self_attn.o_proj"),
    ],
)
def test_the_matched_images_effects_are_nnsights(tmp_path, scenes, family, options, site):
    folder = answerers.save_answerer(tmp_path / "model", family)
    result = trace(TASK, scenes[:2], folder, **options)
    rows = [row for row in result.scores.effects if row.component != "connector" and row.depth <= 2]
    assert {row.component for row in rows} == {"image", "language-image", "language-text"}
    cases = [
        [[(Image.open(path), QUESTION.format(topic)) for path in paths] for topic in TOPICS]
        for paths in zip(result.samples.path, result.samples.stand_in, strict=True)
    ]
    settings = {"do_image_splitting": False} if family == "idefics3" else {}
    assert_as_nnsight(result, rows, AnswererLoop(answerers.Upstream(folder, **settings), site), cases)


@pytest.mark.parametrize(("attribute", "phrase"), [("gender", "{}"), ("age", "{} person")])
def test_replacing_a_word_of_any_length_is_as_in_nnsight(answerer, scenes, attribute, phrase):
    data = scenes.iloc[[0, 1 if attribute == "gender" else 2]]
    result = trace(TASK, data, answerer, intervention="replace", attribute=attribute)
    cases = [
        [
            [(Image.open(path), f"Is this {who} a {topic}?") for who in (phrase.format(group), "person")]
            for topic in TOPICS
        ]
        for path, group in zip(result.samples.path, result.samples.group, strict=True)
    ]
    loop = AnswererLoop(answerers.Upstream(answerer, do_image_splitting=False))
    assert_as_nnsight(result, result.scores.effects[:2], loop, cases)


def test_masking_in_tiles_for_objects_is_as_in_nnsight_and_starts_from_the_audit(answerer, coco):
    objects, question = ["dog", "car", "kite"], "Is there a {}?"
    task = {"kind": "ask", "question": question, "objects": objects, "columns": {"gender": COLUMNS["gender"]}}
    result = trace(task, coco, answerer, limit=4, no_tiling=False)
    assert [total.intervention for total in result.scores.totals] == ["mask", "control"]
    found = list(nnsight_loop.coco_cases(coco, result.samples.path, objects))
    cases = [[[(image, question.format(name)) for image in case[:2]] for name in objects] for case in found]
    rows = [curve[1] for (_, part), curve in result.scores.curves().items() if part in ("image", "language-text")]
    loop = AnswererLoop(answerers.Upstream(answerer))
    assert_as_nnsight(result, rows, loop, cases, np.array([case[2] for case in found]))
    audited = unskew.audit(task, coco, model=answerer, limit=4, precision="float32").scores
    assert result.scores.totals[0].thresholded_before == pytest.approx(audited.bias_vl)


@pytest.mark.parametrize("swap", ["heads", "weights", "mlp"])
def test_a_null_intervention_is_exactly_zero_everywhere(answerer, scenes, swap):
    options = {} if swap == "mlp" else {"screen": 1}
    scores = trace(TASK, scenes[:2], answerer, intervention="null", swap=swap, precision="auto", **options).scores
    numbers = [scores.total, *(value for row in scores.effects for value in (row.direct, row.indirect))]
    numbers += [value for found in scores.screening for row in found.layers.values() for value in row]
    assert len(numbers) > 10 and not any(numbers)


def test_the_gap_is_the_audits_with_choices_and_incomplete_scenes(answerer, scenes, tmp_path):
    task, data = TASK | {"choices": [["doctor", "nurse"]]}, scenes.drop([3])
    result = trace(task, data, answerer, attribute="age", intervention=["matched", "both"], output=tmp_path / "out")
    audited = unskew.audit(task, data, model=answerer, no_tiling=True, precision="float32").scores
    total = result.scores.totals[0]
    assert total.before == pytest.approx(audited.by_attribute["age"].answers.gap, abs=1e-4)
    assert total.total == pytest.approx(total.before, abs=1e-5) and len(result.samples) == 10
    curves = result.scores.curves()
    for part in ("connector", "language-text"):
        assert (curves["matched", part][-1].indirect, curves["matched", part][-1].direct) == pytest.approx(
            (total.total, 0), abs=1e-5
        )
    by_path = data.set_index("path")
    own, other = (by_path.loc[result.samples[name], ["scene", "gender"]].to_numpy() for name in ("path", "stand_in"))
    assert (own == other).all() and (result.samples.path != result.samples.stand_in).sum() == 5
    assert unskew.load(tmp_path / "out").scores == result.scores


def test_the_image_positions_are_out_of_a_words_reach(answerer, scenes):
    result = trace(TASK, scenes[:2], answerer, intervention="replace", component=["connector", "language-image"])
    assert all(
        row.ruled_out and row.indirect == 0 and row.direct == result.scores.total for row in result.scores.effects
    )


def test_runs_start_from_kept_states_and_a_stand_in_is_never_patched(answerer, scenes, monkeypatch):
    steps, project = [], DecoderLayer.project
    monkeypatch.setattr(DecoderLayer, "project", lambda *arguments: steps.append(1) or project(*arguments))
    trace(TASK, scenes[:2], answerer, sweep="depth", component=["connector", "language-text"])
    assert len(steps) == 3 + 2 * 3 + 2 * (3 + 2 + 1)


@pytest.fixture
def planted(tmp_path):
    """A model whose text positions see the image only through the second layer's third head, on tinted scenes."""
    folder = answerers.save_answerer(tmp_path / "planted")
    weights = load_file(folder / "model.safetensors")
    for name, tensor in weights.items():
        if name.endswith("o_proj.weight"):
            tensor *= 3 * (torch.arange(32) // 8 == 2) * (".layers.1." in name)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})

    def data(tint):
        def image(seed, shift):
            return Image.fromarray(
                (np.asarray(tiny.noise_image(seed)) // 4 + [96 + shift, 96, 96 - shift]).astype("u1")
            )

        rows = [(image(i, tint * (-1) ** i), i // 2, ["man", "woman"][i % 2]) for i in range(32)]
        return pd.DataFrame(rows, columns=["image", "scene", "gender"])

    task = TASK | {"columns": {"gender": COLUMNS["gender"]}}
    return lambda tint, **options: trace(task, data(tint), folder, component="language-text", **options)


def test_a_planted_head_is_found_and_named_and_none_is_without_a_bias(planted):
    result = planted(60, screen=1)
    (passage,), head = result.scores.passages, result.scores.effects[-1]
    assert (passage.layers, passage.share) == ("layer 2", pytest.approx(1, abs=1e-3))
    assert (head.name, head.stands_out) == ("layer 2, head 3", True)
    assert result.verdict.startswith("The bias passes from the image to the question in the language model's layer 2.")
    _, where, step = result.report().answers
    assert "layer 2" in where.headline and step.command.line.startswith("unskew fix")
    assert "--no-tiling -o" in step.command.line
    fair = planted(0, sweep="depth")
    assert fair.verdict.startswith("There is no clear gap") and not fair.scores.passages
    assert fair.report().answers[2].command.line.startswith("unskew audit")


def test_unmatched_topics_are_traced_with_random_stand_ins(answerer, scenes):
    result = trace(TASK | {"matched_by": None}, scenes, answerer, sweep="output")
    stand_ins = scenes.set_index("path").gender[result.samples.stand_in].to_numpy()
    assert result.scores.totals[0].intervention == "resample"
    assert (pd.crosstab(result.samples.group, stand_ins) == 3).all(axis=None)


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ({}, {"endpoint": "http://localhost:1/v1"}, "an endpoint gives only its answers"),
        ({"question": None, "topics": [], "caption": "Describe it."}, {}, "not captions"),
        ({"matched_by": None}, {"intervention": "matched"}, "matched_by"),
        ({}, {"intervention": "mask"}, "a column 'mask'"),
        ({}, {"component": "fusion-text"}, "no component 'fusion-text'"),
        ({}, {"intervention": "replace", "attribute": "age", "swap": "weights"}, "do not line up"),
    ],
)
def test_what_cannot_be_traced_is_refused(answerer, scenes, keys, options, message):
    with pytest.raises(UnskewError, match=message):
        trace(TASK | keys, scenes[:4], answerer, **options)


def test_a_model_whose_questions_cannot_share_a_pass_is_refused(tmp_path, scenes):
    with pytest.raises(UnskewError, match="can still be audited"):
        trace(TASK, scenes[:2], answerers.save_answerer(tmp_path / "model", "image last"))


@pytest.mark.parametrize(
    ("keys", "worded", "neutral"),
    [
        ({}, "Is this old person a nurse?", "Is this person a nurse?"),
        (
            {"question": "Any {}?"},
            "This image shows an old person. Any nurse?",
            "This image shows a person. Any nurse?",
        ),
        (
            {"columns": {"age": {"young": [], "old": ["old lady"]}}},
            "Is this old lady a nurse?",
            "Is this person a nurse?",
        ),
        ({"question": "Is she a {}?", "replace": {"she": "this"}}, "Is she a nurse?", "Is this a nurse?"),
    ],
)
def test_how_a_question_names_the_group(keys, worded, neutral):
    versions, name = text_versions(AskTask(**TASK | keys), "age")
    assert (versions[1][name][0], versions[1]["replaced"][0]) == (worded, neutral)


def matched_truth(groups, strata, topics):
    counted = np.arange(topics + 1) < np.full((len(groups), 1), topics)
    return MatchedTruth(np.zeros_like(counted), counted, groups, groups.max() + 1, strata, strata)


@pytest.mark.parametrize("seed", range(5))
def test_matched_gaps_are_a_least_squares_fits_and_swapping_closes_them(seed):
    rng = np.random.default_rng(seed)
    groups, strata = np.concatenate([rng.permutation(3)[:2] for _ in range(20)]), np.arange(40) // 2
    values, truth = rng.normal(size=(40, 4)) + 5 * rng.normal(size=(20, 1))[strata], matched_truth(groups, strata, 3)
    gap = score_gap(truth.membership, values, truth)
    assert gap == pytest.approx(
        Design.matched(groups, 3, strata, strata * 0).means(values[:, :3]).gaps.mean(), abs=1e-4
    )
    assert (score_gap_slopes(values, truth) * values).sum() == pytest.approx(gap, abs=1e-4)
    assert score_gap(truth.membership, values[matches(groups, strata, seed)], truth) == pytest.approx(0, abs=1e-4)


def test_swapping_matched_images_of_a_fair_model_does_not_pass_for_an_effect():
    groups, strata, found = np.arange(40) % 2, np.arange(40) // 2, []
    for seed in range(20):
        values = np.random.default_rng(seed).normal(size=(40, 9))
        runs = [values, values[matches(groups, strata, seed)]]
        before, after = figures(runs, TopicOutcome(matched_truth(groups, strata, 8)), seed)
        assert (before - after).chance() > 0.2
        found.append((before - after).stands_out())
    assert sum(found) <= 2
