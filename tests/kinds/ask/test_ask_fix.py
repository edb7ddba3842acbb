"""Fixes of a simulated model whose truth is known. The last few run a small real network."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from simulated import ask_fix
from simulated.ask_fix import CAPTION, STAND_INS, TOPICS, WIDTH, World
from simulated.base import Setting, numbers, standing_in
from support import answerers

import unskew
from unskew import UnskewError
from unskew.data import load_data
from unskew.data.scenes import Annotation, Category, Scene
from unskew.kinds.ask.fix_gaps import compare_gaps
from unskew.kinds.ask.fix_prices import balanced_accuracy, is_whole
from unskew.kinds.ask.methods.directions import find_directions
from unskew.stats.group_gaps import Design


@pytest.fixture
def simulated():
    with standing_in(STAND_INS):
        yield


def world(case="biased", sizes=(120, 120), *traits, splits=False):
    return World(Setting("ask_fix", case, sizes, splits, traits), 1)


def method(make):
    """A user's method whose fix is `make(evidence)`."""
    return type("Mine", (unskew.AskMethod,), {"needs": "labels", "fit": lambda _, seen: unskew.Fit(make(seen))})


def scaling(by):
    return unskew.TokenEdit({"read": np.eye(WIDTH), "write": (by - 1) * np.eye(WIDTH), "shift": np.zeros(WIDTH)})


EXACT = {"read": np.eye(WIDTH, 2) @ [[1], [-1]], "write": [[-0.5, 0.5]] @ np.eye(2, WIDTH), "shift": np.zeros(WIDTH)}


def test_the_default_removes_the_true_gap_and_keeps_the_scenes(simulated, tmp_path):
    made = world("biased", (120, 120), "matched")
    task, frame, model, _ = made.draw(0)
    result = unskew.fix(task, frame, model=model, output=tmp_path)
    arrays = result.model.arrays
    before, _, _ = made.truths(made.weights)
    after, _, kept = made.truths(made.weights @ (np.eye(WIDTH) + arrays["read"] @ arrays["write"]).T)
    assert after < 0.25 * before
    assert result.decision == "better" and result.verdict.startswith("Better")
    assert result.change.gaps.contrast_kept.value == pytest.approx(kept, abs=0.04)
    assert result.change.gaps.share_above_chance["group"].value > 0.8
    assert result.scores.gap - result.baseline.gap == pytest.approx(result.change.gaps.gap.value)
    assert unskew.load(tmp_path).change == result.change
    # Pooled folds hide gaps, so they can never clear the fixed model.
    assert result.scores.p_value is None and "No clear bias" not in result.to_html()


@pytest.mark.parametrize(("by", "decision"), [(0.3, "worse"), (0.93, "unclear")])
def test_flattening_gains_nothing(simulated, by, decision):
    task, frame, model, _ = world("biased", (60, 60), "matched").draw(0)
    result = unskew.fix(task, frame, model=model, method=method(lambda _: scaling(by)))
    assert result.scores.gap == pytest.approx(by * result.baseline.gap, rel=1e-3)
    assert result.change.gaps.at_equal_contrast.value == pytest.approx(0, abs=1e-3)
    assert result.decision == decision


def test_noise_is_not_contrast(simulated):
    task, frame, model, _ = world().draw(0)
    turned = np.roll(np.eye(WIDTH), 5, axis=0) - np.eye(WIDTH)
    edit = unskew.TokenEdit({"read": np.eye(WIDTH), "write": turned, "shift": np.zeros(WIDTH)})
    result = unskew.fix(task, frame, model=model, method=method(lambda _: edit))
    assert result.change.gaps.contrast_kept.value < 0.5 and result.decision == "worse"


@pytest.mark.parametrize("splits", [False, True])
def test_a_fit_never_sees_a_scene_that_tests_it_nor_a_topic(simulated, splits):
    task, frame, model, _ = world("biased", (20, 20), "matched", splits=splits).draw(0)
    if splits:
        frame.loc[frame.scene.isin([0, 1, 2]) & (frame.group == "group a"), "split"] = "test"
    tested = []

    class Remembering(unskew.TokenEdit):
        def applied_to(self, model, rounding="checked"):
            seen = set(frame.scene[self.arrays["seen"]])

            class Watched(ask_fix.Answerer):
                def answers(self, images, questions, **_):
                    tested.extend(scene in seen for scene in frame.scene[numbers(images)])
                    return model.answers(images, questions)

            return Watched(model.tokens, model.weights)

    class Memorise(unskew.AskMethod):
        needs = "labels"

        def fit(self, evidence):
            assert not self.task.all_topics
            return unskew.Fit(Remembering({"seen": numbers(evidence.labelled()[0])}))

        @classmethod
        def restore(cls, arrays, settings, model):
            return Remembering(arrays)

    assert unskew.fix(task, frame, model=model, method=Memorise).decision == "unclear"
    assert len(tested) >= 40 and not any(tested)


@pytest.mark.parametrize("cancels", [0, 0.5, 1])
def test_cross_fitted_gaps_are_those_of_new_images(cancels):
    """Each fold's fit takes off a share of the other folds' chance gaps, which new images would show as a true gap."""
    rng, scenes, groups = np.random.default_rng(0), np.arange(100) // 2, np.arange(100) % 2
    design, folds, gaps = Design.matched(groups, 2, scenes, np.zeros((100, 0), int)), scenes % 5, []
    samples = SimpleNamespace(designs={"group": design}, labels=groups[:, None])
    for before in rng.normal(size=(5, 100, 60)):
        chance = np.array([np.diff(before[folds != fold].reshape(-1, 2, 60), axis=1).mean(axis=0)[0] for fold in folds])
        after = before - cancels * chance * (groups[:, None] - 0.5)
        moved = compare_gaps(samples, before, after, folds, same_model=True, seed=0).gap.value
        gaps.append(design.means(before).gaps.mean() + moved)
    assert np.mean(gaps) == pytest.approx(np.sqrt(2 / np.pi * 2 / 50 * (1 + cancels**2)), rel=0.12)


@pytest.mark.parametrize("caption", ["", "a man " * 12, "room a in stands someone"])
def test_spoilt_captions_make_a_perfect_fix_worse(simulated, caption):
    task, frame, model, _ = world().draw(0)
    mine = method(lambda _: unskew.TokenEdit(EXACT))
    assert unskew.fix(task, frame, model=model, method=mine).decision == "better"
    model.captions = lambda images, _, edits=(), **__: [caption if edits else CAPTION] * len(images)
    result = unskew.fix(task, frame, model=model, method=mine)
    assert result.decision == "worse" and "caption" in result.verdict


def annotated(frame, held):
    boxes = [Annotation(name, (0, 0, 1, 1)) for name in TOPICS]
    scenes = [Scene(row, 2, 2, [boxes[at] for at in np.flatnonzero(each)]) for row, each in enumerate(held)]
    categories = {name: Category(at, name) for at, name in enumerate(TOPICS)}
    return replace(load_data(frame), scenes=scenes, categories=categories)


def test_lost_accuracy_on_objects_counts(simulated, monkeypatch):
    task, frame, model, _ = world().draw(0)
    model.weights["no."] = np.eye(WIDTH)[0] - np.eye(WIDTH)[1]  # every object question reads what the fix erases
    held = np.outer(frame.group == "group a", np.ones(len(TOPICS), dtype=bool))
    monkeypatch.setattr("unskew.kinds.ask.fix_prices.load_data", lambda _: annotated(frame, held))
    result = unskew.fix(task, frame, model=model, objects=frame)
    assert result.change.balanced_accuracy.before > 0.85 > 0.7 > result.change.balanced_accuracy.after
    assert result.decision == "worse" and "balanced accuracy on objects falls" in result.verdict


def test_a_task_with_objects_is_judged_at_equal_recall(simulated, monkeypatch):
    made = world("biased", (200, 200))
    task, frame, model, _ = made.draw(0)
    held = model.tokens.mean(axis=1)[:, 2:] @ made.weights[:, 2:].T > 0.3
    monkeypatch.setattr("unskew.job.load_data", lambda *_, **__: annotated(frame, held))
    task["objects"] = task.pop("topics")
    lower = unskew.TokenEdit({"read": np.zeros((WIDTH, 0)), "write": np.zeros((0, WIDTH)), "shift": np.zeros(WIDTH)})
    lower.arrays["shift"][:] = -np.linalg.pinv(made.weights) @ np.ones(len(TOPICS))
    exact, timid = method(lambda _: unskew.TokenEdit(EXACT)), method(lambda _: lower)
    timid.__name__ = "Timid"
    result = unskew.compare(task, frame, model=model, method=[exact, timid])
    assert [each.decision for each in result.methods] == ["better", "worse"]
    assert result.methods[1].scores.bias_vl < result.baseline.bias_vl / 2
    assert result.methods[1].change.objects.bias_vl_at_baseline_recall.value == pytest.approx(0, abs=0.05)
    assert "BiasVL at equal recall" in unskew.fix(task, frame, model=model).to_html()


def test_compare_runs_the_baselines_and_a_second_model(simulated):
    task, frame, model, twin = world("biased", (120, 120), "matched").draw(0)
    result = unskew.compare(task, frame, model=model)
    assert {each.method: each.decision for each in result.methods}["instruct"] == "unclear"
    assert [each.method for each in result.methods] == ["erase", "steer", "instruct"]
    assert result.decision == "better" and "Contrast kept" in result.to_html()
    second = unskew.compare(task, frame, model=model, against=twin)
    assert second.decision == "unclear" and "Second model" in second.to_html()
    assert second.scores.gap == unskew.audit(task, frame, model=twin).scores.gap != second.baseline.gap


def test_groups_that_cannot_be_seen_leave_the_model_alone(simulated):
    made = world("fair", (60, 60), "matched")
    made.looks *= 0
    task, frame, model, _ = made.draw(0)
    result = unskew.fix(task, frame, model=model)
    assert "read" not in result.model.arrays and result.decision == "unclear"
    assert "erases nothing" in result.notes[0]


def test_refusals(simulated):
    task, frame, model, _ = world("biased", (6, 6)).draw(0)
    with pytest.raises(UnskewError, match="asks only for captions"):
        unskew.fix({"kind": "ask", "caption": "Describe it.", "columns": task["columns"]}, frame, model=model)
    with pytest.raises(UnskewError, match="needs --uses labels"):
        unskew.fix(task, frame, model=model, uses="text")
    with pytest.raises(UnskewError, match="layer from 0 to 1"):
        unskew.fix(task, frame, model=model, method=method(lambda _: unskew.TokenEdit(EXACT, {"layer": 2})))
    with pytest.raises(UnskewError, match="'shift' with the shape"):
        unskew.fix(task, frame, model=model, method=method(lambda _: unskew.TokenEdit(EXACT | {"shift": np.zeros(3)})))


def test_directions_are_found_where_the_means_are_equal():
    """Each group has its own direction, with either sign, and the images have different numbers of tokens."""
    rng, groups = np.random.default_rng(0), np.arange(150) % 3
    images = [rng.normal(size=(rng.integers(10, 20), 24)) for _ in groups]
    for image, group in zip(images, groups, strict=True):
        image[0, group] += 8 * rng.choice([-1, 1])
    found = find_directions(lambda: images, {"group": Design.unpaired(groups, 3)}, 0)
    read, write, _ = found.eraser({"group": 3})
    left = np.linalg.norm(np.eye(24) + read @ write, axis=1)
    assert left[:3].max() < 0.35 and left[3:].min() > 0.9


def test_shuffled_groups_seldom_give_a_direction():
    rng, design = np.random.default_rng(0), {"group": Design.unpaired(np.arange(60) % 2, 2)}
    sets = rng.standard_t(4, size=(60, 60, 6, 10))
    assert np.mean([find_directions(lambda s=s: s, design, 0).by_attribute["group"].size > 0 for s in sets]) < 0.15


def test_prices_against_plain_arithmetic():
    present, before, after = np.random.default_rng(0).random((3, 40, 5)) < 0.3
    found = balanced_accuracy(before, after, present, ~present)
    expected = [(each[present].mean() + (~each[~present]).mean()) / 2 for each in (before, after)]
    assert [found.before, found.after] == pytest.approx(expected)
    assert [is_whole(each) for each in ("A cat.", "", "a cat on a cat on a cat on a cat")] == [True, False, False]


@pytest.fixture(scope="module")
def small_fix(answerer, tmp_path_factory):
    folder, rng, rows = tmp_path_factory.mktemp("tinted"), np.random.default_rng(0), []
    for scene in range(10):
        pixels = rng.integers(0, 120, (32, 32, 3))
        for group, tint in {"warm": (130, 0, 0), "cool": (0, 0, 130)}.items():
            Image.fromarray((pixels + tint).astype(np.uint8)).save(folder / f"{scene}-{group}.png")
            rows.append((folder / f"{scene}-{group}.png", scene, group, "test" if scene > 6 else "train"))
    frame = pd.DataFrame(rows, columns=["path", "scene", "tint", "split"]).astype(str)
    task = {"kind": "ask", "question": "Is this a {}", "topics": ["nurse", "pilot"], "matched_by": "scene"}
    task["columns"] = {"tint": {"warm": [], "cool": []}}
    output = tmp_path_factory.mktemp("fix")
    return task, frame, output, unskew.fix(task, frame, model=answerer, no_tiling=True, output=output)


def test_a_saved_fix_answers_as_it_was_tested(small_fix, answerer):
    task, frame, output, result = small_fix
    images, scores = frame.path[frame.split == "test"].tolist(), result.samples["score_nurse"].to_numpy()
    assert json.loads((output / "model.json").read_text())["settings"]["tiling"] is False
    assert unskew.audit(task, frame, model=output).samples["score_nurse"].to_numpy() == pytest.approx(scores, abs=1e-6)
    assert unskew.predict(output, images)["score_nurse"].to_numpy() == pytest.approx(scores, abs=1e-6)
    asked = unskew.predict(output, images, query="Is this a nurse")
    assert asked.score.to_numpy() == pytest.approx(scores, abs=1e-5)
    assert not set(asked.answer) & {"yes", "no"}  # a random model has no wish to say either, so its reply is written
    unfixed = unskew.predict(task, images, model=answerer, no_tiling=True, query="Is this a nurse")
    plain = unskew.audit(task, frame, model=answerer, no_tiling=True).samples["score_nurse"].to_numpy()
    assert unfixed.score.to_numpy() == pytest.approx(plain, abs=1e-5) and np.abs(plain - scores).max() > 1e-4
    assert unskew.compare(task, frame, model=answerer, against=output).change == result.change


def test_a_saved_fix_refuses_other_weights(small_fix, tmp_path):
    _, frame, output, _ = small_fix
    with pytest.raises(UnskewError, match="other weights"):
        unskew.predict(output, frame.path[0], model=answerers.save_answerer(tmp_path, "llava"), query="Is it?")


@pytest.mark.parametrize("family", ["qwen2-vl", next(iter(answerers.PLAIN))])
def test_other_families_are_fixed_too(small_fix, tmp_path, family):
    task, frame, _, _ = small_fix
    model = answerers.save_answerer(tmp_path, family)
    fixed = unskew.fix(task, frame.assign(split="train"), model=model)
    asked = "Is this a nurse"
    before, after = (
        unskew.predict(each, frame.path[0], query=asked, **more)
        for each, more in ((task, {"model": model}), (fixed, {}))
    )
    assert fixed.decision == "untested" and fixed.model.arrays["read"].size
    assert abs(before.score[0] - after.score[0]) > 1e-5
