import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unskew import UnskewError, init, load_task
from unskew.data import load_data
from unskew.data.sampling import assign_folds, balanced_sample
from unskew.text import read_text


def contents(data, task):
    task = load_task(task)
    dataset = load_data(data, task)
    columns = [dataset.labels(task, column).tolist() for column in task.columns]
    splits = [None] * len(dataset) if dataset.splits is None else dataset.splits.tolist()
    return sorted(zip([Path(ref.file).name for ref in dataset.images()], splits, *columns, strict=True))


SAVED = {
    "semicolons": lambda text: text.replace(",", ";").encode(),
    "excel's separator line": lambda text: ("sep=;\n" + text.replace(",", ";")).encode(),
    "unicode text": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "letter case": lambda text: text.replace("shape", "Shape").replace("red", "RED").replace("test", "Test").encode(),
    "stray spaces": lambda text: text.replace(",", " , ").encode(),
    "empty rows": lambda text: text.replace("\n", "\n\n,,,\n").encode(),
    "title rows": lambda text: ("Données, 2026\n\n" + text).encode("cp1252"),
    "windows paths": lambda text: text.replace("/", "\\").encode(),
    "trailing separators": lambda text: text.replace("\n", ",,\n").encode(),
    "numbered splits": lambda text: (
        text.replace("train", "0").replace("validation", "1.0").replace("test", "2").encode()
    ),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_as_people_save_it_reads_the_same(table, task, way):
    clean = contents(table, task)
    table.write_bytes(SAVED[way](table.read_text()))
    assert contents(table, task) == clean


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx", ".tsv"])
def test_other_formats_and_frames_read_the_same(table, task, suffix):
    frame, other = pd.read_csv(table), table.with_suffix(suffix)
    writers = {".parquet": frame.to_parquet, ".xlsx": frame.to_excel, ".tsv": lambda to: frame.to_csv(to, sep="\t")}
    writers[suffix](other)
    assert contents(other, task) == contents(table, task) == contents(frame, task)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3.png,circle", "3.png,oval", "row 5: 'oval'"),
        ("3.png,circle,blue,train", "3.png,circle,blue,later", "row 5: 'later'"),
        ("3.png,circle,blue,train", "3.png,circle", "row 5: 2 cells"),
        ("images/3.png", "", "row 5: the image path is empty"),
        ("colour", "color", "Did you mean 'color'"),
        ("colour", "SHAPE", "several columns"),
        ("path,shape,colour,split\n", "", "no header"),
    ],
)
def test_a_bad_table_is_named_with_its_row(table, task, old, new, message):
    table.write_text(table.read_text().replace(old, new, 1).replace("images/1.png", '"images/1.png"'))
    with pytest.raises(UnskewError) as caught:
        contents(table, task)
    assert message in str(caught.value)
    assert table.name in str(caught.value)


def test_splits_of_only_0_and_1_are_ambiguous(task):
    frame = pd.DataFrame({"path": ["a", "b"], "shape": "circle", "colour": "red", "split": [0, 1]})
    with pytest.raises(UnskewError, match="is not a split"):
        contents(frame, task)


def test_codes_and_awkward_names(tmp_path):
    (table := tmp_path / "t.csv").write_text("path,answer,m\na.png,NA,1.0\nb.png,no,-1\nc.png,None,\n")
    task = {
        "target": "answer",
        "columns": {"answer": {"NA": [], "no": [], "None": []}, "side": {"left": [], "right": []}},
        "data": {"side": {"column": "m", "codes": {"-1": "left", "1": "right"}}},
    }
    assert contents(table, task) == [("a.png", None, 0, 1), ("b.png", None, 1, 0), ("c.png", None, 2, -1)]


def test_class_folders_with_splits_and_attributes(table, task, tmp_path):
    for row in pd.read_csv(table).itertuples():
        (folder := tmp_path / "sorted" / row.split / row.shape.upper() / row.colour).mkdir(parents=True, exist_ok=True)
        shutil.copy(table.parent / row.path, folder)
    (folder / ".hidden.png").write_text("not an image")
    assert contents(tmp_path / "sorted", task) == contents(table.parent, task)


def test_waterbirds_layout(tmp_path):
    (tmp_path / "metadata.csv").write_text(
        "img_id,img_filename,y,split,place,place_filename\n1,x/a.jpg,1,2,0,/o/1.jpg\n2,x/b.jpg,0,0,1,/o/2.jpg\n"
    )
    assert contents(tmp_path, "waterbirds") == [("a.jpg", 2, 1, 0), ("b.jpg", 0, 0, 1)]


@pytest.mark.parametrize("layout", ["official", "flat", "kaggle"])
def test_celeba_layouts(tmp_path, layout):
    anno, split, images = (
        ("Anno", "Eval", "Img/img_align_celeba") if layout == "official" else ("", "", "img_align_celeba")
    )
    for folder in (anno, split, images):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    if layout == "kaggle":
        (tmp_path / "list_attr_celeba.csv").write_text("image_id,Blond_Hair,Male\n1.jpg,1,-1\n2.jpg,-1,1\n")
        (tmp_path / "list_eval_partition.csv").write_text("image_id,partition\n2.jpg,1\n1.jpg,2\n")
    else:
        (tmp_path / anno / "list_attr_celeba.txt").write_text("2\nBlond_Hair Male \n1.jpg  1 -1\n2.jpg -1  1\n")
        (tmp_path / split / "list_eval_partition.txt").write_text("2.jpg 1\n1.jpg 2\n")
    assert contents(tmp_path, "celeba") == [("1.jpg", 2, 1, 0), ("2.jpg", 1, 0, 1)]
    assert Path(load_data(tmp_path).images()[0].file) == tmp_path / images / "1.jpg"


def test_a_draft_is_a_task_that_reads_its_table(tmp_path):
    table = tmp_path / "t.csv"
    rows = 'id,path,"the ""kind""",flag\n' + "".join(
        f"{i},{i}.png,{'a.b]' if i % 2 else 'c d'},{i // 4}\n" for i in range(8)
    )
    pd.read_csv(io.StringIO(rows)).to_csv(table, index=False)
    init(table, output=tmp_path / "task.toml")
    task = load_task(tmp_path / "task.toml")
    assert (task.target, task.classes, task.attributes) == ('the "kind"', ["a.b]", "c d"], ["flag"])
    assert contents(table, task)[5] == ("5.png", None, 0, 1)
    with pytest.raises(UnskewError, match="already exists"):
        init(output=tmp_path / "task.toml")


@given(st.lists(st.integers(0, 4), min_size=1, max_size=60), st.integers(1, 70), st.integers(0, 5))
def test_a_limit_takes_equally_from_the_groups_that_can_give(groups, limit, seed):
    groups = np.array(groups)
    chosen = balanced_sample(groups, limit, seed)
    assert len(set(chosen)) == min(limit, len(groups))
    taken, had = np.bincount(groups[chosen], minlength=5), np.bincount(groups, minlength=5)
    assert all(taken[g] == had[g] or taken[g] >= taken.max() - 1 for g in range(5))
    assert (chosen == balanced_sample(groups, limit, seed)).all()


def test_copies_of_an_image_share_a_fold():
    digests = [bytes([i % 10]) for i in range(40)]
    folds = assign_folds(np.arange(40) % 3, digests, 5, seed=0)
    assert (folds.reshape(4, 10) == folds[:10]).all()
    assert np.bincount(folds).tolist() == [8] * 5


def test_a_draft_for_boxes_is_a_detection_task(coco, tmp_path):
    init(coco, output=tmp_path / "task.toml")
    assert load_task(tmp_path / "task.toml").objects == ["person", "car", "dog", "kite", "toothbrush"]


@given(st.text("abcdefgh,;\n éüßñ中文аб😀", max_size=60))
def test_utf8_is_never_taken_for_another_encoding(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "text").write_bytes(text.encode())
    assert read_text(path) == text
