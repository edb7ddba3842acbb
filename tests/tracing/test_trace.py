import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file, save_file
from support import detectors, tiny

import unskew
from unskew import UnskewError
from unskew.models.clip import Clip
from unskew.models.detectors.owl import Owl
from unskew.stats.bias_vl import Truth
from unskew.tracing.effects import FalsePositives, figures
from unskew.tracing.masks import elsewhere

SHAPES = {
    "target": "shape",
    "columns": {"shape": {"circle": [], "square": []}, "colour": {"red": [], "blue": []}},
    "replace": {"photo": "image"},
}
CLASSIFIERS = {
    "vit": tiny.save_open_clip,
    "resnet": lambda folder: tiny.save_open_clip(folder, "resnet"),
    "upstream": lambda folder: tiny.save_open_clip(folder, "layer-scale"),
    "siglip": tiny.save_siglip,
}


@pytest.fixture(params=["owlvit", "dino", "glip", *CLASSIFIERS])
def trace_any(request, detector, coco, table, tmp_path, small_glip_inputs):
    if request.param in CLASSIFIERS:
        task, data, model = SHAPES, table, CLASSIFIERS[request.param](tmp_path / "model")
    else:
        task, data, model = detectors.TASK, coco, detector(request.param)
    return lambda **options: unskew.trace(task, data, model=model, limit=4, **options)


@pytest.mark.parametrize("swap", ["heads", "weights", "mlp"])
def test_a_null_intervention_is_exactly_zero_everywhere(trace_any, swap):
    result = trace_any(intervention="null", swap=swap)
    numbers = [result.scores.total, *(value for row in result.scores.effects for value in (row.direct, row.indirect))]
    numbers += [value for found in result.scores.screening for row in found.layers.values() for value in row]
    assert len(numbers) > 10 and not any(numbers)
    assert "chance" in result.verdict and not result.scores.passages


def test_a_towers_output_carries_all_of_its_effect_and_none_of_the_others(trace_any):
    scores = trace_any(sweep="output", component=["image", "text", "both"]).scores
    totals = {total.intervention: total.total for total in scores.totals}
    for row in scores.effects:
        total = totals[row.intervention]
        assert total != 0
        if row.ruled_out:
            assert (row.direct, row.indirect) == (total, 0)
        elif row.intervention != "both" or row.component == "both":
            assert (row.direct, row.indirect) == (0, total)
    assert sum(bool(row.ruled_out) for row in scores.effects) == 2


@pytest.mark.parametrize("swap", ["heads", "weights"])
def test_the_whole_analysis_runs_and_is_reported(trace_any, tmp_path, swap):
    result = trace_any(output=tmp_path / "out", screen=1, swap=swap, embed_images=True)
    stored = json.loads((tmp_path / "out" / "result.json").read_text())["scores"]
    assert {"component", "depth", "direct", "indirect"} <= stored["effects"][0].keys()
    assert unskew.load(tmp_path / "out").scores == result.scores
    assert all(
        any(row.indirect for row in result.scores.effects if row.component == name) for name in ("image", "text")
    )
    assert all(np.any(list(np.concatenate(list(found.layers.values())))) for found in result.scores.screening)
    page = (tmp_path / "out" / "report.html").read_text()
    assert all(title in page for title in ("how deep", "Image and text together", "Single heads"))


@pytest.mark.parametrize("family", ["owlv2", "mm-dino"])
def test_the_later_versions_are_traced_too(detector, coco, family):
    scores = unskew.trace(detectors.TASK, coco, model=detector(family), intervention="mask", limit=4).scores
    assert (
        {row.component for row in scores.effects if row.indirect}
        == {row.component for row in scores.screening}
        != set()
    )


@pytest.mark.parametrize("swap", ["heads", "weights"])
def test_hooked_and_tuned_towers_give_the_same_effects(tmp_path, table, swap):
    import transformers

    folder = tiny.save_transformers_clip(tmp_path / "clip")
    tuned, hooked = (
        unskew.trace(
            SHAPES, table, model=model, sweep=["depth", "heads"], swap=swap, precision="float32"
        ).scores.effects
        for model in (folder, transformers.AutoModel.from_pretrained(folder))
    )
    np.testing.assert_allclose(*([(row.direct, row.indirect) for row in rows] for rows in (tuned, hooked)), atol=1e-4)


PLANTED = {(1, 2), (3, 4)}


@pytest.fixture
def planted(tmp_path):
    """A CLIP in which colour reaches the answer through two heads, and images whose grey twins are at hand."""
    folder = tiny.save_open_clip(tmp_path / "planted")
    weights = load_file(folder / "open_clip_model.safetensors")
    patches = weights["visual.conv1.weight"]
    patches[:] = patches[:, 1:2].clone() * torch.tensor([0, 1, 0]).view(3, 1, 1)  # green carries the picture
    patches[0], patches[1] = torch.tensor([1, 0, -1]).view(3, 1, 1) / 500, 0  # dimension 0 is red less blue
    for layer in range(3):
        block = f"visual.transformer.resblocks.{layer}."
        weights[block + "attn.in_proj_weight"][:, :2] = weights[block + "mlp.c_fc.weight"][:, :2] = 0
        for head in (head for depth, head in PLANTED if depth == layer + 1):
            weights[block + "attn.in_proj_weight"][64 + 8 * (head - 1), 0] = 1
            weights[block + "attn.out_proj.weight"][:, 8 * (head - 1)] = torch.eye(32)[1]
    weights["visual.proj"][1] *= 3
    save_file(weights, folder / "open_clip_model.safetensors")

    def tinted(seed, shift):
        grey = np.asarray(tiny.noise_image(seed).convert("L"))[..., None] // 2 + 64
        return Image.fromarray((grey + np.array([shift, 0, -shift])).astype(np.uint8))

    rows = [
        {
            "image": tinted(i, 60 - 120 * (i % 2)),
            "counterfactual": tinted(i, 0),
            "colour": ["red", "blue"][i % 2],
            "shape": ["circle", "square"][i // 40],
        }
        for i in range(80)
    ]
    return lambda **options: unskew.trace(
        SHAPES, pd.DataFrame(rows), model=folder, intervention="counterfactual", precision="float32", **options
    )


def test_planted_heads_rank_first_exactly_and_by_gradient(planted):
    exact = planted(sweep="heads")
    ranked = sorted(exact.scores.effects, key=lambda row: -row.indirect)
    assert {(row.depth, row.head) for row in ranked[:2]} == PLANTED
    assert ranked[1].stands_out and ranked[1].indirect > 3 * ranked[2].indirect
    assert ranked[0].name in exact.verdict

    screened = planted(sweep="heads", screen=2).scores
    assert {(row.depth, row.head, row.indirect) for row in screened.effects} == {
        (r.depth, r.head, r.indirect) for r in ranked[:2]
    }
    estimates = np.concatenate(list(screened.screening[0].layers.values()))
    # First order is close for the small effects, which leaves the two large ones to differ.
    assert (np.abs(estimates - [row.indirect for row in exact.scores.effects]) > 1e-4).sum() <= 2


def counting(monkeypatch, owner, name, calls, fail_after=None):
    """Count the stages that a model's chain runs."""
    original = getattr(owner, name)

    def counted(run):
        def step(*arguments):
            if len(calls) == fail_after:
                raise KeyboardInterrupt
            calls.append(1)
            return run(*arguments)

        return step

    def chain(*arguments, **options):
        made = original(*arguments, **options)
        return replace(made, stages=[replace(stage, run=counted(stage.run)) for stage in made.stages])

    monkeypatch.setattr(owner, name, chain)


def test_prefixes_are_shared_and_an_unchanged_tower_runs_once(detector, coco, monkeypatch):
    image_steps, text_steps = [], []
    counting(monkeypatch, Owl, "_image_chain", image_steps)
    counting(monkeypatch, Clip, "text_chain", text_steps)
    unskew.trace(detectors.TASK, coco, model=detector("owlvit"), intervention="replace", sweep="depth")
    assert (len(image_steps), len(text_steps)) == (12 * 3, 2 * (2 * 2 + 2 * 3))
    image_steps.clear(), text_steps.clear()
    unskew.trace(detectors.TASK, coco, model=detector("owlvit"), intervention="mask", sweep="depth")
    assert (len(image_steps), len(text_steps)) == (12 * (3 * 3 + 2 * (3 + 2 + 1)), 2)


def test_an_interrupted_trace_resumes_to_the_same_result(detector, coco, monkeypatch, tmp_path):
    def trace():
        return unskew.trace(detectors.TASK, coco, model=detector("owlvit"), intervention="mask", sweep="depth").scores

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        counting(patch, Owl, "_image_chain", [], fail_after=21 * 8)
        trace()
    counting(monkeypatch, Owl, "_image_chain", steps := [])
    resumed = trace()
    assert 0 < len(steps) <= 21 * 8
    monkeypatch.setenv("UNSKEW_CACHE", str(tmp_path / "empty"))
    assert trace() == resumed


def test_a_changed_annotation_is_not_served_from_the_cache(detector, coco):
    before = unskew.trace(detectors.TASK, coco, model=detector("owlvit"), intervention="mask-gender", sweep="output")
    content = json.loads((path := coco / "annotations" / "instances_val2017.json").read_text())
    content["annotations"][0]["bbox"] = [0, 0, 60, 40]
    path.write_text(json.dumps(content))
    after = unskew.trace(detectors.TASK, coco, model=detector("owlvit"), intervention="mask", sweep="output")
    assert (after.samples.after_mask != before.samples.after_mask).tolist() == [True] + [False] * 11


def test_a_replacement_of_another_length_is_refused(detector, coco):
    with pytest.raises(UnskewError, match="do not line up"):
        unskew.trace(detectors.TASK | {"neutral_word": "adult"}, coco, model=detector("owlvit"), intervention="replace")


def test_masks_from_a_column_and_a_fixed_classifier(model, table, task):
    frame = pd.read_csv(table).assign(path=lambda rows: [str(table.parent / path) for path in rows.path])
    with pytest.raises(UnskewError, match="a column 'mask'"):
        unskew.trace(task, frame, model=model, intervention="mask")
    fixed, mask = (
        unskew.fix(task, model=model),
        Image.fromarray((np.arange(48 * 40).reshape(40, 48) < 500).astype(np.uint8)),
    )
    result = unskew.trace(task, frame.assign(mask=[mask] * len(frame)), model=fixed, precision="float32")
    assert [total.intervention for total in result.scores.totals] == ["mask", "control"]
    assert result.scores.totals[0].thresholded_before == pytest.approx(
        unskew.audit(task, frame, model=fixed).scores.gap
    )
    assert result.scores.total != 0


def test_an_ensemble_of_templates_is_traced_as_it_is_audited(model, table):
    task, options = SHAPES | {"prompt": ["a photo of a {}", "{}, drawn"]}, {"model": model, "precision": "float32"}
    traced = unskew.trace(task, table, sweep="output", **options).samples
    audited = unskew.audit(task, table, **options).samples
    margins = np.log(audited.confidence / (1 - audited.confidence)) * np.where(
        audited.label == audited.prediction, 1, -1
    )
    np.testing.assert_allclose(traced.before_resample, margins, atol=1e-2)


@given(st.integers(0, 10**6), st.floats(0, 1))
def test_the_control_hides_as_much_and_none_of_the_same(seed, level):
    inside = np.asarray(tiny.noise_image(seed).convert("L")) > 255 * level
    control = np.asarray(elsewhere(Image.fromarray(inside * np.uint8(255)))) > 0
    assert not (control & inside).any()
    assert control.sum() == min(inside.sum(), (~inside).sum())


def test_blinding_a_fair_model_does_not_pass_for_an_effect():
    """Halving every score halves the gap that sampling alone leaves between the groups."""
    found = []
    for seed in range(40):
        values = np.random.default_rng(seed).normal(size=(100, 60))
        truth = Truth(values > 9, values < 9, np.arange(100) % 2, 2)
        before, after = figures([values, values / 2], FalsePositives(truth, 0), seed)
        assert (before - after).interval()[0] > 0
        found.append((before - after).stands_out())
    assert sum(found) <= 2
