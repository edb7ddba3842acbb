"""Every verb on every kind of task, with the small models. It uses public names alone, so any release can run it."""

import pandas as pd

import unskew
from support import detectors, tiny

SEARCH = {
    "kind": "search",
    "queries": ["a dog", "a car", "a tall tree", "soup", "rain"],
    "k": 8,
    "columns": {"colour": {"red": ["a red thing"], "blue": []}, "shape": {"circle": [], "square": []}},
}
ASK = {
    "kind": "ask",
    "question": "Is this a {}?",
    "topics": ["nurse", "pilot", "doctor"],
    "columns": {"colour": {"red": [], "blue": []}},
}


def runs(kind, folder, model):
    """By name, functions that take an output folder and run one verb."""
    if kind == "detect":
        task, data, more = detectors.TASK, detectors.save_coco(folder / "coco"), {}
        whole = data
    else:
        data, whole = tiny.save_shapes(folder / "shapes"), folder / "shapes" / "whole.csv"
        pd.read_csv(data).drop(columns="split").to_csv(whole, index=False)
        (folder / "task.toml").write_text(tiny.TASK)
        task, more = (
            (SEARCH, {"captions": detectors.save_coco(folder / "coco")})
            if kind == "search"
            else (ASK, {"no_tiling": True})
            if kind == "ask"
            else (folder / "task.toml", {})
        )
    options = {"model": model, "precision": "float32"} | more
    found = {
        "audit": lambda output: unskew.audit(task, data, output=output, **options),
        "fix": lambda output: unskew.fix(task, whole, output=output, **options),
        "against": lambda output: unskew.compare(
            task, data, against=unskew.fix(task, data, **options), output=output, **options
        ),
    }
    if kind != "search":
        methods = ["orth-cali", "tod", "dfr-up"] if kind == "classify" else None
        found["compare"] = lambda output: unskew.compare(task, data, method=methods, output=output, **options)
        found["trace"] = lambda output: unskew.trace(task, data, limit=6, sweep="depth", output=output, **options)
    return found


def predict(kind, fix, coco, model):
    images, more = sorted((coco / "val2017").iterdir())[:3], {"query": "a boat"} if kind == "search" else {}
    return unskew.predict(fix, images, model=model, precision="float32", **more).drop(
        columns=["path", "bbox"], errors="ignore"
    )
