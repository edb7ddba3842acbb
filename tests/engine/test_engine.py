import sqlite3
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import tiny

from unskew import UnskewError
from unskew.data.images import ImageRef
from unskew.engine.cache import Cache
from unskew.engine.embedding import Embedder
from unskew.engine.reading import read_images
from unskew.engine.runtime import Runtime
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.close_calls import decide
from unskew.models.encoders import find_encoder
from unskew.options import Hardware


def files(folder, count=5):
    for seed in range(count):
        tiny.noise_image(seed).save(folder / f"{seed}.png")
    return [ImageRef(str(seed), folder / f"{seed}.png") for seed in range(count)]


def embed(model, refs, precision="float32", loadable=True):
    source = find_encoder(model)
    with Embedder(source if loadable else replace(source, load=None), Hardware(precision=precision)) as embedder:
        return embedder.images(read_images(refs))


def test_a_second_run_needs_no_model_even_if_files_move(model, tmp_path):
    refs = files(tmp_path)
    first = embed(model, refs)
    moved = ImageRef("moved", refs[0].file.rename(tmp_path / "moved.png"))
    assert (embed(model, [refs[2], moved, refs[2]], loadable=False) == first[[2, 0, 2]]).all()


@pytest.mark.parametrize("change", ["image", "weights", "preprocessing", "precision"])
def test_nothing_stale_is_served(tmp_path, monkeypatch, change):
    model, refs = tiny.save_open_clip(tmp_path / "model"), files(tmp_path)
    before = embed(model, refs)
    if change == "image":
        tiny.noise_image(99).save(refs[0].file)
    elif change != "precision":
        tiny.save_open_clip(model, **({"seed": 1} if change == "weights" else {"preprocess": {"mean": [0, 0, 0]}}))
    precision = "bfloat16" if change == "precision" else "float32"
    after = embed(model, refs, precision)
    monkeypatch.setenv("UNSKEW_CACHE", str(tmp_path / "empty"))
    np.testing.assert_allclose(after, embed(model, refs, precision), atol=1e-6)
    assert np.abs(after - before).max() > 1e-4


def test_a_damaged_entry_is_computed_again(model, tmp_path, cache_folder):
    refs = files(tmp_path)
    first = embed(model, refs)
    with sqlite3.connect(cache_folder / "arrays.sqlite") as db:
        for key, value in db.execute("SELECT key, value FROM entries").fetchall():
            db.execute("UPDATE entries SET value = ? WHERE key = ?", (value[:-1] + bytes([value[-1] ^ 1]), key))
    assert (embed(model, refs) == first).all()


def test_work_before_a_bad_image_is_kept(model, tmp_path):
    refs = files(tmp_path, 70)
    refs[-1].file.write_text("broken")
    with pytest.raises(UnskewError, match=r"69\.png"):
        embed(model, refs)
    assert len(embed(model, refs[:64], loadable=False)) == 64


def test_a_cached_audit_does_not_import_torch(model, table, task):
    program = f"import sys, unskew; unskew.audit({str(task)!r}, {str(table)!r}, model={str(model)!r}); "
    program += "print('torch' in sys.modules)"
    runs = [subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True) for _ in "12"]
    assert [run.stdout.strip() for run in runs] == ["True", "False"]


def test_reduced_precision_keeps_float32s_decisions(model):
    images = read_images([ImageRef(str(seed), tiny.noise_image(seed)) for seed in range(1500)])
    embedder = Embedder(find_encoder(model), Hardware(precision="bfloat16"))
    exact = embedder.images(images, exact=True)
    weight = np.random.default_rng(0).normal(size=(6, exact.shape[1])).astype(np.float32)
    classifier = Classifier(weight, -weight @ exact.mean(axis=0), np.array([0, 0, 1, 1, 2, 2]))
    truth = classifier.logits(exact).argmax(axis=1)
    decided = decide(embedder, images, [classifier])
    assert (classifier.logits(embedder.images(images)).argmax(axis=1) != truth).sum() >= 3
    assert (decided.answers[0].classes != truth).sum() == 0
    assert decided.in_float32 < len(images) / 3


def test_only_a_few_batches_are_in_flight_and_torch_is_left_as_found():
    threads, taken = torch.get_num_threads(), []
    batches = (taken.append(index) or index for index in range(1000))
    for index, output in enumerate(Runtime("cpu", "float32").run(batches, lambda x: x, lambda x: 2 * x)):
        assert output == 2 * index
        assert len(taken) <= index + 2 * threads + 1
    assert torch.get_num_threads() == threads


def test_a_cpu_without_bfloat16_runs_in_float32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"architecture": "x86_64"})
    assert Runtime.choose(Hardware("cpu")).precision == "float32"


def test_an_absent_device_is_refused():
    with pytest.raises(UnskewError, match="'cuda:99' is not available"):
        Runtime.choose(Hardware("cuda:99"))


def test_the_cache_drops_its_oldest_entries_past_the_cap_and_can_be_cleared(monkeypatch, command):
    keys = [bytes([index]) for index in range(100)]
    Cache().put((key, bytes(20_000)) for key in keys)
    monkeypatch.setenv("UNSKEW_CACHE_GB", "0.001")
    kept = sorted(key for key, _ in Cache().get(keys))
    assert 30 < len(kept) <= 50 and kept == keys[-len(kept) :]
    assert ": 0 entries" in command("cache", "--clear")[1]
