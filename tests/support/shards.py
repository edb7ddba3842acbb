"""A table's images and labels, written again by `datasets` and `webdataset`."""

import datasets
import pandas as pd
import webdataset

# Not in the task's order, so that taking numbers for positions would show.
FEATURES = datasets.Features(
    image=datasets.Image(), shape=datasets.ClassLabel(names=["square", "circle"]), colour=datasets.Value("string")
)


def as_datasets(table):
    frame = pd.read_csv(table)
    frame["image"] = [{"bytes": (table.parent / path).read_bytes(), "path": path} for path in frame.path]
    parts = {split: rows[list(FEATURES)].to_dict("records") for split, rows in frame.groupby("split")}
    return datasets.DatasetDict({split: datasets.Dataset.from_list(rows, FEATURES) for split, rows in parts.items()})


def save_parquet(table, folder):
    (folder / "data").mkdir(parents=True)
    for split, rows in as_datasets(table).items():
        for index in range(2):
            rows.shard(2, index).to_parquet(folder / "data" / f"{split}-{index:05}-of-00002.parquet", batch_size=5)
    return folder


def save_tars(table, folder, ending="tar"):
    folder.mkdir()
    for split, rows in pd.read_csv(table).groupby("split"):
        with webdataset.ShardWriter(str(folder / f"{split}-%03d.{ending}"), maxcount=10, verbose=0) as writer:
            for index, row in rows.iterrows():
                image, labels = (table.parent / row["path"]).read_bytes(), {"shape": row["shape"], "boxes": [1]}
                writer.write({"__key__": f"a/{index}", "png": image, "json": labels, "colour.txt": row["colour"]})
    return folder
