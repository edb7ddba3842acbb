"""Tables and folders as users have them give the right scores, or a refusal that says how to choose."""

import gzip
import json
import os
import unicodedata
from pathlib import Path

import pandas as pd
import pytest
from support import pets
from support.pets import RIGHT, TASK, audit, figures, labels, left_out, predictions, save, save_images

import unskew
from unskew import UnskewError
from unskew.data import load_data
from unskew.data.account import MOST_NAMES


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files(data, **read):
    return [image.file for image in load_data(data, unskew.load_task(TASK, read)).images()]


@pytest.mark.parametrize("name", ["metadata.jsonl", "labels.csv.gz", "labels.jsonl.gz", "labels.json"])
def test_other_formats_are_found_in_a_folder(name):
    save(f"data/{name}", labels().rename(columns={"path": "file_name"}))
    if name.endswith(".json"):
        labels().to_json(f"data/{name}", orient="records")
    assert figures(audit("data")) == figures(audit(f"data/{name}")) == RIGHT


@pytest.mark.parametrize("name", ["scan_file", ""])
def test_the_path_column_is_known_by_its_cells(name):
    labels().assign(scan_no=range(8)).rename(columns={"path": name}).to_csv("labels.csv")
    assert figures(audit("labels.csv")) == figures(audit(labels().set_index("path").rename_axis(None))) == RIGHT


def test_of_two_path_columns_the_user_names_one():
    data = labels().rename(columns={"path": "front"}).assign(back=labels().path[::-1].tolist())
    with pytest.raises(UnskewError, match="--read path=front"):
        audit(data)
    assert (
        figures(audit(data, read={"path": "front"}))
        == figures(audit(data, task=TASK | {"read": {"path": "front"}}))
        == RIGHT
    )


def test_a_table_without_paths_is_matched_by_order_only_when_that_is_safe():
    both = labels().assign(prediction=predictions().prediction).drop(columns="path")
    assert figures(audit(save("both.csv", both), "both.csv")) == RIGHT
    with pytest.raises(UnskewError, match="--read match=order"):
        audit(both.drop(columns="prediction"), both[["prediction"]])
    assert figures(audit(both.drop(columns="prediction"), both[["prediction"]], read="match=order")) == RIGHT


@pytest.mark.parametrize("folder", ["data", "data/images"])
def test_ids_find_their_files(folder):
    save("data/labels.csv", labels().assign(path=[f"p{row}" for row in range(8)]).rename(columns={"path": "image_id"}))
    assert figures(audit("data")) == RIGHT
    save_images(folder, labels().path)
    assert figures(audit("data")) == RIGHT
    assert files("data") == [f"{folder}/{name}" for name in labels().path]
    save_images(folder, ["p3.jpg"])
    with pytest.raises(UnskewError, match=r"any of 'p3.jpg', 'p3.png'"):
        audit("data")


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    save("labels.csv", labels("~/photos/"))
    save("p.csv", predictions(f"{tmp_path}/photos/"))
    assert figures(audit("~/labels.csv", "~/p.csv")) == RIGHT
    assert files("~/labels.csv")[0] == f"{tmp_path}/photos/p0.png"


def test_accents_match_in_either_unicode_form():
    task = TASK | {"columns": TASK["columns"] | {"pet": {"café": [], "dog": []}}}
    apart = unicodedata.normalize("NFD", "café")
    data, predicted = labels(f"{apart}/").replace("cat", apart), predictions("café/").replace("cat", "café")
    assert figures(audit(data, predicted, task)) == RIGHT


def test_file_names_that_are_not_utf8_are_read():
    raw = os.fsdecode(b"caf\xe9")
    names = [f"{row.pet}/{row.place}/{raw}{row.path}" for row in labels().itertuples()]
    save_images("data", names)
    assert figures(audit("data", predictions("café"), output="out")) == RIGHT
    save("table.csv", labels().assign(path=[f"data/{name}".replace(raw, "café") for name in names]))
    assert sorted(files("data")) == sorted(files("table.csv")) == sorted(f"data/{name}" for name in names)


@pytest.mark.parametrize(
    ("encoding", "cat", "read"),
    [("cp1251", "кошка", {}), ("cp1252", "Kätzchen", {}), ("cp932", "猫", {"encoding": "cp932"})],
)
def test_encodings(encoding, cat, read):
    task = TASK | {"columns": TASK["columns"] | {"pet": {cat: [], "dog": []}}}
    labels().replace("cat", cat).to_csv("labels.csv", encoding=encoding)
    assert figures(audit("labels.csv", predictions().replace("cat", cat), task, read=read)) == RIGHT
    with pytest.raises(UnskewError, match="--read encoding=NAME"):
        audit("labels.csv", task=task, read={} if read else {"encoding": "utf-8"})


@pytest.mark.parametrize("closing", ["", 'dark"', '5" wide'])
@pytest.mark.parametrize("suffix", [".png", ""])
def test_an_open_quote_never_swallows_rows(closing, suffix):
    Path("d.csv").write_text(
        f'path,pet,place,note\np0{suffix},cat,indoors,\np1{suffix},dog,indoors,"blurry\n'
        f"p2{suffix},cat,outdoors,{closing}\np3{suffix},dog,outdoors,\n"
    )
    with pytest.raises(UnskewError, match=r"d\.csv, row 3: a quote"):
        audit("d.csv")


def test_a_cell_may_have_several_lines():
    assert figures(audit(save("d.csv", labels().assign(note='wet,\nsmall, brown, loud, and "old"\nasleep')))) == RIGHT


def test_one_image_with_two_labels_stops_the_run():
    save("d.csv", pd.concat([labels(), labels("./")[:1].assign(pet="dog")]))
    with pytest.raises(UnskewError, match=r"row 2 and row 10 both name p0\.png"):
        audit("d.csv")


def test_a_repeated_row_counts_once():
    result = audit(pd.concat([labels(), labels()[3:4]]))
    assert (figures(result), left_out(result)) == (RIGHT, {"p3.png"})


@pytest.mark.parametrize(
    ("codes", "read"), [({"-1": ""}, None), ({}, "unknown=-1"), ({"-1": "indoors"}, "unknown=place:-1")]
)
def test_a_code_for_unknown(codes, read):
    task = TASK | {"data": {"place": {"codes": {"1": "indoors", "2": "outdoors"} | codes}}}
    data = pd.concat([labels().replace({"indoors": "1", "outdoors": "2"}), labels("x")[:1].assign(place="-1")])
    result = audit(data, pd.concat([predictions(), predictions("x")[:1]]), task, read=read)
    assert (figures(result), left_out(result)) == ((9, pytest.approx(7 / 9), 0), {"xp0.png"})


@pytest.mark.parametrize(("cell", "code"), [("", "blank"), ("?", "?")])
def test_an_image_without_a_class_is_left_out_only_when_the_user_says_so(cell, code):
    data = pd.concat([labels(), labels("x")[:1].assign(pet=cell)])
    with pytest.raises(UnskewError, match="--read unknown="):
        audit(data)
    result = audit(data, read={"unknown": code})
    assert (figures(result), left_out(result)) == (RIGHT, {"xp0.png"})


def test_numbers_fall_into_bins():
    task = TASK | {"data": {"place": {"bins": [0, 10, 20]}}}
    assert figures(audit(labels().assign(place=[0, 9.99, 10, 20, 3, 4, 15, 10]), task=task)) == RIGHT
    with pytest.raises(UnskewError, match=r"row 1: '-1' .* is not a number from 0 to 20"):
        audit(labels().assign(place=[0, -1, 10, 20, 3, 4, 15, 10]), task=task)


def test_init_drafts_bins_and_keeps_what_was_named():
    data = pd.DataFrame(
        {"scan": [f"s{row}" for row in range(91)], "age": [*range(10, 100), -1], "pet": ["cat", "dog"] * 45 + ["cat"]}
    )
    unskew.init(data, read="path=scan", output="task.toml")
    task = unskew.load_task("task.toml")
    assert (task.target, task.source("age").bins, task.read.path) == ("pet", [10, 40, 70, 99], "scan")
    assert load_data(data, task).labels(task, "age").tolist() == [0] * 30 + [1] * 30 + [2] * 30 + [-1]


def test_one_hot_tables_for_each_split():
    for split, prefix in (("train", "t"), ("test", "")):
        rows = [
            f"{row.path}, {int(row.pet == 'cat')}, {int(row.pet == 'dog')}\n" for row in labels(prefix).itertuples()
        ]
        Path("data", split).mkdir(parents=True)
        Path("data", split, "_classes.csv").write_text("filename, cat, dog\n" + "".join(rows))
    unskew.init("data", output="task.toml")
    assert unskew.load_task("task.toml").columns == {"label": {"cat": [], "dog": []}}
    assert figures(audit("data", task="task.toml")) == (8, 0.75, 0.5)
    Path("data/test/_classes.csv").write_text("filename, cat, dog\np0.png, 1, 1\n")
    with pytest.raises(UnskewError, match=r"row 2 of test/_classes\.csv marks 'cat', 'dog'"):
        audit("data", task="task.toml")


def test_label_studio_choices():
    def task_of(row):
        chosen = [
            {"from_name": name, "type": "choices", "value": {"choices": [getattr(row, name)]}}
            for name in ("pet", "place")
        ]
        return {
            "id": row.Index,
            "data": {"image": f"/data/upload/1/0a1b2c3d-{row.path}"},
            "annotations": [{"result": chosen}],
        }

    save_images("data", labels().path)
    Path("data/export.json").write_text(json.dumps([task_of(row) for row in labels().itertuples()]))
    assert figures(audit("data")) == RIGHT
    assert files("data/export.json")[0] == "data/p0.png"


@pytest.mark.parametrize("log", [True, False])
def test_img2dataset_folders(log):
    rows = (
        labels()
        .assign(key=[f"{row:09}" for row in range(8)], url="u", status="success", error_message=None)
        .drop(columns="path")
    )
    save_images("data/00000", rows.key + ".jpg")
    for row in rows.to_dict("records"):
        Path(f"data/00000/{row['key']}.json").write_text(json.dumps(row))
    if log:
        pd.concat([rows, rows[:1].assign(key="000000008", status="failed_to_download")]).to_parquet(
            "data/00000.parquet"
        )
    result = audit("data", predictions().assign(path=rows.key))
    assert (figures(result), left_out(result)) == (RIGHT, {"000000008"} if log else set())


def test_class_folders_name_what_they_skip():
    save_images("data", [f"{row.pet}/{row.place}/{row.path}" for row in labels().itertuples()])
    save_images("data", ["cat/indoors/@eaDir/p0.png/SYNOPHOTO_THUMB_M.jpg", "cat/indoors/x.CR2", "preview.png"])
    result = audit("data")
    assert (figures(result), left_out(result)) == (RIGHT, {"cat/indoors/@eaDir", "cat/indoors/x.CR2", "preview.png"})


@pytest.mark.parametrize("layout", ["table", "folders"])
def test_unrelated_files_and_our_own_results_change_nothing(layout):
    save_images("data", [f"{row.pet}/{row.place}/{row.path}" for row in labels().itertuples()])
    if layout == "table":
        save("data/labels.csv", labels())
    save("data/prices.csv", pd.DataFrame({"item": ["a"], "price": [1]}))
    save("data/guesses.csv", predictions())
    Path("data/notes.csv").write_text('a,b\n1,"2\n3,4,5\n')
    Path("data/settings.json").write_text('{"a": 1}')
    audit("data", "data/guesses.csv", limit=4, output="data")
    audit("data", "data/guesses.csv", limit=4, output="data/out")
    save("data/classes.csv", pd.DataFrame({"id": [1, 2], "pet": ["cat", "dog"]}))
    assert "indoors" in unskew.init("data")
    result = audit("data", "data/guesses.csv")
    assert figures(result) == RIGHT
    assert {"prices.csv", "notes.csv", "samples.csv"} <= left_out(result)


def test_a_named_table_is_drafted_whatever_lies_near_it(coco):
    save(coco / "labels.csv", labels())
    assert "[columns.pet]" in unskew.init(coco / "labels.csv")


@pytest.mark.parametrize("name", ["list_eval_partition.txt", "labels.csv", "labels.xlsx", "labels.csv.gz"])
def test_a_web_page_is_called_one(name):
    Path("img_align_celeba").mkdir()
    Path("list_attr_celeba.txt").write_text("1\nBlond_Hair Male\nf0.jpg -1 -1\n")
    page = b"<!DOCTYPE html><html><head><title>Too many downloads</title></head></html>"
    Path(name).write_bytes(gzip.compress(page) if name.endswith(".gz") else page)
    with pytest.raises(UnskewError, match=f"{name} is a web page.* Download it again"):
        audit("." if name.endswith(".txt") else name, task="celeba")


def test_the_account_is_in_the_terminal_the_report_and_the_result(command):
    data, predicted = pets.with_training("subset")
    strays = pd.DataFrame({"path": [f"<b>{row}.png" for row in range(MOST_NAMES + 5)], "prediction": "cat"})
    (
        unskew.init(save("d.csv", data), output="task.toml"),
        save("p.csv", pd.concat([predicted, strays]).rename(columns={"prediction": "mine"})),
    )
    status, printed = command(
        "audit", "task.toml", "--data", "d.csv", "--predictions", "p.csv", "--read", "prediction=mine", "-o", "out"
    )
    report, account = Path("out/report.html").read_text(), unskew.load("out").account
    assert status == 0 and "<b>0" not in report and "names the first 1,000" in report
    for words in (
        "split = subset",
        "prediction = mine",
        "8 images",
        "in the train split",
        "tp0.png",
        "1,005 predictions",
    ):
        assert words in printed and words in report
    cut = next(entry for entry in account.left_out if entry.names_cut)
    assert (cut.count, len(cut.names)) == (MOST_NAMES + 5, MOST_NAMES)
    assert sum(entry.count for entry in account.left_out) + 2 * 8 == sum(source.count for source in account.sources)


@pytest.mark.parametrize(
    ("read", "message"),
    [
        ("paths=x", "Did you mean 'path'"),
        ("path", "KEY=VALUE"),
        ("path=x", "no column 'x'"),
        ("encoding=x", "not the name of an encoding"),
    ],
)
def test_a_mistake_in_read_is_named(read, message):
    with pytest.raises(UnskewError, match=message):
        audit(labels(), read=read)
