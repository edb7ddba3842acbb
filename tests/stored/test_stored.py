"""Each folder holds what that release wrote for the small models in `support`. They are never written again."""

import json
from pathlib import Path

import pandas as pd
import pytest

import unskew

STORED = Path(__file__).parent
RELEASES = "0.1.0", "0.2.1"


def within(stored, loaded):
    if isinstance(stored, dict):
        return all(key in loaded and within(value, loaded[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(loaded) and all(map(within, stored, loaded))
    return stored == loaded


@pytest.mark.parametrize(
    "folder", sorted(STORED.glob("0.*/*")), ids=lambda folder: f"{folder.parent.name}-{folder.name}"
)
def test_a_result_opens_whole(folder):
    result = unskew.load(folder)
    assert within(json.loads((folder / "result.json").read_text()), json.loads(result.model_dump_json()))
    assert len(result.samples) and "Provenance" in result.to_html()


@pytest.mark.parametrize("kind", ["classify", "search", "detect"])
@pytest.mark.parametrize("release", RELEASES)
def test_a_fix_predicts_what_it_did(release, kind, model, detector, coco):
    found = unskew.predict(
        STORED / release / f"{kind}-fix",
        sorted((coco / "val2017").iterdir())[:3],
        model=detector("owlvit") if kind == "detect" else model,
        query="a boat" if kind == "search" else None,
        precision="float32",
    )
    expected = pd.read_csv(STORED / release / f"{kind}-fix" / "predicted.csv")
    pd.testing.assert_frame_equal(found[expected.columns], expected, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize("kind", ["search", "detect"])
def test_the_report_on_pooled_folds_says_to_run_the_fix_again(kind):
    result = unskew.load(STORED / "0.2.1" / f"{kind}-fix")
    assert result.decision is None and "overstates a fix. Run it again" in result.to_html()
