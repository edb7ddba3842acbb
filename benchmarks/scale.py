"""An audit of very many cached rows, and of predictions made elsewhere, at sizes that grow tenfold.

The files hold a few bytes each, and their embeddings are made up and put into the cache, since running the model on a
million images would take hours. All else is the real command.
"""

import os
import time
from multiprocessing import Process

import numpy as np
import pandas as pd
from common import arguments, scratch, unskew

from unskew import load_task
from unskew.data import load_data
from unskew.engine.embedding import Embedder
from unskew.engine.reading import read_images
from unskew.models.classifier import unit
from unskew.models.encoders import find_encoder
from unskew.options import DEFAULT_ENCODER

options = arguments(__doc__, rows=[10_000, 100_000, 1_000_000])
task, rng = load_task("waterbirds"), np.random.default_rng(0)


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
    table.insert(0, "path", [f"{row // 1000}/{row}.jpg" for row in range(count)])
    for path in table.path:
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(path)
    table.to_csv(folder / "table.csv", index=False)
    table.assign(prediction=rng.permutation(table.bird.to_numpy())).to_csv(folder / "predictions.csv", index=False)
    time.sleep(3)  # hashes are remembered only for files that have settled
    images = read_images(load_data(folder / "table.csv").images())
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


if __name__ == "__main__":
    print("| Rows | Cached audit, s | GB | From predictions, s | GB |\n|---|---|---|---|---|")
    for count in options.rows:
        with scratch() as folder:
            os.environ["UNSKEW_CACHE"] = str(folder / "cache")
            # In a process of its own, since a child's peak memory starts from its parent's.
            filling = Process(target=fill, args=(folder, count))
            filling.start()
            filling.join()
            audit = "audit", "waterbirds", "--data", folder / "table.csv", "-o", folder / "out"
            runs = unskew(*audit), unskew(*audit, "--predictions", folder / "predictions.csv")
            assert len(pd.read_csv(folder / "out" / "samples.csv", usecols=["correct"])) == count
        print(f"| {count:,} |", " | ".join(f"{run.seconds:.1f} | {run.gigabytes:.2f}" for run in runs), "|", flush=True)
