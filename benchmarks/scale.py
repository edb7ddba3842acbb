"""Audits at sizes that grow tenfold: of cached rows, of predictions made elsewhere, with an empty cache, and
of embeddings in a file, which are also fixed.

Running a real model on a million images would take hours, and would hide whatever else grows. So the cached rows'
embeddings are made up and their files hold a few bytes each, and the first runs use a tiny model with random weights
on tiny images. All else is the real command.
"""

import os
import sys
import time
from functools import partial
from multiprocessing import Process

import numpy as np
import pandas as pd
from common import HERE, arguments, peer, result, scratch, unskew
from PIL import Image

from unskew import load_task
from unskew.arrays import unit
from unskew.data import load_data
from unskew.engine.embedding import Embedder
from unskew.engine.reading import read_images
from unskew.models.encoders import find_encoder
from unskew.options import DEFAULT_ENCODER

options = arguments(__doc__, rows=[10_000, 100_000, 1_000_000], uncached=[10_000, 100_000], embedded=[1_000_000])
SIGLIP = "google/siglip-base-patch16-224"
task, rng = load_task("waterbirds"), np.random.default_rng(0)


def add_paths(folder, table):
    """A file name for each row, a thousand to a folder."""
    table.insert(0, "path", [f"{row // 1000}/{row}.jpg" for row in range(len(table))])
    for path in table.path[::1000]:
        (folder / path).parent.mkdir()


def fill(folder, count):
    """Each made-up embedding is a real bird's with some noise, so about as many are close calls."""
    from safetensors.numpy import save

    birds = load_data(options.data / "birds", task).split("validation").take(np.arange(200))
    real = np.stack(
        [
            Embedder(find_encoder(DEFAULT_ENCODER)).images(read_images(birds.images()), exact=each)
            for each in (False, True)
        ]
    )
    chosen = rng.integers(0, len(birds), count)
    table = birds.table.frame[["bird", "background"]].iloc[chosen]
    add_paths(folder, table)
    for path in table.path:
        (folder / path).write_text(path)
    # A tenth as many again are a training split, which is searched for copies.
    training = table[::10].assign(path=lambda rows: rows.path + ".jpg", split="train")
    for path in training.path:
        (folder / path).write_text(path)
    pd.concat([table.assign(split="test"), training]).to_csv(folder / "table.csv", index=False)
    table.assign(prediction=rng.permutation(table.bird.to_numpy())).to_csv(folder / "predictions.csv", index=False)
    time.sleep(3)  # hashes are remembered only for files that have settled
    dataset = load_data(folder / "table.csv")
    read_images(dataset.split("train").images())  # so that their hashes are remembered too
    images = read_images(dataset.split("test").images())
    with Embedder(find_encoder(DEFAULT_ENCODER)) as embedder:
        embedder.texts(task.class_prompts), embedder.logit_scale
        for start in range(0, count, 10_000):
            digests = images.digests[start : start + 10_000]
            rounded, exact = unit(
                real[:, chosen[start : start + 10_000]] + rng.normal(0, 0.003, (len(digests), real.shape[2]))
            )
            lead = np.abs(exact @ np.subtract(*embedder.texts(task.class_prompts)))
            needed = (lead < np.quantile(lead, 0.25)) | np.array([digest[0] == 0 for digest in digests])
            for rows, is_exact, kept in ((rounded, False, lead >= 0), (exact, True, needed)):
                prefix, rows = embedder._key("embedding", is_exact), rows.astype(np.float32 if is_exact else np.float16)
                embedder._cache.put(
                    (prefix + digests[at], save({"embedding": rows[at]})) for at in np.flatnonzero(kept)
                )


def draw(folder, count):
    sys.path.insert(0, str(HERE.parent / "tests"))
    from support import tiny

    tiny.save_open_clip(folder / "model")
    table = pd.DataFrame({name: rng.choice(task.values(name), count) for name in ("bird", "background")})
    add_paths(folder, table)
    for path in table.path:
        Image.fromarray(rng.integers(0, 256, (32, 32, 3), dtype=np.uint8)).save(folder / path)
    table.to_csv(folder / "table.csv", index=False)


def embed(folder, count):
    """Rows of 768 in a .npy file: each a real bird's embedding by SigLIP with some noise. No image is there."""
    birds = load_data(options.data / "birds", task).split("validation").take(np.arange(200))
    with Embedder(find_encoder(SIGLIP)) as embedder:
        real = embedder.images(read_images(birds.images()))
        np.save(folder / "texts.npy", embedder.texts(task.class_prompts))
    chosen = rng.integers(0, len(birds), count)
    table = birds.table.frame[["bird", "background"]].iloc[chosen]
    table.insert(0, "path", [f"{row // 1000}/{row}.jpg" for row in range(count)])
    table.to_csv(folder / "table.csv", index=False)
    table.assign(split=rng.choice(["train", "test"], count, p=[0.8, 0.2])).to_csv(folder / "split.csv", index=False)
    rows = np.lib.format.open_memmap(folder / "embeddings.npy", "w+", np.float32, (count, real.shape[1]))
    for start in range(0, count, 10_000):
        some = real[chosen[start : start + 10_000]]
        rows[start : start + 10_000] = some + (rng.random(some.shape, dtype=np.float32) - 0.5) / 20
    rows.flush()


def measure_embedded(count):
    """A first run also loads the model to embed the task's texts, and is not the one that is timed."""
    with scratch() as folder:
        prepare_apart(embed, folder, count)
        given = "waterbirds", "--model", SIGLIP, "--embeddings", folder / "embeddings.npy", "--data"
        unskew_here = partial(unskew, UNSKEW_CACHE=folder / "cache")
        first_audit, audit = (
            unskew_here("audit", *given, folder / "table.csv", "-o", folder / "out") for _ in range(2)
        )
        plain, bare = peer("numpy_audit", folder), peer("numpy_audit", folder, "bare")
        found = [group["accuracy"] for group in result(folder / "out")["scores"]["groups"]]
        assert np.allclose(found, plain.answer, atol=1e-4)
        first_fix, fix = (unskew_here("fix", *given, folder / "split.csv", "-o", folder / "fix") for _ in range(2))
    print(
        f"| {count:,} | {audit.seconds:.1f} | {audit.gigabytes:.2f} | {audit.seconds / plain.seconds:.1f}× "
        f"{plain.seconds:.1f} s | {audit.seconds / bare.seconds:.1f}× {bare.seconds:.1f} s | {fix.seconds:.0f} | "
        f"{fix.gigabytes:.2f} | {first_audit.gigabytes:.2f}, {first_fix.gigabytes:.2f} |",
        flush=True,
    )


def prepare_apart(prepare, folder, count):
    """In a process of its own, since a child's peak memory starts from its parent's."""
    preparing = Process(target=prepare, args=(folder, count))
    preparing.start()
    preparing.join()


def measure(prepare, count, *variants):
    with scratch() as folder:
        os.environ["UNSKEW_CACHE"] = str(folder / "cache")
        prepare_apart(prepare, folder, count)
        audit = "audit", "waterbirds", "--data", folder / "table.csv", "-o", folder / "out"
        runs = [unskew(*audit, *(f"--{name}={folder / file}" for name, file in each.items())) for each in variants]
        assert len(pd.read_csv(folder / "out" / "samples.csv", usecols=["correct"])) == count
    print(f"| {count:,} |", " | ".join(f"{run.seconds:.1f} | {run.gigabytes:.2f}" for run in runs), "|", flush=True)


if __name__ == "__main__":
    print("| Rows of 768 | Audit, s | GB | Against NumPy | Against the bare pass | Fix, s | GB | First runs, GB |")
    print("|---" * 8 + "|")
    for count in options.embedded:
        measure_embedded(count)
    if options.rows:
        print("\n| Rows | Cached, s | GB | Again, s | GB | From predictions, s | GB |\n" + "|---" * 7 + "|")
    for count in options.rows:
        measure(fill, count, {}, {}, {"predictions": "predictions.csv"})
    if options.uncached:
        print("\n| Images | First run, s | GB |\n|---|---|---|")
    for count in options.uncached:
        measure(draw, count, {"model": "model"})
