"""Every row, member and shard is used or named, and no training shard is ever scored as test data."""

import io
import json
import tarfile

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unskew import UnskewError
from unskew.data import load_data
from unskew.tasks.reading import Reading


def write_tar(path, members):
    """A member's content is its bytes, or the type and target of a link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (info.type, info.linkname), content = content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))


def write_shards(folder, *names, **columns):
    """One image in each shard, named after the shard's place in `names`."""
    for number, name in enumerate(names):
        cells = {column: values[number] for column, values in columns.items()}
        if name.endswith(".tar"):
            write_tar(folder / name, {f"{number}.jpg": b"image", f"{number}.json": json.dumps(cells).encode()})
        else:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            row = {"image": {"bytes": b"image", "path": f"{number}.jpg"}, **cells}
            pq.write_table(pa.Table.from_pylist([row]), folder / name)
    return folder


def scored(data, **read):
    return sorted(image.name for image in load_data(data, None, Reading(**read)).split("test").images())


def left_out(dataset):
    return sorted(name for entry in dataset.account.left_out for name in entry.names)


@pytest.mark.parametrize(
    "names",
    [
        ("train-000.tar", "holdout-000.tar"),
        ("train/00000.tar", "val/00000.tar"),
        ("data/train-00000-of-00001-9f3a1c5e7b2d4f60.parquet", "data/eval-00000-of-00001-0c1d2e3f4a5b6c7d.parquet"),
        ("default/partial-train/0000.parquet", "default/partial-test/0000.parquet"),
        ("a/b/c/d/train2017.tar", "a/b/c/d/val2017.tar"),
    ],
)
def test_splits_come_from_names(tmp_path, names):
    assert scored(write_shards(tmp_path, *names)) == ["1.jpg"]


@pytest.mark.parametrize(
    ("names", "train", "test"),
    [
        (("fit-000.tar", "unseen-000.tar"), "fit", "unseen"),
        (("fit/000.tar", "unseen/000.tar"), "fit", "unseen"),
        (("train-00000-of-00001.parquet", "ood-00000-of-00001.parquet"), [], "ood"),
    ],
)
@pytest.mark.parametrize("pattern", ["", "/**/*.*"])
def test_shards_that_may_be_splits_are_never_pooled(tmp_path, names, train, test, pattern):
    data = f"{write_shards(tmp_path, *names)}{pattern}"
    with pytest.raises(UnskewError, match="--read split=none"):
        load_data(data)
    assert scored(data, train=train, test=test) == ["1.jpg"]
    assert scored(data, ignore=test) == ["0.jpg"]
    assert scored(data, split="none") == ["0.jpg", "1.jpg"]


def test_a_loaded_data_sets_splits_are_never_pooled():
    parts = datasets.DatasetDict(
        {
            name: datasets.Dataset.from_dict({"image": [{"bytes": b"image", "path": f"{name}.jpg"}]})
            for name in ("fold1", "fold2")
        }
    )
    with pytest.raises(UnskewError, match="'fold1', 'fold2' may be splits"):
        load_data(parts)
    assert scored(parts, train="fold1", test="fold2") == ["fold2.jpg"]
    assert left_out(load_data(parts, None, Reading(ignore="fold1"))) == ["fold1"]


SERIES = st.sampled_from(["train", "training", "fit", "data", "part", "ood", "test", "val", "holdout"])
STYLES = st.sampled_from(["{}-{:05}.tar", "{}/{:03}.tar", "pets_{}_{}.tar", "{}{}.tar", "{}/shard-{}.parquet"])


@given(st.lists(SERIES, min_size=2, max_size=2, unique=True), STYLES, st.integers(0, 9000))
def test_two_series_under_any_names_are_told_apart_or_refused(tmp_path_factory, series, style, start):
    names = [style.format(each, start + number) for each in series for number in range(2)]
    try:
        found = scored(write_shards(tmp_path_factory.mktemp("shards"), *names))
    except UnskewError:
        return
    held_out = [number for number, each in enumerate(series) if each in ("test", "holdout")]
    held_out = held_out or [number for number, each in enumerate(series) if each == "val"]
    assert found == [f"{2 * number + shard}.jpg" for number in held_out for shard in range(2)]


def test_one_series_is_read_whole(tmp_path):
    spark = (f"part-0000{number}-4f2a9c1e-{number}b7d-c000.snappy.parquet" for number in range(2))
    assert scored(write_shards(tmp_path / "spark", *spark)) == ["0.jpg", "1.jpg"]
    only_train = load_data(write_shards(tmp_path / "hub", "train-0.tar", "train-1.tar"))
    assert only_train.splits is None and "named for the split 'train'" in " ".join(only_train.account.remarks)


def test_a_split_column_and_the_names_must_agree(tmp_path):
    names = "train-0.parquet", "test-0.parquet"
    assert scored(write_shards(tmp_path / "blank", *names, split=["", ""])) == ["1.jpg"]
    assert scored(write_shards(tmp_path / "alike", *names, split=["training", ""])) == ["1.jpg"]
    assert scored(write_shards(tmp_path / "one", "train-0.tar", "train-1.tar", split=["test", "train"])) == ["0.jpg"]
    crossed = write_shards(tmp_path / "crossed", *names, split=["test", "train"])
    with pytest.raises(UnskewError, match="--read split=shard"):
        load_data(crossed)
    assert (scored(crossed, split="split"), scored(crossed, split="shard")) == (["0.jpg"], ["1.jpg"])


def test_a_split_without_images_does_not_leave_training_to_be_scored(tmp_path):
    write_tar(write_shards(tmp_path, "train-0.tar") / "test-0.tar", {"0.npy": b"array"})
    with pytest.raises(UnskewError, match=r"test-0\.tar is named for a split, but has no images"):
        load_data(tmp_path)


@pytest.mark.parametrize("names", [("a.tar", "a.parquet"), ("test-0-of-1.parquet", "test-0-of-2.parquet")])
def test_a_shard_in_two_versions_is_not_counted_twice(tmp_path, names):
    with pytest.raises(UnskewError, match="may hold the same images"):
        load_data(write_shards(tmp_path, *names))


def test_every_member_and_file_is_used_or_named(tmp_path):
    members = {"a.jpg": b"one", "a.cls": b"0", "a.npy": b"", "._a.jpg": b"", "a.depth.png": b"depth"}
    members |= {"b.jpg": (tarfile.LNKTYPE, "a.jpg"), "b.cls": b"1", "c.jpg": (tarfile.SYMTYPE, "a.jpg")}
    write_tar(tmp_path / "test-0-of-2.tar", members)
    write_tar(tmp_path / "tools" / "code.tar", {"package.json": b'{"name": "tools"}'})
    (tmp_path / "README.md").write_text("")
    (tmp_path / ".DS_Store").write_text("")
    dataset = load_data(tmp_path)
    assert [(image.name, image.unpacked().content) for image in dataset.images()] == [
        ("a.jpg", b"one"),
        ("b.jpg", b"one"),
    ]
    inside = [f"{name} in test-0-of-2.tar" for name in ("._a.jpg", "a.npy", "c.jpg")]
    assert left_out(dataset) == sorted([*inside, ".DS_Store", "README.md", "depth", "test-1-of-2", "tools/code.tar"])


def test_a_sample_that_could_be_read_two_ways_is_refused(tmp_path):
    write_tar(tmp_path / "labels.tar", {"a.jpg": b"", "a.cls": b"0", "a.json": b'{"cls": 1}'})
    with pytest.raises(UnskewError, match="gives 'cls' as 1"):
        load_data(tmp_path / "labels.tar")
    write_tar(tmp_path / "pairs.tar", {"a.left.jpg": b"", "a.right.jpg": b"", "a.cls": b"0"})
    with pytest.raises(UnskewError, match="--read path=left"):
        load_data(tmp_path / "pairs.tar")
    assert scored(tmp_path / "pairs.tar", path="right") == ["a.right.jpg"]


@pytest.mark.parametrize("output", ["webdataset", "parquet"])
def test_img2datasets_failed_downloads_are_named(tmp_path, output):
    for shard, statuses in enumerate([["success", "failed_to_download", "success"], ["failed_to_resize"]]):
        log = [
            {"key": f"{shard:05}{row:04}", "url": "u", "status": status, "error_message": "", "pet": "cat"}
            for row, status in enumerate(statuses)
        ]
        (tmp_path / f"{shard:05}_stats.json").write_text('{"count": 3}')
        table, kept = pa.Table.from_pylist(log), [row for row in log if row["status"] == "success"]
        if output == "parquet":
            table = table.append_column(
                "jpg", pa.array([b"image" if row in kept else None for row in log], pa.binary())
            )
        else:
            files = [{f"{row['key']}.jpg": b"image", f"{row['key']}.json": json.dumps(row).encode()} for row in kept]
            write_tar(tmp_path / f"{shard:05}.tar", {name: each[name] for each in files for name in each})
        pq.write_table(table, tmp_path / f"{shard:05}.parquet")
    dataset = load_data(tmp_path)
    assert [image.name for image in dataset.images()] == ["000000000.jpg", "000000002.jpg"]
    assert [entry.names for entry in dataset.account.left_out if entry.unit == "row"] == [["000000001", "000010000"]]


@pytest.mark.parametrize("name", ["test.tar", "test.parquet"])
def test_a_clone_without_its_large_files_is_named_for_what_it_is(tmp_path, name):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5000\n")
    with pytest.raises(UnskewError, match="Git LFS pointer"):
        load_data(tmp_path)
