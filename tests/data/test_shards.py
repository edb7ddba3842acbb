"""Shards are written by their own libraries, and must give what the plain table of the same images gives."""

import hashlib
import subprocess
import sys
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.hub import ADDRESS, COMMIT, serving
from support.shards import as_datasets, save_parquet, save_tars

import unskew
from unskew import UnskewError
from unskew.data import load_data
from unskew.engine.reading import read_images

FORMS = {
    "parquet": save_parquet,
    "parquet pattern": lambda table, folder: f"{save_parquet(table, folder)}/*/*.parquet",
    "loaded": lambda table, _: as_datasets(table),
    "tar": save_tars,
    "compressed tar": lambda table, folder: save_tars(table, folder, "tar.gz"),
    "tar braces": lambda table, folder: f"{save_tars(table, folder)}/{{train-000,test-{{000..002}}}}.tar",
}


@pytest.mark.parametrize("form", FORMS)
def test_shards_give_the_tables_result(form, table, task, model, tmp_path, monkeypatch):
    expected = unskew.audit(task, table, model=model)
    monkeypatch.setenv("UNSKEW_CACHE", str(tmp_path / "empty"))
    result = unskew.audit(task, FORMS[form](table, tmp_path / "shards"), model=model, output=tmp_path / "out")
    assert result.scores == expected.scores
    assert result.provenance.data_fingerprint == expected.provenance.data_fingerprint
    np.testing.assert_allclose(result.samples.confidence, expected.samples.confidence, atol=1e-5)
    assert result.samples.path.is_unique


def test_a_task_is_drafted_from_class_names_and_may_use_the_numbers_instead(table, model, tmp_path):
    folder = save_parquet(table, tmp_path / "shards")
    assert "square = []" in unskew.init(folder) and "image" not in unskew.init(folder)
    codes = {"shape": {"codes": {"0": "box", "1": "ring"}}}
    task = {"target": "shape", "columns": {"shape": {"ring": [], "box": []}}, "data": codes}
    assert unskew.audit(task, folder, model=model).samples.label.tolist() == ["ring"] * 12 + ["box"] * 12


def test_rows_are_read_in_any_order_and_may_point_at_files(tmp_path):
    contents = [f"image {row}".encode() for row in range(100)]
    cells = [{"bytes": content, "path": "same.png"} for content in contents]
    (tmp_path / "outside.png").write_bytes(contents[41])
    cells[41] = {"bytes": None, "path": "outside.png"}
    pq.write_table(pa.table({"image": cells, "label": range(100)}), tmp_path / "a.parquet", row_group_size=37)
    refs, order = load_data(tmp_path / "a.parquet").images(), np.random.default_rng(0).integers(0, 100, 300)
    assert [refs[row].digest() for row in order] == [hashlib.sha256(contents[row]).digest() for row in order]
    assert read_images([refs[row] for row in order]).digests == [refs[row].digest() for row in order]
    assert len({ref.name for ref in refs}) == 100


def test_a_shard_is_never_held_in_memory(tmp_path):
    rng = np.random.default_rng(0)
    cells = [{"bytes": rng.bytes(100_000), "path": f"{row}.jpg"} for row in range(1000)]
    pq.write_table(pa.table({"image": cells}), tmp_path / "a.parquet", write_batch_size=10, use_dictionary=False)
    program = (
        "import sys, pyarrow; from unskew.data import load_data; from unskew.engine.reading import read_images; "
        "read_images(load_data(sys.argv[1]).images()); print(pyarrow.default_memory_pool().max_memory())"
    )
    peak = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True, check=True).stdout
    assert 0 < int(peak) < 25_000_000


@pytest.mark.parametrize("fault", ["cut at a header", "cut in a file", "a damaged header", "an error page"])
def test_a_damaged_archive_never_passes_for_a_shorter_one(fault, table, tmp_path):
    shard = save_tars(table, tmp_path / "shards") / "test-001.tar"
    with tarfile.open(shard) as archive:
        start, content = archive.getmembers()[6].offset, shard.read_bytes()
    shard.write_bytes(
        {
            "cut at a header": content[:start],
            "cut in a file": content[: start - 600],
            "a damaged header": content[:start] + b"?" * 512 + content[start + 512 :],
            "an error page": b"<html>403 Forbidden</html>",
        }[fault]
    )
    with pytest.raises(UnskewError, match=r"test-001\.tar is damaged"):
        load_data(shard.parent)


def test_what_could_be_read_two_ways_is_refused(table, tmp_path):
    folder = save_parquet(table, tmp_path / "set" / "small")
    save_parquet(table, tmp_path / "set" / "large")
    with pytest.raises(UnskewError, match="several folders: 'large/data', 'small/data'"):
        load_data(tmp_path / "set")
    next(folder.rglob("test-*")).rename(folder / "data" / "extra.parquet")
    with pytest.raises(UnskewError, match=r"extra\.parquet has no split"):
        load_data(folder)
    (folder / "data" / "extra.parquet").write_text("<html>")
    with pytest.raises(UnskewError, match=r"extra\.parquet is damaged"):
        load_data(folder)
    with pytest.raises(UnskewError, match=r"no file at .*003\.tar"):
        load_data(f"{save_tars(table, tmp_path / 'tars')}/test-{{000..003}}.tar")


def test_from_the_hub_only_the_scored_split_is_fetched_and_a_pinned_commit_works_offline(table, task, model, tmp_path):
    def audit(address, **options):
        arguments = ["audit", task, "--data", address, "--model", model, "-o", tmp_path / "out"]
        return hub.python("-m", "unskew", *arguments, **options)

    expected = unskew.audit(task, table, model=model)
    with serving(save_parquet(table, tmp_path / "repository"), tmp_path / "hf") as hub:
        assert (run := audit(ADDRESS)).returncode == 0, run.stderr
        result = unskew.load(tmp_path / "out")
        assert result.scores == expected.scores and result.provenance.data.endswith(f"@{COMMIT}")
        assert sorted(hub.fetched_whole) == [f"data/test-{index:05}-of-00002.parquet" for index in range(2)]
        hub.requests.clear()
        assert (run := audit(f"{ADDRESS}@{COMMIT}", offline=True)).returncode == 0, run.stderr
        assert unskew.load(tmp_path / "out").scores == expected.scores and not hub.requests


SUM_LABELS = """
import sys
from unskew import UnskewError
from unskew.data import load_data
for address in sys.argv[1:]:
    try:
        print(load_data(address).table.frame.drop(columns="image").to_numpy().sum())
    except UnskewError as error:
        print(error)
"""


@pytest.mark.parametrize(("group_size", "most_requests", "whole"), [(100, 14, False), (10, 8, True)])
def test_a_hub_shards_labels_take_few_requests(tmp_path, group_size, most_requests, whole):
    rng = np.random.default_rng(0)
    labels = {f"attribute {number}": rng.integers(0, 2, 1000) for number in range(40)}
    images = [{"bytes": rng.bytes(2000), "path": f"{row}.jpg"} for row in range(1000)]
    (folder := tmp_path / "repository").mkdir()
    pq.write_table(pa.table({"image": images} | labels), folder / "test.parquet", row_group_size=group_size)
    with serving(folder, tmp_path / "hf") as hub:
        run = hub.python("-c", SUM_LABELS, ADDRESS, f"{ADDRESS}@{COMMIT}")
    assert run.stdout.split() == [str(np.sum(list(labels.values())))] * 2, run.stderr
    assert len(hub.requests) <= most_requests and (hub.bytes_sent > 2_000_000) == whole


def test_a_gated_or_absent_data_set_is_not_called_damaged(table, tmp_path):
    folder = save_tars(table, tmp_path / "repository")
    save_parquet(table, folder)
    with serving(folder, tmp_path / "hf") as hub:
        hub.gated = True
        run = hub.python("-c", SUM_LABELS, f"{ADDRESS}/data", f"{ADDRESS}/*.tar", "hf://datasets/owner/absent")
    parquet, tar, absent = run.stdout.splitlines()
    assert "is gated" in parquet and "is gated" in tar and "is not available from the Hugging Face hub" in absent
