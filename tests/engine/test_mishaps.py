"""Kills, full disks, shared and damaged caches, and too little memory."""

import os
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest
import torch
from support import tiny

import unskew
from unskew import UnskewError
from unskew.data.images import ImageRef
from unskew.engine import reading
from unskew.engine.cache import Cache
from unskew.engine.embedding import Embedder
from unskew.engine.reading import read_images
from unskew.engine.runtime import Runtime
from unskew.engine.worker import ImageWork, Job, Loop
from unskew.models.encoders import find_encoder

# Dies without warning just after its Nth write to the cache.
KILLED = """
import os, sys, unskew.cli, unskew.engine.session as session
session._SECONDS_BETWEEN_WRITES, writes, put = 0, [int(sys.argv.pop())], session.Cache.put
def put_then_die(self, entries):
    put(self, entries)
    writes[0] -= 1
    writes[0] or os.kill(os.getpid(), 9)
session.Cache.put = put_then_die
unskew.cli.main()
"""


@pytest.fixture
def audit(model, task, tmp_path):
    """The arguments of an audit that is large enough to use both precisions."""
    table = tiny.save_shapes(tmp_path / "many", per_group=(0, 0, 30))
    return ["audit", str(task), "--data", str(table), "--model", str(model), "--precision", "bfloat16", "-o"]


@pytest.fixture
def undisturbed(audit, command, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNSKEW_CACHE", str(tmp_path / "own-cache"))
        assert command(*audit, tmp_path / "undisturbed")[0] == 0
    return (tmp_path / "undisturbed" / "samples.csv").read_bytes()


def test_a_killed_run_resumes_to_the_same_bytes(audit, undisturbed, command, tmp_path):
    kept = []
    for writes in ("7", "22"):
        assert subprocess.run([sys.executable, "-c", KILLED, *audit, tmp_path / "out", writes]).returncode == -9
        kept.append(Cache().usage()[0])
    assert 10 < kept[0] < kept[1] < 150 and not (tmp_path / "out").exists()
    assert command(*audit, tmp_path / "out")[0] == 0
    assert (tmp_path / "out" / "samples.csv").read_bytes() == undisturbed


def test_two_runs_share_one_cache_while_a_third_party_clears_it(audit, undisturbed, tmp_path):
    runs = [subprocess.Popen([sys.executable, "-m", "unskew", *audit, tmp_path / name]) for name in "ab"]
    while Cache().usage()[0] < 30 and runs[0].poll() is None:
        time.sleep(0.02)
    Cache().clear()
    assert [run.wait() for run in runs] == [0, 0]
    for name in "ab":
        assert unskew.load(tmp_path / name).scores == unskew.load(tmp_path / "undisturbed").scores


@pytest.mark.parametrize("full", ["cache", "output"])
def test_a_full_disk_is_named_and_leaves_the_earlier_output_whole(full, audit, command, tmp_path):
    out = tmp_path / "out"
    assert command(*audit, out, *["--limit", "8"] * (full == "cache"))[0] == 0
    before = {path.name: path.read_bytes() for path in out.rglob("*.*")}
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (9000, limits[1]))
    try:
        status, printed = command(*audit, out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert status == 1 and ("Free some space" if full == "cache" else "cannot be written to") in printed
    assert {path.name: path.read_bytes() for path in out.rglob("*.*")} == before
    assert command(*audit, out)[0] == 0


def test_a_cache_that_is_no_database_is_emptied_and_the_run_goes_on(
    audit, undisturbed, command, cache_folder, tmp_path
):
    (cache_folder / "arrays.sqlite").write_bytes(bytes(range(256)) * 20)
    status, printed = command(*audit, tmp_path / "out")
    assert status == 0 and "was damaged" in printed
    assert (tmp_path / "out" / "samples.csv").read_bytes() == undisturbed


@pytest.mark.parametrize("use", ["clear", "read"])
@pytest.mark.parametrize("damage", ["header", "format", "columns", "schema", "index", "rows", "cut short"])
def test_a_damaged_cache_stops_nothing(damage, use, command, cache_folder):
    entries = {bytes([number]) * 32: bytes([number]) * 1000 for number in range(200)}
    with closing(Cache()) as cache:
        cache.put(entries.items())
    file, page = cache_folder / "arrays.sqlite", 16384
    content = bytearray(file.read_bytes())
    if damage == "cut short":
        del content[4 * page + 100 :]
    else:
        names = {"columns": content.index(b"checksum"), "schema": content.index(b"CREATE TABLE") + 7}
        start = ({"header": 0, "format": 44, "index": 2 * page, "rows": 5 * page} | names)[damage]
        content[start : start + 4] = b"\xff" * 4
    file.write_bytes(content)

    if use == "clear":
        status, printed = command("cache", "--clear")
        assert status == 0 and ": 0 entries" in printed
    with closing(Cache()) as cache:
        assert dict(cache.get(list(entries))).items() < entries.items()
        cache.put(entries.items())
        assert dict(cache.get(list(entries))) == entries


def test_a_cache_that_is_only_busy_is_kept(cache_folder, monkeypatch):
    monkeypatch.setattr("unskew.engine.cache._LOCK_WAIT_SECONDS", 0)
    cache = Cache()
    cache.put([(b"key", b"value")])
    with closing(sqlite3.connect(cache_folder / "arrays.sqlite")) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(UnskewError, match="locked"):
            cache.get_one(b"key")
    assert cache.get_one(b"key") == b"value"


def test_entries_that_trade_places_are_computed_again(audit, undisturbed, command, cache_folder, tmp_path):
    command(*audit, tmp_path / "out")
    with sqlite3.connect(cache_folder / "arrays.sqlite") as db:
        rows = db.execute("SELECT checksum, value, key FROM entries").fetchall()
        moved = [(*row[:2], other[2]) for row, other in zip(rows, rows[1:] + rows[:1], strict=True)]
        db.executemany("UPDATE entries SET checksum = ?, value = ? WHERE key = ?", moved)
    command(*audit, tmp_path / "out")
    assert (tmp_path / "out" / "samples.csv").read_bytes() == undisturbed


def test_remembered_hashes_notice_a_change_that_keeps_size_and_date(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_CHUNK", 4)
    monkeypatch.setattr(reading, "_SETTLED_NANOSECONDS", 0)
    refs = [ImageRef(str(index), tmp_path / f"{index}.png") for index in range(10)]
    for ref in refs:
        ref.file.write_text(ref.name)
    first, status, hashed, digest = read_images(refs).digests, refs[5].file.stat(), [], ImageRef.digest
    time.sleep(0.02)
    refs[5].file.write_text("x")
    os.utime(refs[5].file, ns=(status.st_atime_ns, status.st_mtime_ns))
    monkeypatch.setattr(ImageRef, "digest", lambda ref: hashed.append(ref.name) or digest(ref))
    second = read_images(refs).digests
    assert sorted(hashed) == ["4", "5", "6", "7"]
    assert second == [digest(ref) for ref in refs] != first


@pytest.mark.parametrize("room", [3, 0])
def test_a_batch_that_does_not_fit_is_halved(room):
    sizes = []

    def compute(batch):
        sizes.append(len(batch))
        if len(batch) > room:
            raise torch.OutOfMemoryError
        return [{"position": np.array([position])} for position in batch]

    work = ImageWork(lambda _, position: position, compute, 8, most_threads=1, fixed_size=True)
    jobs = [Job(at, ImageRef(f"number {at}", tiny.noise_image(0)), b"") for at in range(13)]
    batches = Loop(work, Runtime("cpu", "float32"))(jobs)
    if room:
        assert [(at, stored[-8]) for batch in batches for at, stored in batch] == [(at, at) for at in range(13)]
        assert sizes == [8, 4] + [2] * 7
    else:
        with pytest.raises(UnskewError, match="number 0 does not fit in the memory"):
            list(batches)


def test_a_large_jpeg_is_decoded_small_only_in_reduced_precision(model, tmp_path):
    for name, size in (("even", (1600, 1200)), ("odd", (1601, 1200))):
        tiny.noise_image(0, size).save(tmp_path / f"{name}.jpg")
    even, odd = (ImageRef(name, tmp_path / f"{name}.jpg") for name in ("even", "odd"))
    assert (even.open(enough_pixels=200).size, odd.open(enough_pixels=200).size) == ((400, 300), (1601, 1200))
    embedder = Embedder(find_encoder(model))
    from_file, from_pixels = embedder.images(read_images([even, ImageRef("", even.open())]), exact=True)
    np.testing.assert_allclose(from_file, from_pixels, atol=1e-6)
