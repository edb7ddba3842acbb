"""A small labelled set and its predictions, whose scores can be worked out by hand."""

from pathlib import Path

import pandas as pd
from PIL import Image

import unskew

TASK = {"target": "pet", "columns": {"pet": {"cat": [], "dog": []}, "place": {"indoors": [], "outdoors": []}}}
RIGHT = 8, 0.75, 0.0
"""Images, average and worst group: both dogs outdoors are called cats, and the six other images are right."""


def labels(prefix=""):
    return pd.DataFrame(
        {
            "path": [f"{prefix}p{row}.png" for row in range(8)],
            "pet": ["cat", "dog"] * 4,
            "place": ["indoors", "indoors", "outdoors", "outdoors"] * 2,
        }
    )


def predictions(prefix=""):
    return pd.DataFrame({"path": labels(prefix).path, "prediction": ["cat", "dog", "cat", "cat"] * 2})


def with_training(column="split", train="train", test="test"):
    """The data and its predictions, with training images that are all predicted rightly, so that pooling shows."""
    training = labels("t")
    data = pd.concat([training.assign(**{column: train}), labels().assign(**{column: test})], ignore_index=True)
    return data, pd.concat([training.assign(prediction=training.pet)[["path", "prediction"]], predictions()])


def save(path, frame):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if ".jsonl" in str(path):
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_csv(path, index=False)
    return path


def save_images(folder, names):
    for name in names:
        (file := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (len(str(file)), sum(str(file).encode(errors="replace")) % 256, 0)).save(file, "PNG")


def audit(data, predicted=None, task=TASK, **options):
    return unskew.audit(task, data, predictions=predictions() if predicted is None else predicted, **options)


def figures(result):
    return len(result.samples), result.scores.average, result.scores.worst_group


def left_out(result):
    return {name for entry in result.account.left_out for name in entry.names}
