"""A classifier's accuracy by group from a memory map of embeddings, as one would write it in plain NumPy.

With `bare` it only normalises and multiplies, and reads no labels.
"""

import json
import sys

import numpy as np

folder, bare = sys.argv[1], sys.argv[2:] == ["bare"]
rows, texts = np.load(f"{folder}/embeddings.npy", mmap_mode="r"), np.load(f"{folder}/texts.npy")
predictions = np.empty(len(rows), dtype=np.int64)
for start in range(0, len(rows), 4096):
    block = rows[start : start + 4096]
    predictions[start : start + 4096] = (block / np.linalg.norm(block, axis=1, keepdims=True) @ texts.T).argmax(axis=1)
if not bare:
    import pandas as pd

    table = pd.read_csv(f"{folder}/table.csv")
    classes, places = (table.bird == "waterbird").to_numpy(), (table.background == "waterscape").to_numpy()
    groups = 2 * classes + places
    print(json.dumps((np.bincount(groups, predictions == classes) / np.bincount(groups)).tolist()))
