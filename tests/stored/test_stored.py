"""format-1 holds what release 0.1.0 wrote for the small models in `support`. It is never written again."""

import json
from pathlib import Path

import pandas as pd
import pytest

import unskew

STORED = Path(__file__).parent / "format-1"


def within(stored, loaded):
    if isinstance(stored, dict):
        return all(key in loaded and within(value, loaded[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(loaded) and all(map(within, stored, loaded))
    return stored == loaded


@pytest.mark.parametrize("folder", sorted(STORED.iterdir()), ids=lambda folder: folder.name)
def test_a_result_opens_whole(folder):
    result = unskew.load(folder)
    assert within(json.loads((folder / "result.json").read_text()), json.loads(result.model_dump_json()))
    assert len(result.samples) and "Provenance" in result.to_html()


@pytest.mark.parametrize("kind", ["classify", "search", "detect"])
def test_a_fix_predicts_what_it_did(kind, model, detector, coco):
    found = unskew.predict(
        STORED / f"{kind}-fix",
        sorted((coco / "val2017").iterdir())[:3],
        model=detector("owlvit") if kind == "detect" else model,
        query="a boat" if kind == "search" else None,
        precision="float32",
    )
    expected = pd.read_csv(STORED / f"{kind}-fix" / "predicted.csv")
    pd.testing.assert_frame_equal(found[expected.columns], expected, atol=1e-4, check_dtype=False)
