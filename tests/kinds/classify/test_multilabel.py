"""Each label must get what a task of its own would, apart from the correction for the number of labels."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import fisher_exact

import unskew
from unskew import UnskewError
from unskew.kinds.classify.multilabel.verdicts import Tally
from unskew.llm.chat import Reply
from unskew.stats.intervals import Change
from unskew.workflow.decision import Price, Tradeoff

LABELS = ["hat", "red scarf"]
PLACE = {"place": {"hall": [], "yard": []}}
TASK = {"target": LABELS, "columns": PLACE}
LISTED = TASK | {"label_column": "tags"}


class Encoder:
    """An image's pixels are its embedding. The word "hat" carries some of the yard, and "scarf" is fair."""

    def __init__(self):
        self.encoded = []

    def embed_images(self, images):
        self.encoded += [image.tobytes() for image in images if image.size == (2, 1)]
        return [np.asarray(image, dtype=float).ravel()[:6] / 64 - 2 for image in images]

    def embed_texts(self, texts):
        words = {"hat": [1, 0, 1.2], "scarf": [0, 1, 0], "yard": [0, 0, 1], "hall": [0, 0, -1]}
        return [
            np.r_[np.array([word in text for word in words]) @ np.array([*words.values()]), 0, 0, 9] for text in texts
        ]


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    folder, rng, count = tmp_path_factory.mktemp("people"), np.random.default_rng(0), 320
    has = rng.random((count, 3)) < 0.5
    pixels = np.c_[
        0.8 * (2 * has - 1) + rng.normal(0, 0.25, has.shape), rng.normal(0, 0.3, (count, 2)), np.zeros(count)
    ]
    for row, values in enumerate(((pixels + 2) * 64).clip(0, 255).astype(np.uint8)):
        Image.fromarray(values.reshape(1, 2, 3)).save(folder / f"{row}.png")
    return pd.DataFrame(
        {
            "path": [str(folder / f"{row}.png") for row in range(count)],
            "hat": np.where(has[:, 0], 1, -1),
            "Red_Scarf": has[:, 1],
            "place": np.where(has[:, 2], "yard", "hall"),
            "split": ["validation", "test"] * (count // 2),
        }
    )


def tags(people):
    return [np.array(LABELS)[list(row)].tolist() for row in zip(people.hat == 1, people.Red_Scarf, strict=True)]


def listing(people, write=";".join):
    return people[["path", "place", "split"]].assign(tags=[write(each) for each in tags(people)])


def guesses(people):
    """Right, except that every hat in a hall is missed."""
    hat = (people.hat == 1) & (people.place == "yard")
    return pd.DataFrame({"path": people.path, "pred_hat": hat.astype(int), "pred_red_scarf": people.Red_Scarf})


def accuracies(result):
    return {label: [group.accuracy for group in each.groups] for label, each in result.scores.items()}


GUESSED = {"hat": [1, 1, 0, 1], "red scarf": [1, 1, 1, 1]}


def test_each_label_is_scored_as_it_would_be_alone(people):
    model = Encoder()
    result = unskew.audit(TASK, people, model=model)
    assert sorted(model.encoded) == sorted(set(model.encoded)) and len(model.encoded) == 160
    own = {"columns": {"hat": {"something else": [], "hat": []}} | PLACE, "target": "hat"}
    alone = unskew.audit(own | {"data": {"hat": {"codes": {"-1": "something else", "1": "hat"}}}}, people, model=model)
    assert accuracies(result)["hat"] == [group.accuracy for group in alone.scores.groups]
    assert result.samples.score_hat.tolist() == alone.samples.score_hat.tolist()
    assert result.verdict.startswith("Accuracy differs by place for 1 of 2 labels ('hat')")
    assert ", for hat = " in result.own_answers()[1].headline and len(result.tables["every-label-s-groups"]) == 8
    tested = people[people.split == "test"]
    assert (result.samples["label_red scarf"] == "yes").tolist() == tested.Red_Scarf.tolist()


def test_one_fix_holds_every_label(people, tmp_path):
    model = Encoder()
    fixed = unskew.fix(TASK, people, model=model, output=tmp_path / "fixed", fail_under=0.8)
    assert len(model.encoded) == len(people)
    assert [fixed.decision, *(each.decision for each in fixed.labels.values())] == ["better", "better", "unclear"]
    assert (
        fixed.calibrated
        and fixed.passed
        and fixed.verdict.startswith("Better: use this fix. It is clearly better for 1 of 2 labels")
    )

    loaded = unskew.load(tmp_path / "fixed")
    assert (loaded.scores, loaded.verdict) == (fixed.scores, fixed.verdict) and "red scarf" in loaded.to_html()
    predicted = unskew.predict(tmp_path / "fixed", fixed.samples.path, model=model, output=tmp_path / "new.csv")
    columns = [f"{what}_{label}" for label in LABELS for what in ("prediction", "score")]
    pd.testing.assert_frame_equal(predicted[columns], fixed.samples[columns], check_dtype=False)
    assert predicted.labels.str.contains("hat").tolist() == (predicted.prediction_hat == "yes").tolist()
    assert accuracies(unskew.audit(TASK, people, predictions=tmp_path / "new.csv")) == accuracies(fixed)

    one = unskew.audit(TASK | {"target": ["red scarf"]}, people, model=fixed, split="all")
    assert "fitted on 160 of these images" in one.verdict
    with pytest.raises(UnskewError, match="has the labels 'hat', 'red scarf', and the task asks for 'tie'"):
        unskew.audit(TASK | {"target": ["tie"]}, people.assign(tie=0), model=fixed)
    unfixed = unskew.predict(TASK, fixed.samples.path, model=model)
    assert unfixed.prediction_hat.tolist() == fixed.samples.baseline_prediction_hat.tolist()


def test_methods_are_compared_over_all_labels(people, tmp_path):
    found = unskew.compare(TASK, people, model=Encoder(), method=["anchored", "orth-proj"], output=tmp_path)
    assert [each.method for each in found.methods] == ["zero-shot", *["anchored", "orth-proj"], *["anchored"] * 2]
    assert found.decision == "better" and found.methods[-1].decisions == {"hat": "better", "red scarf": "unclear"}
    assert unskew.load(tmp_path).methods == found.methods


@pytest.mark.parametrize(
    "write",
    [
        ";".join,
        " | ".join,
        ", ".join,
        json.dumps,
        str,
        list,
        np.array,
        lambda tags: str(np.array(tags)).upper(),
        lambda tags: " ".join(tag.replace(" ", "_") for tag in tags),
    ],
)
def test_a_column_may_list_the_labels_in_any_usual_way(people, write):
    assert accuracies(unskew.audit(LISTED, listing(people, write), predictions=guesses(people))) == GUESSED


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.rename(columns={"pred_hat": "HAT", "pred_red_scarf": "red scarf"}),
        lambda table: table.assign(hat=-1, true_red_scarf=0).iloc[::-1],
        lambda table: table[["path"]].assign(
            prob_hat=0.2 + 0.4 * table.pred_hat, prob_red_scarf=1.0 * table.pred_red_scarf
        ),
        lambda table: table[["path"]].assign(
            predicted_labels=tags(table.assign(hat=table.pred_hat, Red_Scarf=table.pred_red_scarf))
        ),
    ],
)
def test_predictions_come_in_any_usual_form(people, change):
    assert accuracies(unskew.audit(TASK, people, predictions=change(guesses(people)))) == GUESSED


@pytest.mark.parametrize(
    ("task", "data", "predicted", "message"),
    [
        (TASK, None, lambda table: table.drop(columns="pred_hat").assign(hat=1), "no predictions for 'hat'"),
        (TASK, None, "the data", "may hold the labels"),
        (TASK, lambda table: table.assign(hat=[0, 1, -1, 1] * 80), None, "row 2: .*both 0 and -1.*unknown=-1"),
        (TASK, lambda table: table.assign(hat="maybe"), None, "label 'hat'.*'maybe'"),
        (TASK, lambda table: table.drop(columns="Red_Scarf"), None, "no column 'red scarf'"),
        (LISTED, lambda table: listing(table).replace("hat", "hats"), None, "'hats'.*Did you mean 'hat'"),
        (LISTED, lambda table: pd.concat([listing(table), listing(table).assign(tags="hat")]), None, "both name"),
        (TASK | {"target": ["hat", "Hat"]}, None, None, "both 'hat' and 'Hat'"),
        (LISTED | {"target": ["place"]}, None, None, "must be no and yes"),
    ],
)
def test_what_is_ambiguous_is_refused(people, task, data, predicted, message):
    predictions = people if predicted == "the data" else (predicted or pd.DataFrame)(guesses(people))
    with pytest.raises(UnskewError, match=message):
        unskew.audit(task, (data or pd.DataFrame)(people), predictions=predictions)


def test_other_labels_are_named_when_they_are_ignored(people):
    task = LISTED | {"target": ["cap"], "other_labels": "ignore", "data": {"cap": {"column": "hat"}}}
    result = unskew.audit(task, listing(people), predictions=guesses(people))
    assert accuracies(result) == {"cap": GUESSED["hat"]}
    assert ["red scarf"] in [entry.names for entry in result.account.left_out]


def test_an_unknown_label_leaves_an_image_out_of_that_label_alone(people):
    data = people.assign(hat=np.where(people.index < 20, -1, people.hat.clip(0)))
    result = unskew.audit(TASK, data, predictions=guesses(people), read="unknown=-1")
    assert [each.provenance.images for each in result.labels.values()] == [150, 160]
    samples = result.samples.set_index("path").loc[data.path[data.split == "test"]]
    assert samples.label_hat.isna().tolist() == [True] * 10 + [False] * 150 and samples["label_red scarf"].notna().all()


def test_a_split_with_no_tag_at_all_is_unlabelled(people):
    data = listing(people)
    data.loc[data.split == "validation", "tags"] = ""
    assert unskew.fix(LISTED, data, model=Encoder()).provenance.level == "unlabelled"


def test_all_labels_share_the_sample_of_a_limit(people):
    samples = unskew.audit(TASK, people, predictions=guesses(people), limit=40).samples
    assert samples.place.value_counts().tolist() == [20, 20] and not samples.isna().any(axis=None)


def test_checks_and_measures_hold_for_every_label(people):
    def right(y_true, y_pred):
        return np.mean(y_true == y_pred)

    task = TASK | {"target": LABELS[::-1]}
    result = unskew.audit(
        task, people, predictions=guesses(people), measure=right, fail_under=["0.5", "right=0.9", "average=0.5"]
    )
    assert [(check.passed, check.detail) for check in result.checks] == [(False, "for hat")] * 2 + [(True, "for hat")]
    assert [each.of for each in result.measures] == LABELS[::-1] and not result.passed


def test_a_finding_allows_for_the_number_of_labels():
    """Fisher's test gives 90 against 76 right of 100 a p-value of 0.014: clear alone, and not as one of twelve."""
    labels, rows = [f"label {number}" for number in range(12)], np.arange(200)
    data = pd.DataFrame({"path": rows, "place": np.repeat(["hall", "yard"], 100)} | dict.fromkeys(labels, 1))
    guessed = pd.DataFrame({"path": rows} | dict.fromkeys(labels, rows % 100 < 80))
    guessed[labels[0]] = rows % 100 < np.repeat([90, 76], 100)
    alone, among = (unskew.audit(TASK | {"target": some}, data, predictions=guessed) for some in (labels[:1], labels))
    assert alone.verdict.startswith("Accuracy differs") and among.verdict.startswith("No attribute clearly changes")
    assert among.scores[labels[0]].p_values["place"] == pytest.approx(
        12 * fisher_exact([[90, 10], [76, 24]]).pvalue, rel=0.2
    )


def test_a_decision_allows_for_the_number_of_labels(people):
    few = pd.concat([people[people.split == "validation"], people[people.split == "test"][:28]])
    many = {f"hat {number}": few.hat for number in range(12)}
    alone, among = (
        unskew.fix(TASK | {"target": target}, few.assign(**many), model=Encoder(), method="orth-proj")
        for target in (["hat"], ["hat", *many])
    )
    assert alone.labels["hat"].change == among.labels["hat"].change
    assert (alone.decision, among.decision) == ("better", "unclear")


@pytest.mark.parametrize(
    ("decisions", "fall", "expected"),
    [
        (["better", "unclear"], 0, "better"),
        (["better", "worse"], 0, "worse"),
        (["better", "untested"], 0, "unclear"),
        (["better", "unclear"], 0.05, "unclear"),
        (["unclear", "unclear"], 0, "unclear"),
    ],
)
def test_one_bad_label_keeps_a_fix_from_being_better(decisions, fall, expected):
    price = Price("average accuracy", Change.around(-fall, 0.1), 0.02)
    tradeoff = Tradeoff("accuracy", 0.5, Change.around(0.1, 0.1), True, str, [price], 50)
    tally = Tally(dict(zip(LABELS, decisions, strict=True)), {"red scarf": tradeoff})
    assert tally.decision == expected and tally.verdict("this fix").startswith(expected.capitalize())


def test_given_embeddings_serve_every_label(people):
    model = Encoder()
    rows = np.array(model.embed_images([Image.open(path) for path in people.path]), dtype=np.float32)
    expected, model.encoded = unskew.fix(LISTED, listing(people), model=Encoder()), []
    data = listing(people).assign(path=[f"gone/{row}.png" for row in people.index])
    fixed = unskew.fix(LISTED, data, model=model, embeddings=rows)
    assert accuracies(fixed) == accuracies(expected) and not model.encoded
    predicted = unskew.predict(fixed, model=model, embeddings=rows[1::2])
    assert predicted.prediction_hat.tolist() == fixed.samples.prediction_hat.tolist()


def test_files_of_predictions_and_seeds_are_compared(people):
    old = guesses(people)
    found = unskew.compare(TASK, people, predictions={"old": old, "new": old.assign(pred_hat=people.hat)})
    assert found.verdict.startswith("Better: use new. It is clearly better for 1 of 2 labels ('hat')")
    assert "Use new" in found.to_html()
    assert unskew.compare(TASK, people, predictions=[old.assign(pred_hat=people.hat), old]).decision == "worse"
    seeded = unskew.compare(TASK, people, model=Encoder(), method="orth-proj", seeds=2)
    assert [each.method.partition(":")[0] for each in seeded.seeds] == LABELS


def test_targets_with_classes_of_their_own_are_tuned_and_traced(model, table, tmp_path):
    columns = {"shape": {"circle": [], "square": []}, "colour": {"red": [], "blue": []}}
    task = {"target": ["shape", "big"], "columns": columns, "tod": {"texts": 16, "epochs": 1}}
    data = pd.read_csv(table).assign(big=lambda rows: rows.index % 2, path=lambda rows: f"{table.parent}/" + rows.path)
    fixed = unskew.fix(task, data, model=model, method="tod", output=tmp_path / "fixed")
    assert {"score_shape_circle", "score_shape_square", "score_big"} <= {*fixed.samples}
    assert "A photo of something else, red." in fixed.provenance.prompts
    assert {*unskew.predict(fixed, data.path[:4]).labels} <= {"circle", "square", "circle;big", "square;big"}
    traced = unskew.trace(task, data, model=fixed, target="BIG", sweep="layers", limit=4)
    assert traced.notes[0] == "This follows the label big alone." and {*traced.samples.label} == {"no", "yes"}
    with pytest.raises(UnskewError, match="Name one of 'shape', 'big' with --target"):
        unskew.trace(task, data, model=model)
    with pytest.raises(UnskewError, match="only that target"):
        unskew.pick(task, data, model=model)


def test_yes_no_labels_are_described_without_negation(tmp_path, monkeypatch):
    asked = []

    def chat(question, *_):
        asked.append(question)
        return Reply(f"1. thing {len(asked)}\n2. other {len(asked)}", cut_off=False)

    monkeypatch.setattr("unskew.kinds.classify.describe.endpoint_chat", lambda *_: chat)
    task = unskew.describe(LISTED, output=tmp_path / "task.toml", llm="any", endpoint="unused", count=2)
    assert (task.target, task.label_column) == (LABELS, "tags")
    assert task.columns["hat"] == {"no": ["thing 1", "other 1"], "yes": ["thing 2", "other 2"]}
    assert "when this is absent: hat" in asked[0] and "show this: hat" in asked[1]
