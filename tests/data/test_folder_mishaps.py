"""What else lies in and around a folder of data does not change or stop its reading."""

import json

import pytest
from support import tiny
from support.exports import TASK, coco_content, shots, write

from unskew import UnskewError, load_task
from unskew.data import load_data
from unskew.data.annotated.folder import Folder
from unskew.data.table import read_table


def test_a_link_to_itself_is_named_and_the_class_folders_are_read(tmp_path):
    for label in ("cat", "dog"):
        (tmp_path / label).mkdir()
        tiny.noise_image(0).save(tmp_path / label / "1.png")
    (tmp_path / "latest").symlink_to("latest")
    dataset = load_data(tmp_path)
    assert len(dataset) == 2 and [entry.names for entry in dataset.account.left_out] == [["latest"]]


def test_a_folder_named_like_a_parquet_file_beside_annotations_is_no_table(tmp_path):
    write(tmp_path / "boxes.json", coco_content(made := shots()))
    (tmp_path / "spark.parquet").mkdir()
    assert len(load_data(tmp_path, load_task(TASK))) == len(made)


def test_the_images_folder_beside_annotations_comes_before_its_namesake_in_the_working_folder(tmp_path, monkeypatch):
    for folder in (tmp_path / "data" / "photos", tmp_path / "photos"):
        folder.mkdir(parents=True)
        tiny.noise_image(0).save(folder / "1.png")
    monkeypatch.chdir(tmp_path)
    assert Folder(tmp_path / "data", "photos").images == ["photos/1.png"]


def test_label_studio_tasks_without_annotations_are_unlabelled_and_malformed_ones_are_refused(tmp_path):
    (file := tmp_path / "export.json").write_text(json.dumps([{"data": {"image": "a.jpg"}, "annotations": None}]))
    assert read_table(file).frame.to_dict("records") == [{"image": "a.jpg"}]
    file.write_text(json.dumps([{"data": {"image": "a.jpg"}, "annotations": [7]}]))
    with pytest.raises(UnskewError, match="not a whole Label Studio export"):
        read_table(file)
