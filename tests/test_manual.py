"""Runs every example in the manual as it is written, with small random models and made-up data under the names used."""

import itertools
import json
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import detectors, shards, tiny

import unskew
from unskew.engine import cluster
from unskew.engine.runtime import Runtime
from unskew.engine.worker import Worker
from unskew.kinds.ask.model import AskSubject
from unskew.kinds.classify import describe
from unskew.kinds.detect.model import DetectSubject
from unskew.llm.chat import Reply
from unskew.models.answerers.base import DEFAULT_ANSWERER
from unskew.options import DEFAULT_ENCODER
from unskew.workflow.subject import EncoderSubject

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def label_as_a_person_would(file):
    picked, truth = pd.read_csv(file), pd.read_csv("photos.csv", index_col="path")
    picked.assign(**{column: picked.path.map(truth[column]) for column in ("shape", "colour")}).to_csv(
        file, index=False
    )


@pytest.fixture
def stand_ins(tmp_path, monkeypatch, model, detector, answerer, small_glip_inputs):
    """Fills the working folder, and gives what to write in place of the names that would need a network."""
    monkeypatch.chdir(tmp_path)
    table = tiny.save_shapes(tmp_path / "shapes", per_group=(3, 3, 5))
    frame = pd.read_csv(table).assign(path=lambda rows: f"{table.parent}/" + rows.path)
    frame.to_csv("photos.csv", index=False)
    unlabelled = {column: frame[column].where(frame.split == "test") for column in ("shape", "colour")}
    frame.assign(**unlabelled).to_csv("pool.csv", index=False)
    Path("task.toml").write_text(tiny.TASK)
    shards.save_tars(table, tmp_path / "shards")
    for folder in ("new/photos", "some/folder", "birds", "fairface"):
        Path(folder).mkdir(parents=True)
        tiny.noise_image(0).save(f"{folder}/one.jpg")
    tiny.noise_image(1).save("bird.jpg")
    birds = {
        "bird": {"circle": "landbird", "square": "waterbird"},
        "background": {"red": "landscape", "blue": "waterscape"},
    }
    frame.rename(columns={"shape": "bird", "colour": "background"}).replace(birds).to_csv("birds/all.csv", index=False)
    people = pd.DataFrame({"file": [f"{row}.png" for row in range(112)], "gender": ["Male", "Female"] * 56})
    for row, name in enumerate(people.file):
        tiny.noise_image(row).save(f"fairface/{name}")
    people.assign(race=unskew.load_task("fairface-search").values("race") * 16).to_csv("fairface/all.csv", index=False)
    for name, rows in (("photos", frame), ("fairface", people)):
        np.save(f"{name}.npy", np.random.default_rng(0).normal(size=(len(rows), 16)))
    matched = pd.MultiIndex.from_product([range(6), ["man", "woman"], ["black", "white"]]).to_frame(index=False)
    Path("pairs").mkdir()
    for row in matched.index:
        tiny.noise_image(row).save(f"pairs/{row}.png")
    matched.columns = ["scene", "gender", "race"]
    matched.assign(path=[f"{row}.png" for row in matched.index]).to_csv("pairs/labels.csv", index=False)
    instances = detectors.save_coco(tmp_path / "coco") / "annotations" / "instances_val2017.json"
    content = json.loads(instances.read_text())
    absent = sorted({*unskew.load_task("coco-gender").objects} - {each["name"] for each in content["categories"]})
    content["categories"] += [{"id": 100 + index, "name": name} for index, name in enumerate(absent)]
    instances.write_text(json.dumps(content))
    shutil.copytree(ROOT / "examples", "examples")

    monkeypatch.setattr(EncoderSubject, "default_model", str(model))
    monkeypatch.setattr(DetectSubject, "default_model", str(detector("owlvit")))
    monkeypatch.setattr(AskSubject, "default_model", str(answerer))
    monkeypatch.setattr(cluster, "Cluster", lambda source, _, hardware: Worker(source, Runtime.choose(hardware)))
    numbers = itertools.count()
    for way in ("local_chat", "endpoint_chat"):
        monkeypatch.setattr(describe, way, lambda *_: lambda *_: Reply(f"- thing {next(numbers)}\n- a hoop", False))
    return {
        f"hf-hub:{DEFAULT_ENCODER}": f"local-dir:{model}",
        DEFAULT_ENCODER: str(model),
        DEFAULT_ANSWERER: str(answerer),
        "glip-t": str(detector("glip")),
        "hf://datasets/OWNER/NAME": "shards",
    }


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, stand_ins, command):
    if "unskew init" in "".join(code for _, code in blocks(page)):
        Path("task.toml").unlink()
    elif page.name == "scale.md":
        unskew.fix("task.toml", output="out/fix")
    for language, code in blocks(page):
        for name, stand_in in stand_ins.items():
            code = code.replace(name, stand_in)
        if language == "toml":
            unskew.load_task(tomllib.loads(code))
        elif language == "python":
            exec(code, {})
        else:
            # The installs are run by .ci/run.
            for line in re.findall(r"(?:^|&& )unskew (.*)", code, re.MULTILINE):
                status, printed = command(*shlex.split(line, comments=True))
                assert status in ((0, 3) if "--fail-" in line else (0,)), f"{line}\n{printed}"
                if line.startswith("pick "):
                    label_as_a_person_would(re.search(r"-o (\S+)", line)[1])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
