"""Embeddings in the place of images: the same results, whatever happens to the rows, and no image opened."""

import re
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import detectors, every_verb, tiny

import unskew
from unskew import UnskewError
from unskew.data import load_data
from unskew.data.embedded import matrix
from unskew.data.embedded.files import open_embeddings
from unskew.engine.embedding import Embedder, images_of
from unskew.models.encoders import find_encoder
from unskew.options import Hardware

TASK = tomllib.loads(tiny.TASK)


@pytest.fixture(scope="module")
def shapes(tmp_path_factory, model):
    """A shuffled table with whole paths, and its images' embeddings at lengths other than one."""
    table = tiny.save_shapes(tmp_path_factory.mktemp("embedded") / "shapes", per_group=(4, 5, 6))
    frame = pd.read_csv(table).sample(frac=1, random_state=0, ignore_index=True)
    frame["path"] = f"{table.parent}/" + frame.path
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNSKEW_CACHE", str(table.parent / "cache"))
        with Embedder(find_encoder(str(model)), Hardware(precision="float32")) as embedder:
            vectors = embedder.images(images_of(load_data(frame)), exact=True)
    return frame, vectors * np.random.default_rng(0).uniform(0.5, 20, (len(frame), 1)).astype(np.float32)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(matrix, "_BLOCK_BYTES", 7 * 64)
    monkeypatch.setattr(matrix, "_MAPPED_BYTES", 20 * 64)


def gone(frame):
    return frame.assign(path="gone" + frame.path)


def assert_same(given, expected):
    assert given.verdict == expected.verdict
    pd.testing.assert_frame_equal(given.samples.drop(columns="path"), expected.samples.drop(columns="path"), atol=2e-3)
    assert given.samples.path.tolist() == ("gone" + expected.samples.path).tolist()


def rows_of(data, embeddings, **read):
    """The first number of each kept row's embedding, by its path. The embeddings made below hold their row in it."""
    dataset = load_data(data, unskew.load_task(TASK, read), embeddings=embeddings)
    images = dataset.embedded_images()
    found = images[:]
    return dict(zip(images.names(), np.rint(found[:, 0] / found[:, 1]).astype(int).tolist(), strict=True))


def numbered(count):
    return np.column_stack([np.arange(count), np.ones(count), np.zeros(count)]).astype(np.float32)


def labelled(paths, **more):
    return pd.DataFrame({"path": paths, "shape": "circle", "colour": "red"} | more)


@pytest.mark.parametrize(
    ("verb", "task", "splits", "options"),
    [
        ("audit", TASK, True, {"limit": 10, "seed": 3}),
        ("fix", TASK, True, {}),
        ("fix", TASK, False, {}),
        ("fix", TASK, True, {"limit": 16, "seed": 1}),
        ("compare", TASK, True, {"method": ["orth-cali", "anchored"]}),
        ("audit", every_verb.SEARCH, True, {"split": "validation"}),
        ("fix", every_verb.SEARCH, True, {}),
        ("fix", every_verb.SEARCH, False, {}),
    ],
)
def test_the_result_is_that_of_the_images(verb, task, splits, options, shapes, model, tmp_path):
    frame, vectors = shapes
    rows = np.r_[3, np.arange(len(frame)), 7]  # two rows are repeated, and one is ignored
    frame = frame.iloc[rows].reset_index(drop=True)
    frame.loc[2, "split"] = "spare"
    options = options | {"model": model, "read": {"ignore": "spare"} if splits else {"split": "none"}}
    np.save(tmp_path / "e.npy", vectors[rows])
    given = getattr(unskew, verb)(task, gone(frame), embeddings=tmp_path / "e.npy", output=tmp_path / "out", **options)
    assert_same(given, getattr(unskew, verb)(task, frame, precision="float32", **options))
    assert given.account.sources[-1].matched_by == "the order of the rows"


def test_pick_chooses_the_same_images(shapes, model):
    frame, vectors = shapes
    pool = frame.assign(**{name: frame[name].where(frame.split == "test") for name in ("shape", "colour")})
    expected = unskew.pick(TASK, pool, model=model, count=5, precision="float32")
    given = unskew.pick(TASK, gone(pool), model=model, count=5, embeddings=vectors)
    assert given.path.tolist() == ("gone" + expected.path).tolist()


FORMS = {
    "float16": lambda rows, file: np.save(file, rows.astype(np.float16)),
    "big-endian float64": lambda rows, file: np.save(file, rows.astype(">f8")),
    "Fortran order": lambda rows, file: np.save(file, np.asfortranarray(rows)),
    "lists": lambda rows, file: pd.DataFrame({"vector": list(rows)}).to_parquet(file, row_group_size=4),
    "wide": lambda rows, file: pd.DataFrame(rows).add_prefix("e").iloc[:, ::-1].assign(score=0.5).to_parquet(file),
    "tensor": lambda rows, _: torch.tensor(rows, requires_grad=True).bfloat16(),
    "list of rows": lambda rows, _: list(rows),
    "DataFrame": lambda rows, _: pd.DataFrame(rows),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form, tmp_path):
    file, paths = tmp_path / "given.npy", [f"{row}.jpg" for row in range(30)]
    given = FORMS[form](numbered(30), file)
    assert rows_of(labelled(paths), file if given is None else given) == dict(zip(paths, range(30), strict=True))


def test_empty_rows_and_lines_shift_nothing(tmp_path):
    (table := tmp_path / "t.csv").write_text("title\npath,shape,colour\n,,\na.jpg,circle,red\n\n,,\nb.jpg,square,red\n")
    assert rows_of(table, numbered(2)) == {"a.jpg": 0, "b.jpg": 1}
    assert (
        rows_of(table, numbered(4)) == rows_of(pd.read_csv(table, skiprows=1), numbered(4)) == {"a.jpg": 1, "b.jpg": 3}
    )
    with pytest.raises(UnskewError, match=r"has 3 rows, but .*t.csv has 2"):
        rows_of(table, numbered(3))


def test_a_table_needs_no_paths_and_may_hold_the_embeddings(tmp_path):
    frame = labelled(list("abc"), split=["test", "old", "test"]).drop(columns="path")
    frame.assign(embedding=list(numbered(3))).to_parquet(both := tmp_path / "both.parquet")
    expected = {"embedding 0": 0, "embedding 2": 2}
    blank = labelled(["a.jpg", "", "c.jpg"]).set_axis([4, 4, 1])
    assert rows_of(blank, numbered(3)) == {"a.jpg": 0, "embedding 1": 1, "c.jpg": 2}
    assert rows_of(frame, numbered(3), ignore="old") == rows_of(both, both, ignore="old") == expected


def test_named_embeddings_are_joined_and_never_taken_in_order(tmp_path):
    def named(column, names):
        return pd.DataFrame({column: names, "embedding": list(numbered(len(names)))})

    data, expected = labelled(["x/a.jpg", "x/b.jpg"], sku_id=[7, 8]), {"x/a.jpg": 2, "x/b.jpg": 0}
    assert rows_of(data, named("path", ["/old/x/b.jpg", "/old/x/c.jpg", "/old/x/a.jpg"])) == expected
    assert rows_of(data, named("id", list("bca"))) == rows_of(data, named("sku_id", [8, 9, 7])) == expected
    assert rows_of(data.assign(isbn=[7, 8]), named("isbn", [8, 9, 7])) == expected
    assert rows_of(data, pd.DataFrame(numbered(3), index=list("bca"))) == expected
    assert rows_of(data, named("id", [5, 5]), match="order") == {"x/a.jpg": 0, "x/b.jpg": 1}
    for embeddings, message in [
        (named("id", [5, 5]), "No id in .* names an image .* match=order"),
        (named("path", ["y/a.jpg", "y/b.jpg"]), "match=name"),
        (pd.DataFrame(numbered(2), index=[7, 2]), "may have been shuffled"),
        (pd.DataFrame(numbered(2))[::-1], "may have been shuffled"),
        (named("path", ["x/b.jpg"]), "row 0: .* no embedding for x/a.jpg"),
        (named("path", ["x/a.jpg", "x/b.jpg", "x/a.jpg"]), "row 1 and row 3 are both for x/a.jpg"),
    ]:
        with pytest.raises(UnskewError, match=message):
            rows_of(data, embeddings)

    for name in ("circle/1.jpg", "square/1.jpg"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("no image")
    assert rows_of(tmp_path, named("path", ["square/1.jpg", "circle/1.jpg"])) == {"square/1.jpg": 0, "circle/1.jpg": 1}
    with pytest.raises(UnskewError, match="no order"):
        rows_of(tmp_path, numbered(2))


def spoiled(rows, value):
    rows = rows.copy()
    rows[5] = value
    return rows


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows[:, :9], "has the width 9, but .* have the width 16"),
        (lambda rows: rows[1:], "has 59 rows, but .* has 60"),
        (lambda rows: rows.T, "transposing"),
        (lambda rows: spoiled(rows, 0), r"e.npy, row 5 \(counting from 0\): .*t.csv, row 7 is all zeros"),
        (lambda rows: spoiled(rows, np.nan), "row 5 .* NaN"),
        (lambda rows: rows.astype(np.int8), "int8"),
        (lambda rows: rows[None], "shape"),
        (lambda rows: rows.astype(object), "Python objects"),
    ],
)
def test_embeddings_that_cannot_be_right_are_refused(spoil, message, shapes, model, tmp_path):
    shapes[0].to_csv(tmp_path / "t.csv", index=False)
    np.save(tmp_path / "e.npy", spoil(shapes[1]))
    with pytest.raises(UnskewError, match=message):
        unskew.audit(TASK, tmp_path / "t.csv", model=model, embeddings=tmp_path / "e.npy")


def test_what_needs_the_images_or_another_model_is_refused(shapes, model, tmp_path):
    frame, vectors = shapes
    for verb, task, options, message in [
        ("audit", detectors.TASK, {}, "needs the images"),
        ("fix", TASK, {"teacher": model}, "teacher must see"),
        ("compare", TASK, {"against": tiny.save_open_clip(tmp_path, seed=1)}, "only one model's"),
    ]:
        with pytest.raises(UnskewError, match=message):
            getattr(unskew, verb)(task, frame, model=model, embeddings=vectors, **options)


def test_copies_of_test_rows_are_kept_from_the_fit(shapes, model):
    frame, vectors = shapes
    tested = np.flatnonzero(frame.split == "test")[:3]
    copies = frame.iloc[tested].assign(path=["a.png", "b.png", frame.path[tested[2]]], split="train")
    # One is exact, one was embedded in another batch and scaled, and one has the same path but coarser rounding.
    noise = np.random.default_rng(0).normal(size=(3, 16)) * np.array([[0], [1e-6], [1e-2]])
    rows = vectors[tested] * (1 + noise) * np.array([[1], [3], [1]])
    data, both = pd.concat([frame, copies], ignore_index=True), np.vstack([vectors, rows])
    result = unskew.fix(TASK, data, model=model, embeddings=both)
    assert "Kept from the fit, as copies of test images: 3 images." in result.notes
    assert result.fit.images_seen == {"train": 16, "validation": 20}
    again = unskew.audit(TASK, data, model=result, embeddings=both, split="all")
    assert "fitted on 36 of these images" in again.verdict
    assert "could not be checked" not in " ".join(again.notes)
    assert "fitted on embeddings and is scored on images" in " ".join(unskew.audit(TASK, frame, model=result).notes)
    assert "also in another split: 3" in " ".join(unskew.audit(TASK, data, model=model, embeddings=both).notes)


def test_embeddings_in_doubt_pass_no_check(shapes, model, monkeypatch):
    frame, vectors = shapes
    monkeypatch.setattr("unskew.engine.embedding._LEAST_WIDTH_TO_TELL", 16)
    rotated = vectors @ np.linalg.qr(np.random.default_rng(0).normal(size=(16, 16)))[0]
    repeated = pd.concat([frame, frame[:1]], ignore_index=True)
    for data, rows, doubt in [
        (frame, vectors, ""),
        (frame, rotated, "do not look like those of"),
        (repeated, np.vstack([vectors, -vectors[:1]]), "may be out of order"),
    ]:
        result = unskew.audit(TASK, data, model=model, embeddings=rows, fail_under=0)
        assert doubt in result.verdict and result.passed == (not doubt)


@pytest.mark.parametrize(("task", "options"), [(TASK, {}), (every_verb.SEARCH, {"query": "a boat"})])
def test_predict_needs_no_images(task, options, shapes, model, tmp_path, command):
    frame, vectors = shapes
    unskew.fix(task, model=model, output=(fix := tmp_path / "fix"))
    gone(frame).to_csv(table := tmp_path / "t.csv", index=False)
    np.save(file := tmp_path / "e.npy", vectors)
    with unskew.Predictor(fix, precision="float32") as predictor:
        expected = predictor(frame.path.tolist(), **options)
        pd.testing.assert_frame_equal(predictor(data=frame, **options), expected)
        named = pd.DataFrame({"path": frame.path, "embedding": list(vectors)})
        for given in (predictor(embeddings=named, **options), predictor(frame.path, embeddings=vectors, **options)):
            pd.testing.assert_frame_equal(given, expected, atol=1e-4)
        with pytest.raises(UnskewError, match="no order"):
            predictor(Path(frame.path[0]).parent, embeddings=vectors, **options)
    words = [word for name, value in options.items() for word in (f"--{name}", value)]
    numbers = [f"embedding {frame.path.tolist().index(path)}" for path in expected.path]
    for names, paths in (([], numbers), ([table], ("gone" + expected.path).tolist())):
        status, printed = command("predict", fix, *names, "--embeddings", file, *words, "-o", tmp_path / "p.csv")
        assert status == 0, printed
        pd.testing.assert_frame_equal(
            pd.read_csv(tmp_path / "p.csv"), expected.assign(path=paths), atol=1e-4, check_dtype=False
        )
    assert "is an input" in command("predict", fix, "--embeddings", file, *words, "-o", file, "--overwrite")[1]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_memory_maps_pages_are_given_back(tmp_path, monkeypatch):
    def resident():
        return int(re.search(rf"{file}\n(?:.*\n)*?Rss: +(\d+)", Path("/proc/self/smaps").read_text())[1]) * 1024

    monkeypatch.setattr(matrix, "_BLOCK_BYTES", 10**6)
    monkeypatch.setattr(matrix, "_MAPPED_BYTES", 2 * 10**6)
    np.save(file := tmp_path / "e.npy", np.ones((10_000, 768), dtype=np.float32))
    view = open_embeddings(np.load(file, mmap_mode="r")[1:])
    peaks = [resident() for _, block in view.blocks(np.random.default_rng(0).permutation(9_999)) if block.all()]
    assert 10**6 < max(peaks) < 10**7


def test_several_labels_take_embeddings(shapes, model):
    frame, vectors = shapes
    frame = frame.assign(
        circle=(frame["shape"] == "circle").astype(int), square=(frame["shape"] == "square").astype(int)
    )
    task = {"target": ["circle", "square"], "columns": {"colour": TASK["columns"]["colour"]}}
    fixed = unskew.fix(task, gone(frame), model=model, embeddings=vectors)
    assert_same(fixed, unskew.fix(task, frame, model=model, precision="float32"))
    expected = unskew.predict(fixed, frame.path, precision="float32")
    pd.testing.assert_frame_equal(unskew.predict(fixed, frame.path, embeddings=vectors), expected, atol=1e-4)


def test_a_copy_on_write_map_keeps_its_changes(tmp_path):
    np.save(tmp_path / "e.npy", numbered(500)[::-1])
    mapped = np.load(tmp_path / "e.npy", mmap_mode="c")
    mapped[:] = numbered(500)
    assert list(rows_of(labelled([f"{row}.jpg" for row in range(500)]), mapped).values()) == list(range(500))
