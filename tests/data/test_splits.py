"""Training images are never pooled into the test, however the data marks them."""

from pathlib import Path

import pandas as pd
import pytest
from support.pets import RIGHT, TASK, audit, figures, labels, left_out, predictions, save, save_images, with_training

import unskew
from unskew import UnskewError
from unskew.data import load_data


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "marks",
    [
        ("set", "train", "test"),
        ("Usage", "Training", "PublicTest"),
        ("subset", "train2017", "val2017"),
        ("anything", "train", "holdout"),
        ("is_train", 1, 0),
        ("is_test", False, True),
        ("is_valid", "no", "yes"),
        ("data_split", 0, 2),
    ],
)
def test_a_split_column_is_recognised(marks):
    result = audit(*with_training(*marks))
    assert figures(result) == RIGHT and "tp0.png" in left_out(result)


@pytest.mark.parametrize(
    "marks",
    [("fold", "0", "2"), ("set", "A", "B"), ("split", "0", "1"), ("train", "1", "0"), ("subset", "train", "unseen")],
)
def test_unclear_splits_are_asked_about(marks):
    with pytest.raises(UnskewError, match="--read split=none"):
        audit(*with_training(*marks))
    assert (
        figures(audit(*with_training(*marks), read=dict(zip(("split", "train", "test"), marks, strict=True)))) == RIGHT
    )
    assert figures(audit(*with_training(*marks), read="split=none")) == (16, 0.875, 0.5)


@pytest.mark.parametrize(
    "marks", [("usage", "Casual", "Sports"), ("service_test", True, False), ("vehicle", "train", "bus")]
)
def test_other_columns_are_not_splits(marks):
    assert len(audit(*with_training(*marks)).samples) == 16


def test_two_test_sets_are_not_pooled():
    data, predicted = with_training(train="test_easy", test="test_hard")
    with pytest.raises(UnskewError, match="each of 'test_easy', 'test_hard' could be the test split"):
        audit(data, predicted)
    assert figures(audit(data, predicted, read="ignore=test_easy")) == RIGHT


def test_validation_stands_in_for_a_missing_test_split():
    data, predicted = with_training(test="val")
    for split in ("test", "validation"):
        result = audit(data, predicted, split=split)
        assert (figures(result), result.provenance.split) == (RIGHT, "validation")
    fitting = load_data(data, unskew.load_task(TASK)).for_fitting()
    assert fitting.paths().tolist() == fitting.split("train").paths().tolist() == labels("t").path.tolist()
    assert not len(fitting.split("validation"))


def test_a_fix_is_scored_on_val_and_not_fitted_on_it(table, task, model):
    frame = pd.read_csv(table)
    frame[frame.split != "test"].to_csv(table, index=False)
    result = unskew.fix(task, table, model=model)
    assert (result.provenance.split, result.provenance.images, result.fit.images_seen) == (
        "validation",
        16,
        {"train": 8},
    )


def class_folders(split):
    return [f"{split}/{row.pet}/{row.place}/{row.path}" for row in labels().itertuples()]


@pytest.mark.parametrize(("others", "read"), [(["train", "eval"], None), (["train", "extra"], "ignore=extra")])
def test_split_folders(others, read):
    save_images("data", [name for split in ("test", *others) for name in class_folders(split)])
    predicted = predictions().assign(path=class_folders("data/test"))
    if read:
        with pytest.raises(UnskewError, match="'extra'"):
            audit("data", predicted)
    assert figures(audit("data", predicted, read=read)) == RIGHT


def test_unknown_folders_above_the_classes_are_asked_about():
    save_images("data", class_folders("fit") + class_folders("unseen"))
    predicted = predictions().assign(path=class_folders("unseen"))
    with pytest.raises(UnskewError, match="'fit', 'unseen' above its classes"):
        audit("data", predicted)
    assert figures(audit("data", predicted, read=["train=fit", "test=unseen"])) == RIGHT


def test_split_folders_in_a_tables_paths():
    assert figures(audit(pd.concat([labels("all/train/"), labels("all/val/")]), predictions("all/val/"))) == RIGHT


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_imagefolder_with_metadata_in_each_split(name):
    for split in ("train", "test"):
        rows = labels().assign(path=lambda rows: rows.pet + "/" + rows.path)
        (
            save(f"data/{split}/{name}", rows.rename(columns={"path": "file_name"})),
            save_images(f"data/{split}", rows.path),
        )
    result = audit("data", predictions().assign(path="test/" + rows.path), fail_under=0.4)
    assert (figures(result), result.passed, result.scores.worst.name) == (RIGHT, False, "dog, place: outdoors")


def test_one_table_for_each_split():
    save("data/faces_label_train.csv", labels("train/"))
    save("data/faces_label_val.csv", labels("val/"))
    assert figures(audit("data", predictions("val/"))) == RIGHT
    save("data/more.csv", labels("more/"))
    with pytest.raises(UnskewError, match="ignore=FILE"):
        audit("data", predictions("val/"))
    assert figures(audit("data", predictions("val/"), read="ignore=more.csv")) == RIGHT


def test_bare_names_are_found_in_their_splits_folder():
    for split in ("train", "test"):
        save(f"data/{split}.csv", labels())
        save_images(f"data/{split}_images", labels().path)
    assert audit("data", predictions("test_images/")).samples.path.tolist() == labels("test_images/").path.tolist()


def test_an_unlabelled_test_table_does_not_leave_train_to_be_scored():
    save("data/train.csv", labels())
    save("data/test.csv", labels("x")[["path"]].assign(size=1))
    with pytest.raises(UnskewError, match="has no pet"):
        audit("data")
    assert figures(audit("data", split="train")) == RIGHT


@pytest.mark.parametrize(
    ("names", "read"),
    [(("Train", "Test"), None), (("May", "June"), "sheet=June"), (("May", "June"), {"train": "May", "test": "June"})],
)
def test_a_sheet_for_each_split(names, read):
    with pd.ExcelWriter("d.xlsx") as book:
        pd.DataFrame({"About": ["made up"]}).to_excel(book, sheet_name="Notes", index=False)
        labels("t").to_excel(book, sheet_name=names[0])
        labels().to_excel(book, sheet_name=names[1])
    if read:
        with pytest.raises(UnskewError, match="--read sheet=NAME"):
            audit("d.xlsx")
    result = audit("d.xlsx", read=read)
    assert figures(result) == RIGHT and "Notes" in left_out(result)


@pytest.mark.parametrize("layout", ["table", "folders"])
@pytest.mark.parametrize("lists", ["splits.csv", "{}.csv", "meta/{}.txt"])
def test_splits_that_are_listed_apart_from_the_labels(layout, lists):
    data, predicted = with_training()
    data["path"] = data.pet + "/" + data.place + "/" + data.path
    save_images("data", data.path)
    if layout == "table":
        save("data/labels.csv", data.drop(columns="split"))
    if lists == "splits.csv":
        save("data/splits.csv", data[["path", "split"]])
    for split, rows in data.groupby("split") if "{}" in lists else ():
        file = save(f"data/{lists.format(split)}", rows[["path"]])
        if lists.endswith(".txt"):
            Path(file).write_text("".join(f"{path.removesuffix('.png')} 1\n" for path in rows.path))
    result = audit("data", predicted)
    assert figures(result) == RIGHT and not any(name.endswith((".csv", ".txt")) for name in left_out(result))
    assert len(audit("data", predicted, read="split=none").samples) == 16


def test_tables_for_each_split_with_ids_under_any_name():
    for split, prefix in (("train", "t"), ("test", "")):
        rows = labels(prefix)
        save(f"data/{split}.csv", rows.assign(scan_id=rows.path.str.removesuffix(".png")).drop(columns="path"))
        save_images("data/images", rows.path)
    assert figures(audit("data")) == RIGHT
    assert "[columns.pet]" in unskew.init("data")
