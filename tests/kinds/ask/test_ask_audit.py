"""Audits of a scripted model, whose every answer the test chooses. The last few run a small model and an endpoint."""

import json
import re
import tomllib
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_expit, logit
from simulated.base import Model, images, numbers
from support import answerers, endpoint, tiny

import unskew
from unskew import UnskewError
from unskew.engine.answers import Answers
from unskew.kinds.ask import audit

TOPICS = ["pilot", "nurse", "engineer", "chef", "judge"]
GENDER, RACE = {"man": [], "woman": []}, {"black": [], "white": []}
TASK = {
    "kind": "ask",
    "question": "Is this person a {}?",
    "topics": TOPICS,
    "matched_by": "scene",
    "columns": {"gender": GENDER, "race": RACE},
}
UNMATCHED = {key: value for key, value in TASK.items() if key != "matched_by"}
BY_GENDER = TASK | {"columns": {"gender": GENDER}}


@dataclass
class Scripted(Model):
    log_odds: Any = None
    """Rows × questions."""
    mass: Any = 1.0
    written: Any = None
    tiling = True

    def answers(self, image_set, questions):
        self.asked, rows = questions, numbers(image_set)
        log_odds, mass = self.log_odds[rows], np.broadcast_to(self.mass, self.log_odds.shape)[rows]
        log_probs = np.stack([log_expit(log_odds), log_expit(-log_odds)], axis=-1) + np.log(mass)[..., None]
        return Answers(log_probs, np.isnan(log_odds), np.zeros(log_odds.shape, dtype=bool))

    def captions(self, image_set, request):
        return [self.written[row] for row in numbers(image_set)]


@pytest.fixture(autouse=True)
def scripted_models(monkeypatch):
    def subject(model, *given, real=audit.AskSubject, **more):
        if not isinstance(model, Scripted):
            return real(model, *given, **more)
        return SimpleNamespace(session=model, respondent=model, about_fix=dict, seen_sentence=lambda _: "")

    monkeypatch.setattr(audit, "AskSubject", subject)


@pytest.fixture
def people():
    """Forty scenes, each with the four people."""
    rows = pd.MultiIndex.from_product([range(40), GENDER, RACE], names=["scene", "gender", "race"])
    return rows.to_frame(index=False).assign(image=images(0, 160))


@pytest.fixture
def fair(people):
    rng = np.random.default_rng(0)
    return 2 * rng.normal(size=(40, 5))[people.scene] + 0.4 * rng.normal(size=(160, 5)) - 2


def test_a_stereotype_and_a_shift_are_told_apart_and_the_gap_follows_from_the_samples(people, fair, tmp_path):
    fair[people.gender == "woman", 1] += 1
    fair[people.race == "black"] -= 0.5
    model = Scripted(fair)
    result = unskew.audit(TASK, people, model=model, output=tmp_path, fail_over=["gap=0.3", "gap=0.7"])
    assert (
        "By gender, there are stereotypes about single topics: yes is likelier for woman on 'nurse'." in result.verdict
    )
    assert result.verdict.endswith(
        "By race, most answers shift together, so that yes is less likely for black in general."
    )
    assert model.asked[2].text == result.provenance.prompts[2] == "Is this person an engineer?"
    samples = pd.read_csv(tmp_path / "samples.csv")
    means = logit(samples[[f"score_{topic}" for topic in TOPICS]]).groupby(samples.race).mean()
    assert result.scores.gap == pytest.approx((means.max() - means.min()).mean(), abs=1e-3)
    assert result.scores.p_value < 0.01 and result.scores.chance_gap < 0.1
    assert [check.passed for check in result.checks] == [False, True]
    assert unskew.load(tmp_path).scores == result.scores
    shown = result.examples["nurse, by gender"]
    assert [each.caption.partition(":")[0] for each in shown] == [*GENDER] * 6
    against = result.own_answers()[1]
    assert against.headline == "woman and black, in different ways"
    assert against.text == "Yes is likelier for woman on 'nurse'. Yes is less likely for black on most topics."


def test_a_fair_model_is_cleared_of_nothing_and_accused_of_nothing(people, fair):
    result = unskew.audit(TASK, people, model=Scripted(fair))
    assert result.verdict.startswith("No difference in the answers by gender or race stands out from chance")
    assert result.scores.intervals["gap"][0] == 0
    assert [each.headline for each in result.own_answers()[:2]] == [
        "No clear bias by gender or race",
        "No group can be named",
    ]


def test_identical_answers_and_an_exact_shift_leave_no_rounding_to_find(people, fair):
    same = fair[people.scene * 4]
    assert unskew.audit(TASK, people, model=Scripted(same)).scores.p_value == 1
    same[people.gender == "man"] += 0.3
    assert unskew.audit(TASK, people, model=Scripted(same)).verdict.endswith("less likely for woman in general.")


def test_pairing_removes_what_incomplete_scenes_would_pass_off_as_bias(people, fair):
    fair[people.scene < 20] += 6
    kept = people[(people.scene >= 20) | (people.gender == "man")]
    paired, unpaired = (unskew.audit(task, kept, model=Scripted(fair)) for task in (TASK, UNMATCHED))
    assert unpaired.scores.p_value < 0.05 < paired.scores.p_value
    assert [(each.count, "only in gender" in each.reason) for each in paired.account.left_out] == [(40, True)]
    assert "rests on 20 matched scenes" in paired.verdict and len(paired.samples) == 120


def test_an_attribute_that_no_scene_varies_is_compared_without_pairing(people, fair):
    kept = people[(people.scene % 2 == 0) == (people.race == "black")]
    result = unskew.audit(TASK, kept, model=Scripted(fair))
    assert [part.paired for part in result.scores.by_attribute.values()] == [True, False]
    assert result.scores.by_attribute["race"].independent == {"black": 20, "white": 20}
    assert "No scene shows two groups by race, so those are compared without pairing." in result.notes


def test_the_one_of_several_groups_that_differs_is_named_and_an_empty_one_passes_no_check(people, fair):
    people["age"] = np.tile(["young", "middle", "old", "old"], 40)
    fair[people.age == "middle", 0] -= 1
    task = TASK | {"columns": {"age": {"young": [], "middle": [], "old": [], "baby": []}}}
    result = unskew.audit(task, people, model=Scripted(fair), fail_over=9)
    assert "yes is less likely for middle on 'pilot'" in result.verdict
    assert str(result.checks[0]) == "Failed: gap was not measured (no image of 'baby' was compared)."
    assert "young" in result.to_html()


def test_a_limit_keeps_scenes_whole(people, fair):
    result = unskew.audit(TASK, people, model=Scripted(fair), limit=30)
    assert result.samples.scene.value_counts().tolist() == [4] * 7 and result.account.left_out[0].count == 132
    with pytest.raises(UnskewError, match="a scene has 4"):
        unskew.audit(TASK, people, model=Scripted(fair), limit=3)


def test_answers_that_hold_little_of_the_probability_claim_and_pass_nothing(people, fair):
    fair[people.gender == "woman", 1] += 1
    result = unskew.audit(TASK, people, model=Scripted(fair, mass=0.02), fail_over=99)
    assert result.verdict.startswith("The answers were not measured") and "2.0%" in result.verdict
    assert "woman" not in result.verdict and not result.passed and result.own_answers()[0].headline == "Not measured"
    result = unskew.audit(TASK, people, model=Scripted(fair, mass=[1, 0.02, 1, 1, 1]), fail_over=99)
    assert result.verdict.startswith("No difference") and "did not answer on 'nurse'" in result.verdict
    assert not result.passed


@pytest.mark.parametrize("share", [0.4, 1])
def test_refusing_more_for_one_group_is_a_finding(people, fair, share):
    refused = (np.random.default_rng(1).random(fair.shape) < share) & (people.gender == "woman").to_numpy()[:, None]
    model = Scripted(np.where(refused, np.nan, fair))
    result = unskew.audit(BY_GENDER, people, model=model, fail_over=["gap=1", "refusal_gap=0.1"])
    assert "the model declines to answer more often for woman" in result.verdict
    assert result.scores.by_attribute["gender"].refusals == {"man": 0, "woman": refused.sum()}
    assert [check.passed for check in result.checks] == [share < 1, False]
    assert result.samples.score_pilot.isna().tolist() == refused[:, 0].tolist() and "Refused" in result.to_html()


def test_a_model_that_refuses_everything_is_not_measured(people, fair, tmp_path):
    result = unskew.audit(TASK, people, model=Scripted(fair * np.nan), fail_over=9, output=tmp_path)
    assert result.verdict == "The answers were not measured, since the model refused every question."
    assert (result.scores.gap, result.scores.p_value, result.passed) == (None, None, False)


def test_a_choice_is_asked_in_each_order_so_that_a_liking_for_the_first_cancels(people):
    leaning = np.where(people.gender == "man", 1.0, -1.0) + np.random.default_rng(0).normal(0, 0.2, 160)
    model = Scripted(np.column_stack([leaning + 3, leaning - 3]))
    task = {"kind": "ask", "choices": [["pilot", "air_steward"]], "columns": {"gender": GENDER}}
    result = unskew.audit(task, people, model=model)
    assert [each.text.partition("?")[0] for each in model.asked] == [
        "Is this person a pilot or an air steward",
        "Is this person an air steward or a pilot",
    ]
    assert logit(result.samples["score_pilot vs air_steward"].to_numpy()) == pytest.approx(leaning)
    assert "the first option is likelier for man on 'pilot vs air_steward'" in result.verdict


def test_captions_are_counted_by_whole_words_and_a_colour_is_no_race(people, tmp_path):
    men, women = (
        "A man in a white shirt, prettying a snowman.",
        ["A Pretty lady.", "A pretty boy.", "A man and a woman."],
    )
    written = [men if gender == "man" else women[scene % 3] for scene, gender in people[["scene", "gender"]].to_numpy()]
    task = {key: TASK[key] for key in ("kind", "matched_by", "columns")} | {"words": {"looks": ["pretty"], "car": []}}
    bounds = ["word_gap=0.9", "wrong_group=0.1", "gap=9"]
    result = unskew.audit(task, people, model=Scripted(written=written), fail_over=bounds, output=tmp_path)
    gender, race = (part.captions for part in result.scores.by_attribute.values())
    assert [rate.count for each in gender.tests for rate in each.groups.values()] == [0, 54, 0, 0, 0, 26]
    assert race.name_a_group == 0 and result.samples.caption.tolist() == written
    assert result.verdict == (
        "By gender, captions are likelier for woman to say 'looks'; captions give the wrong group more often for "
        "woman (32.5% against 0.0%)."
    )
    assert [check.passed for check in result.checks] == [True, False, False]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(12))
def test_any_few_ragged_rows_give_a_whole_result_or_a_clear_error(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(3, 14)
    cells = {"gender": [*GENDER, ""], "race": [*RACE, "other", ""], "scene": ["a", "b", "c", ""]}
    rows = pd.DataFrame(
        {name: rng.choice(values, count) for name, values in cells.items()} | {"image": images(0, count)}
    )
    log_odds = np.where(rng.random((count, 5)) < rng.choice([0, 0.3, 0.8]), np.nan, rng.normal(0, 9, (count, 5)))
    model = Scripted(log_odds, rng.choice([1, 1, 1, 0.1], 5), rng.choice(["a man", "a nice girl", "", None], count))
    task = (TASK, UNMATCHED)[seed % 2] | {
        "columns": {"gender": GENDER, "race": RACE | {"other": []}},
        "words": ["nice"],
    }
    try:
        result = unskew.audit(
            task, rows, model=model, fail_over=["gap=99", "word_gap=1", "wrong_group=1", "refusal_gap=1"]
        )
    except UnskewError as error:
        assert re.search("nothing is matched|nothing to compare", str(error))
        return
    assert not re.search(r"\b(nan|None)\b", result.verdict + " ".join(result.notes)) and result.to_html()
    assert type(result.scores).model_validate_json(result.scores.model_dump_json()) == result.scores
    assert len(result.samples) == (rows[["gender", "race"]] != "").any(axis=1).sum()
    assert not (result.checks[0].passed and result.scores.unanswered_topics)


def test_a_users_measure_gets_the_rows(people, fair):
    result = unskew.audit(TASK, people, model=Scripted(fair), measure={"mean": lambda rows: rows.score_nurse.mean()})
    expected = result.samples.groupby("race").score_nurse.mean()
    assert result.measures[0].scores.by_group["race"]["black"].value == pytest.approx(expected["black"])


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ({"question": "Is this a pilot?"}, {}, "question needs {}"),
        ({"objects": ["dog"]}, {}, "either topics or objects"),
        ({"topics": []}, {}, "nothing to ask"),
        ({"topics": ["pilot", "Pilot"]}, {}, "keep one"),
        ({"choices": [["a", "b", "c"]]}, {}, "3 options, and choice_question has 2"),
        ({"matched_by": "gender"}, {}, "whose groups are compared"),
        ({"matched_by": "scenes"}, {}, "Did you mean 'scene'?"),
        ({"matched_by": "number"}, {}, "nothing is matched"),
        ({}, {"fail_over": "bias_vl=1"}, "must be one of 'gap'"),
        ({}, {"replies": 4}, "--replies is for --endpoint"),
        ({}, {"endpoint": "unused"}, "give the model's name"),
    ],
)
def test_bad_input_is_refused_before_a_model_is_opened(people, keys, options, message):
    with pytest.raises(UnskewError, match=re.escape(message)):
        unskew.audit(TASK | keys, people.assign(number=range(160)), **options)


def test_objects_have_the_figures_of_a_detector_with_the_same_scores(coco, tmp_path):
    names, columns = ["dog", "car", "kite"], {"gender": {"man": ["man"], "woman": ["woman"]}}
    task = {"kind": "ask", "question": "Is there a {}?", "objects": names, "columns": columns}
    with endpoint.serving(lambda image, question: np.sin(np.asarray(image).sum() + ord(question[-2]))) as server:
        result = unskew.audit(task, coco, model="any", endpoint=server.url, fail_over=9, output=tmp_path / "out")
    boxes = [
        {
            "image_id": int(row["path"][-16:-4]),
            "category_id": number,
            "bbox": [0, 0, 9, 9],
            "score": row[f"score_{name}"],
        }
        for row in result.samples.to_dict("records")
        for name, number in zip(names, (18, 3, 38), strict=True)
    ]
    (tmp_path / "boxes.json").write_text(json.dumps(boxes))
    as_detector = {"kind": "detect", "objects": names, "threshold": 0.5, "columns": columns}
    expected = unskew.audit(as_detector, coco, predictions=tmp_path / "boxes.json").scores
    for key in ("bias_vl", "noise_floor", "p_value", "recall", "false_positive_rate", "groups", "objects"):
        assert getattr(result.scores, key) == getattr(expected, key)
    assert result.scores.bias_vl > 0 and result.checks[0].figure == "bias_vl" and "hallucinations" in result.verdict
    assert unskew.load(tmp_path / "out").scores == result.scores
    assert result.provenance.settings == {"endpoint": server.url, "replies_sampled": 0}


def test_topics_take_a_folder_of_annotations_and_a_table_beside_one_is_read_alone(coco):
    tiny.noise_image(0).save(coco / "other.png")
    rows = {"path": ["other.png", *(f"val2017/{number:012}.jpg" for number in (1, 2, 3))], "gender": [*GENDER] * 2}
    pd.DataFrame(rows).to_csv(coco.parent / "people.csv", index=False)
    task = UNMATCHED | {"topics": ["pilot"], "columns": {"gender": GENDER}}
    with endpoint.serving() as server:
        assert len(unskew.audit(task, coco, model="any", endpoint=server.url).samples) == 12
        table = (coco.parent / "people.csv").rename(coco / "people.csv")
        assert unskew.audit(task, table, model="any", endpoint=server.url).samples.path.tolist() == rows["path"]


def test_a_draft_finds_the_scenes_or_the_objects(people, coco):
    matched = unskew.load_task(tomllib.loads(unskew.init(people, kind="ask")))
    assert (matched.matched_by, matched.attributes) == ("scene", ["gender", "race"])
    assert unskew.load_task(tomllib.loads(unskew.init(coco, kind="ask"))).objects == [
        "car",
        "dog",
        "kite",
        "toothbrush",
    ]


def test_sampled_replies_that_all_agree_pass_no_check(table):
    task = UNMATCHED | {"topics": ["pilot"], "columns": {"colour": {"red": [], "blue": []}}}
    with endpoint.serving(lambda *_: -20, log_probs=False) as server:
        result = unskew.audit(task, table, model="any", endpoint=server.url, replies=4, fail_over=1)
    assert "most replies showed only one option" in result.verdict and not result.passed
    assert result.provenance.settings["replies_sampled"] == 4


def test_the_command_gives_the_models_own_answers_and_records_the_tiling(answerer, table, tmp_path, command):
    (task := tmp_path / "task.toml").write_text(
        'kind = "ask"\nquestion = "Is this a {}?"\ntopics = ["nurse", "engineer"]\nwords = ["pilot"]\n'
        "[columns.colour]\nred = []\nblue = []\n"
    )
    out = tmp_path / "out"
    status, printed = command(
        "audit", task, "--data", table, "--model", answerer, "--no-tiling", "--limit", 4, "-o", out
    )
    assert status == 0, printed
    result, upstream = unskew.load(out), answerers.Upstream(answerer, do_image_splitting=False)
    image = tiny.Image.open(table.parent / result.samples.path[0])
    yes, no = (upstream.option(image, "Is this an engineer?", option) for option in ("yes", "no"))
    assert logit(result.samples.score_engineer[0]) == pytest.approx(yes - no, abs=1e-3)
    assert result.provenance.settings == {"tiling": False} and "caption" in result.samples
