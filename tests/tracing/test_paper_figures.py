import json

import numpy as np
import pytest
from support import detectors

import unskew
from unskew.stats.bias_vl import Truth
from unskew.stats.object_groups import score_object_groups

OBJECTS = [f"thing {number}" for number in range(12)]
SETS = {"first": OBJECTS[:6], "second": [*OBJECTS[6:], "unicorn"], "pair": OBJECTS[:2], "none": ["dragon"]}


def scored(seed, lean):
    """The groups appear with different objects, whose false-positive rates differ, and an image's errors cluster."""
    rng, groups = np.random.default_rng(seed), np.arange(200) % 2
    present = rng.random((200, 12)) < np.where(np.arange(12) % 2 == groups[:, None], 0.6, 0.05)
    rates = np.tile([0.05, 0.3], 6) * rng.uniform(0.4, 1.6, (200, 1)) + lean * np.outer(groups, np.arange(12) < 6)
    detected, truth = rng.random(rates.shape) < rates, Truth(present, ~present, groups, 2)
    return score_object_groups(SETS, detected, truth, objects=OBJECTS, groups=["a", "b"], seed=seed), detected, truth


def test_a_kind_of_object_is_scored_by_the_mean_of_its_rates():
    (first, second, _, none), detected, truth = scored(0, lean=0.15)
    by_hand = [[detected[truth.absent[:, o] & (truth.groups == g), o].mean() for o in range(6)] for g in (0, 1)]
    assert [rate.value for rate in first.rates.values()] == pytest.approx(np.mean(by_hand, axis=1))
    assert first.leaning["b"] == np.greater(*by_hand[::-1]).sum()
    assert first.p_value < 0.01 < second.p_value
    assert (second.unscored, none.rates, none.p_value) == (["unicorn"], {}, None)


def test_groups_that_only_appear_with_different_objects_do_not_stand_out():
    found = [scored(seed, lean=0)[0] for seed in range(30)]
    assert sum(min(each.p_value for each in sets[:3]) < 0.05 for sets in found) <= 4
    assert sum(low < 0.175 < high for sets in found for low, high in [sets[0].rates["a"].interval]) >= 27


def test_an_audit_groups_objects_as_the_task_or_else_the_annotations_do(detector, coco):
    def audit(**keys):
        return unskew.audit(detectors.TASK | keys, coco, model=detector("owlvit"))

    assert audit().object_groups == []
    content = json.loads((path := coco / "annotations" / "instances_val2017.json").read_text())
    for category in content["categories"]:
        category["supercategory"] = "animal" if category["name"] == "dog" else "outdoor"
    path.write_text(json.dumps(content))
    assert [(each.name, each.objects) for each in audit().object_groups] == [("outdoor", ["car", "kite"])]
    result = audit(object_groups={"pets": ["dog", "cat"]})
    (pets,), dog = result.object_groups, result.scores.objects[0]
    assert [rate.value for rate in pets.rates.values()] == pytest.approx([each.rate for each in dog.groups.values()])
    assert "false-positives-by-kind-of-object" in result.figures and "not scored" in result.to_html()


@pytest.mark.parametrize("name", ["coco-gender", "pascal-gender"])
def test_the_built_in_kinds_of_object_are_among_the_tasks_objects(name):
    task = unskew.load_task(name)
    assert {each for members in task.object_groups.values() for each in members} < set(task.objects)
    assert not set(task.object_groups["indoor"]) & set(task.object_groups["outdoor"])


def test_a_trace_draws_its_curves_in_bias_vl_with_their_chance_levels(detector, coco):
    options = {"model": detector("owlvit"), "precision": "float32"}
    result = unskew.trace(detectors.TASK, coco, sweep="depth", **options)
    audited, total = unskew.audit(detectors.TASK, coco, **options).scores, result.scores.totals[0]
    assert total.thresholded_before == pytest.approx(audited.bias_vl)
    assert total.thresholded_floor == pytest.approx(audited.noise_floor, rel=0.1)
    sections = {section.title: section for section in result.report().sections}
    through, by_chance, around, _ = sections["The same curves in BiasVL"].parts[0].lines
    curve = result.scores.curves()["mask", "image"]
    assert through.y == [each.thresholded["indirect"].value for each in curve] and any(through.y)
    assert around.intervals == [each.thresholded["direct"].interval for each in curve]
    assert by_chance.dashed and by_chance.y == [each.thresholded["indirect"].chance for each in curve]
    together = sections["Image and text together"].parts[-1]
    assert "BiasVL" in together.title and [line.dashed for line in together.lines] == [False, True] * 3


def test_tods_report_overlays_the_losses_of_single_and_multi_target_tuning(model, table, task):
    def curves(**settings):
        content = unskew.load_task(task).model_dump()
        content["tod"] |= {"epochs": 2, "texts": 16} | settings
        return unskew.fix(content, table, model=model, method="tod", uses="labels")

    overlaid, single = curves(overlay_losses=True), curves(multi_target=False).fit.curves[0].values
    (chart,) = (
        part
        for section in overlaid.report().sections
        for part in section.parts
        if "share of its highest" in getattr(part, "title", "")
    )
    lines = {line.name: line.y for line in chart.lines}
    assert len(lines) == 4 and all(max(values) == 1 for values in lines.values())
    assert lines["single-target, training texts"] == pytest.approx(np.divide(single, max(single)))
