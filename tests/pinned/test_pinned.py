"""Holds the figures of every verb and kind still, so that a change to any of them is one that somebody meant.

After such a change, run this with UNSKEW_PIN=1 to record them again.
"""

import json
import os
from pathlib import Path

import pytest
from support import detectors, every_verb

_VARYING = {"provenance", "account", "sha256", "added_time", "first_model", "second_model", "method", "thresholds"}


def flattened(value, path=""):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {
            key: leaf
            for name, part in items
            if name not in _VARYING
            for key, leaf in flattened(part, f"{path}/{name}").items()
        }
    return {path: float(f"{value:.5g}") if isinstance(value, float) else value}


@pytest.mark.parametrize("kind", ["classify", "search", "detect", "ask"])
def test_every_verb_gives_what_it_did(kind, model, detector, answerer, tmp_path, monkeypatch):
    # The random model seldom says yes or no, so that only "not measured" would be pinned.
    monkeypatch.setattr("unskew.kinds.ask.replies.LITTLE_MASS", 0)
    base, found = {"detect": detector("owlvit"), "ask": answerer}.get(kind, model), {}
    for name, run in every_verb.runs(kind, tmp_path, base).items():
        result = run(tmp_path / name)
        # Notes and some columns name the model, whose folder is new each time.
        found[name] = json.loads(result.model_copy(update={"notes": []}).model_dump_json())
        found[name]["column sums"] = result.samples.select_dtypes("number").sum().tolist()
    coco = detectors.save_coco(tmp_path / "new")
    found["predict"] = every_verb.predict(kind, tmp_path / "fix", coco, base).to_dict("list")
    file, found = Path(__file__).with_name(f"{kind}.json"), flattened(found)
    if os.environ.get("UNSKEW_PIN"):
        file.write_text(json.dumps(list(found.values()), separators=(",", ":")) + "\n")
    pinned = dict(zip(found, json.loads(file.read_text()), strict=True))
    close = {key: pytest.approx(value, 2e-3, 2e-4) for key, value in pinned.items() if isinstance(value, float)}
    assert found == pinned | close
