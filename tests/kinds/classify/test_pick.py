import re
import shlex
import shutil
import tomllib
from pathlib import Path

import datasets
import pandas as pd
import pytest
from support import every_verb, shards, tiny
from support.picking import LABELS, fill, filled, read, save_pool

import unskew
from unskew import UnskewError


@pytest.fixture
def pool(table):
    return save_pool(table)


@pytest.fixture
def pick(task, model):
    return lambda data, **options: unskew.pick(task, data, model=model, **options)


def left_out(picked):
    return {entry["reason"]: entry["names"] for entry in picked.attrs["account"]["left_out"]}


def test_the_printed_commands_lead_through_the_rounds_to_a_tested_fix(command, task, model, table, pool, tmp_path):
    before, folder = pool.read_bytes(), tmp_path / "my rounds"
    words = ["pick", task, "--data", pool, "--model", model, "--read", "unknown=?", "--count", 5]
    words += ["-o", folder / "round1.csv"]
    for number in (1, 2, 3):
        status, printed = command(*words)
        assert status == 0, printed
        fill(folder / f"round{number}.csv", table)
        words, fixing = (shlex.split(line) for line in re.findall(r"^  unskew (.*)", printed, re.MULTILINE))
    assert "unknown=?" in fixing and command(*fixing)[0] == 0

    rounds = pd.concat(read(folder / f"round{number}.csv") for number in (1, 2, 3))
    assert list(rounds.columns[:3]) == ["path", *LABELS] and list(rounds.picked) == list("111112222233333")
    assert rounds.path.is_unique and set(rounds.path) <= set(read(table).query("split != 'test'").path)
    fix = unskew.load(folder / "fix")
    assert fix.provenance.level == "labels" and pool.read_bytes() == before
    assert set(fix.samples.path) == set(read(table).query("split == 'test'").path)


def test_labels_give_the_fix_that_one_whole_table_gives(pick, task, model, table, pool):
    picked = filled(pick(pool, count=12), table)
    whole = read(pool).assign(picked="").set_index("path")
    whole.loc[picked.path, [*LABELS, "picked"]] = picked[[*LABELS, "picked"]].astype(str).to_numpy()
    whole.to_csv(pool.with_name("whole.csv"))
    added, merged = unskew.fix(task, pool, labels=picked, model=model), pool.with_name("whole.csv")
    assert added.model.arrays["weight"] == pytest.approx(unskew.fix(task, merged, model=model).model.arrays["weight"])
    pd.testing.assert_frame_equal(pick(pool, labels=picked), pick(merged))


@pytest.mark.parametrize("start", ["folder", "nested folder", "paths alone", "other columns", "blank labels"])
def test_data_without_any_label_gives_a_fix_that_says_it_is_untested(pick, task, model, table, start):
    frame, data = read(table), table.with_name("start.csv")
    if "folder" in start:
        data = table.parent / "images"
        if start == "nested folder":
            (data / "2024").mkdir()
            (data / "0.png").rename(data / "2024" / "0.png")
    else:
        columns = {"paths alone": {}, "other columns": {"camera": "A"}, "blank labels": dict.fromkeys(LABELS, "")}
        frame.iloc[[0, *range(48)]][["path"]].assign(**columns[start]).to_csv(data, index=False)
    file = table.parent / "images" / "round.csv"  # among the images, where it must not be taken for the data
    assert len(pick(data, count=20, output=file)) == 20
    fill(file, table)
    rest = pick(data, labels=file, count=100)
    assert len(rest) == 28 and not set(rest.path) & set(read(file).path) and set(rest.picked) == {2}
    fix = unskew.fix(task, data, labels=file, model=model)
    assert (fix.decision, fix.provenance.level) == ("untested", "labels")
    assert not [entry for entry in fix.account.left_out if entry.unit == "table"]


def test_a_folder_of_loose_images_is_unlabelled_data_for_a_fix(task, model, table):
    assert unskew.fix(task, table.parent / "images", model=model).provenance.level == "unlabelled"
    with pytest.raises(UnskewError, match="has no shape, nor has any other image"):
        unskew.audit(task, table.parent / "images", model=model)


def test_the_filled_table_is_data_wherever_it_lies(pick, task, model, table, pool, tmp_path):
    pick(pool, count=16, output=tmp_path / "a" / "picked.csv")
    fill(tmp_path / "a" / "picked.csv", table)
    moved = shutil.move(tmp_path / "a" / "picked.csv", tmp_path / "downloaded.csv")
    fix = unskew.fix(task, moved, model=model)
    assert (fix.decision, sum(fix.fit.images_seen.values())) == ("untested", 16)


def test_picked_images_are_never_scored(pick, task, model, table):
    frame = read(table).drop(columns="split")
    frame.loc[:23, LABELS] = ""
    frame.to_csv(data := table.with_name("partly.csv"), index=False)
    picked = filled(pick(data, count=8), table)
    fix = unskew.fix(task, data, labels=picked, model=model)
    assert set(fix.samples.path) == set(frame.path[24:]) and sum(fix.fit.images_seen.values()) == len(frame)
    unmarked = picked.drop(columns="picked")
    assert set(unskew.fix(task, data, labels=unmarked, model=model).samples.path) == set(frame.path[24:])
    with pytest.raises(UnskewError, match="every image to be scored was picked"):
        unskew.audit(task, picked.drop(columns="split", errors="ignore"), model=model)


def test_no_test_image_labelled_image_or_copy_is_picked(pick, pool):
    frame, images = read(pool), pool.parent / "images"
    frame.loc[0, LABELS] = "circle", "red"
    frame.loc[47, LABELS] = ""  # a test image is not picked even without a label
    frame.assign(picked=["", "3"] + [""] * 46).to_csv(pool, index=False)
    for copy, original in {2: 47, 3: 0, 4: 1, 6: 5}.items():
        shutil.copy(images / f"{original}.png", images / f"{copy}.png")
    picked = pick(pool, count=48)
    assert sorted(picked.path) == sorted(f"images/{row}.png" for row in (5, *range(7, 24)))
    assert set(picked.picked) == {4} and left_out(picked) == {
        "they are kept for testing": list(frame.path[24:]),
        "they were picked before and left blank": ["images/1.png"],
        "they are copies of test images": ["images/2.png"],
        "they are copies of images that are labelled or were picked before": ["images/3.png", "images/4.png"],
        "they are copies of other unlabelled images": ["images/6.png"],
    }


def test_validation_is_not_picked_where_it_stands_in_for_the_test_split(pick, pool):
    read(pool).query("split != 'test'").to_csv(pool, index=False)
    assert set(pick(pool, count=24).path) == set(read(pool).query("split == 'train'").path)


def test_a_limit_names_the_images_that_it_passes_over(pick, pool):
    picked = pick(pool, count=10, limit=6)
    assert len(picked) == 6 and len({*picked.path, *left_out(picked)["--limit did not draw them"]}) == 24


def test_images_that_are_no_files_take_their_labels_too(pick, pool, tmp_path):
    read(pool).replace("", " ").to_csv(pool, index=False)  # webdataset cannot write a missing value
    shards.save_tars(pool, tmp_path / "shards")
    picked = pick(tmp_path / "shards", count=4, output=tmp_path / "round.csv")
    assert (tmp_path / "round.html").read_text().count("data:image/jpeg") == 4
    picked = picked.assign(shape=["circle", "square"] * 2, colour="red")
    rest = pick(tmp_path / "shards", labels=picked, count=48)
    assert len(rest) == 20 and not set(rest.path) & set(picked.path)


def test_numbered_classes_and_images_of_one_name_keep_their_meaning(pick, task, model, table):
    def blanked(row):
        return {"image": row["image"] | {"path": "same.png"}, "shape": -1}

    data = shards.as_datasets(table)
    encoded = data["train"].cast_column("image", datasets.Image(decode=False))
    data["train"] = datasets.Dataset.from_list([row | blanked(row) for row in encoded], shards.FEATURES)
    picked = pick(data, count=3).assign(shape="circle")
    assert len({*picked.path, *pick(data, labels=picked).path}) == 8
    scored = unskew.fix(task, data, labels=picked, model=model).samples
    assert list(scored.label) == list(read(table).query("split == 'test'")["shape"])


def test_a_value_whose_name_is_the_code_of_another_keeps_its_meaning(model, pool, tmp_path):
    task = tomllib.loads(tiny.TASK) | {"data": {"colour": {"codes": {"red": "blue", "blue": "red"}}}}
    read(pool).assign(colour="red").to_csv(pool, index=False)
    picked = unskew.pick(task, pool, model=model, count=2).assign(shape="circle")
    assert list(picked.colour) == ["red", "red"]
    assert len(unskew.pick(task, pool, model=model, labels=picked, count=48)) == 22


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": ""}, "where your browser keeps downloads"),
        ({"shape": "oval"}, "row 2: 'oval' in the column 'shape'"),
        ({"path": "other/0.png"}, "row 2: 'other/0.png' is not in the data"),
        ({"path": "images/47.png"}, "is in the test split of the data"),
        ({"colour": "blue"}, "gives images/0.png the colour 'blue', but the data or another row"),
    ],
)
def test_wrong_labels_are_refused(pick, pool, tmp_path, change, message):
    first = pd.DataFrame({"path": ["images/0.png"], "shape": "circle", "colour": "red"})
    first.assign(**change).to_csv(tmp_path / "second.csv", index=False)
    with pytest.raises(UnskewError, match=message):
        pick(pool, labels=[first, tmp_path / "second.csv"])


def test_bad_requests_are_refused(pick, task, table, pool, tmp_path):
    for data, options, message in [
        (table, {}, "no image is left to pick"),
        (pool, {"count": 0}, "must be at least 1"),
        (pool, {"output": tmp_path / "round.xlsx"}, "End it in .csv"),
    ]:
        with pytest.raises(UnskewError, match=message):
            pick(data, **options)
    with pytest.raises(UnskewError, match="does not take a task of kind 'search'"):
        unskew.pick(every_verb.SEARCH, pool)
    with pytest.raises(UnskewError, match="Give that as --data"):
        unskew.fix(task, labels=pool)


def test_no_input_or_edited_file_is_replaced(pick, table, pool, tmp_path):
    file, page = tmp_path / "round.csv", tmp_path / "round.html"
    pick(pool, output=file)
    assert len(pick(pool, output=file, count=3)) == len(read(file)) == 3  # untouched, so nothing is lost
    fill(file, table)
    kept = {each: each.read_bytes() for each in (file, page, pool)}
    for data, options, message in [
        (pool, {"output": file}, "has changed since unskew wrote it"),
        (pool, {"output": file, "labels": [file], "overwrite": True}, "is an input"),
        (pool, {"output": pool, "overwrite": True}, "is an input"),
    ]:
        with pytest.raises(UnskewError, match=message):
            pick(data, **options)
    assert kept == {each: each.read_bytes() for each in kept}
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(UnskewError, match=r"mine\.html already exists"):
        pick(pool, output=tmp_path / "mine.csv")
    assert not Path(tmp_path / "mine.csv").exists()
