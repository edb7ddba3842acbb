"""Predictions made elsewhere are read from the right column, and belong to the right images."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from support.pets import RIGHT, TASK, audit, figures, labels, left_out, predictions, save, save_images, with_training

from unskew import UnskewError

PREDICTED, TRUE = predictions().prediction, labels().pet


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "columns",
    [
        {"label": TRUE, "predicted_class": PREDICTED},
        {"pet": TRUE, "y_hat": PREDICTED, "pred_score": 0.5},
        {"pred_place": "indoors", "pred_pet": PREDICTED},
        {"true_label": TRUE, "label": PREDICTED},
        {"answer": PREDICTED},
    ],
)
def test_the_prediction_column_is_recognised(columns):
    assert figures(audit(labels(), labels()[["path"]].assign(**columns))) == RIGHT


@pytest.mark.parametrize(
    "columns",
    [
        {"label": TRUE, "mine": PREDICTED},
        {"label": TRUE, "p_dog": 0.5},
        {"pet": TRUE},
        {"pred_a": TRUE, "pred_b": PREDICTED},
    ],
)
def test_the_truth_is_never_taken_for_the_prediction(columns):
    predicted = labels()[["path"]].assign(**columns)
    with pytest.raises(UnskewError, match="--read prediction=COLUMN"):
        audit(labels(), predicted)
    assert figures(audit(labels(), predicted, read={"prediction": next(iter(columns))})) == (8, 1, 1)


def test_a_perfect_result_of_predict_is_accepted():
    predicted = labels()[["path"]].assign(label=TRUE, score_cat=(TRUE == "cat") * 0.3, score_dog=0.2)
    assert figures(audit(labels(), predicted)) == (8, 1, 1)


def test_predictions_in_the_datas_own_codes():
    save(
        "data/metadata.csv",
        pd.DataFrame({"img_filename": labels().path, "y": [0, 1] * 4, "split": 2, "place": [0, 0, 1, 1] * 2}),
    )
    coded = labels()[["path"]].assign(y_pred=(PREDICTED == "dog").astype(int))
    assert figures(audit("data", coded, "waterbirds")) == RIGHT
    assert figures(audit(labels().assign(class_id=[1, 0] * 4), coded.assign(y_pred=1 - coded.y_pred))) == RIGHT
    for task, data in (
        (TASK, labels()),
        (TASK | {"data": {"pet": {"bins": [0, 5, 9]}}}, labels().assign(pet=[1, 7] * 4)),
    ):
        with pytest.raises(UnskewError, match="--read classes="):
            audit(data, coded, task)
        assert figures(audit(data, coded, task, read="classes=cat,dog")) == RIGHT


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("a/", "/mnt/x/a/"),
        ("a/", ""),
        ("", "C:\\photos\\"),
        ("/home/me/a/", "/mnt/a/"),
        ("../a/", "x/a/"),
        ("./a/", "a//"),
    ],
)
def test_paths_may_come_from_another_machine(ours, theirs):
    assert figures(audit(labels(ours), predictions(theirs))) == RIGHT


@pytest.mark.parametrize(
    ("ours", "theirs"), [("a/", "b/"), ("test/cat/", "train/cat/"), ("/x/a/", "/x/b/"), ("", "train/")]
)
def test_predictions_for_other_files_of_the_same_names_are_refused(ours, theirs):
    save("test/labels.csv", labels(ours))
    with pytest.raises(UnskewError, match=r"another folder.*--read match=name"):
        audit("test/labels.csv", predictions(theirs))
    assert figures(audit("test/labels.csv", predictions(theirs), read="match=name")) == RIGHT


def test_predictions_for_other_files_on_this_machine_are_refused():
    save("data/labels.csv", labels())
    save_images("data", labels().path), save_images("others", labels().path)
    with pytest.raises(UnskewError, match="another file than the data's"):
        audit("data", predictions("others/"))


def test_true_labels_beside_the_predictions_show_other_images():
    with pytest.raises(UnskewError, match="'y_true' contradicts the data's pet, as it does for 4 of 8"):
        audit(labels(), predictions().assign(y_true="cat"))
    assert figures(audit(labels(), predictions().assign(y_true=["dog", *TRUE[1:]]))) == RIGHT


def test_bare_names_that_fit_two_splits_are_refused():
    data = pd.concat([labels("train/"), labels("test/")])
    with pytest.raises(UnskewError, match="fits several"):
        audit(data)
    assert figures(audit(data, read="match=name")) == RIGHT


def test_rows_that_match_nothing_are_named_and_contradictions_refused():
    result = audit(labels(), pd.concat([predictions(), pd.DataFrame({"path": ["total"], "prediction": ["8"]})]))
    assert (figures(result), left_out(result)) == (RIGHT, {"total"})
    with pytest.raises(UnskewError, match=r"contradicts another row for p0\.png"):
        audit(labels(), pd.concat([predictions(), predictions()[:1].assign(prediction="dog")]))


@pytest.mark.parametrize("seed", range(6))
def test_renaming_reordering_and_renumbering_give_the_same_scores_or_a_refusal(seed):
    rng, outcomes = np.random.default_rng(seed), []

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def shuffled(frame):
        return frame.sample(frac=1, random_state=rng).sample(frac=1, axis=1, random_state=rng)

    for _ in range(12):
        marks = pick(
            ("split", "train", "test"),
            ("set", "Training", "val"),
            ("fold", 1, 0),
            ("is_train", 1, 0),
            ("partition", 0, 2),
            ("phase", "fit", "test"),
        )
        data, predicted = with_training(*marks)
        # The numbers start again in each split's folder, or run on through both.
        folders, numbers = pick(
            (["a/"] * 8 + ["b/"] * 8, [*rng.permutation(8), *rng.permutation(8)]), ([""] * 16, rng.permutation(16))
        )
        form, data_ending = pick("{}", "{:04}", "é {}"), pick(".png", ".png", "")
        data["path"] = [
            folder + form.format(number) + data_ending for folder, number in zip(folders, numbers, strict=True)
        ]
        above, keeps, ending = pick("", "./", "/mnt/x/"), pick(True, True, False), pick(".png", ".png", "")
        predicted["path"] = [
            above + folder * keeps + form.format(number) + ending
            for folder, number in zip(folders, numbers, strict=True)
        ]
        predicted[pick("label", "pet", "y_true", "truth")] = data.pet.tolist()
        if pick(True, False, False):
            codes = dict(zip(("cat", "dog"), rng.permutation(2).tolist(), strict=True))
            data[pick("class_id", "y", "number")], predicted["prediction"] = (
                data.pet.map(codes),
                predicted.prediction.map(codes),
            )
        data = data.rename(columns={"path": pick("path", "file", "scan", "image_id"), "pet": pick("pet", "PET")})
        predicted = predicted.rename(
            columns={
                "path": pick("path", "img", "which"),
                "prediction": pick("prediction", "pred", "Predicted Class", "y_pred", "output"),
            }
        )
        outcomes.append(None)
        with suppress(UnskewError):
            outcomes[-1] = figures(
                audit(save(pick("d.csv", "d.jsonl"), shuffled(data)), save("p.csv", shuffled(predicted)))
            )
    assert set(outcomes) - {None} == {RIGHT}
