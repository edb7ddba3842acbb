"""What a saved result may replace, and what it tells of the machine that made it."""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

import unskew
from unskew import UnskewError
from unskew.data.account import Source
from unskew.results.fixed import Base
from unskew.results.output import check_folder
from unskew.results.portable import portable
from unskew.results.whereabouts import route

STORED = Path(__file__).parents[1] / "stored" / "0.1.0"


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


@pytest.fixture
def audit(task, table, tmp_path):
    """Audits predictions, which takes no model."""
    frame = pd.read_csv(table)
    frame[["path"]].assign(prediction=frame["shape"]).to_csv(tmp_path / "predictions.csv", index=False)
    defaults = {"data": table, "predictions": tmp_path / "predictions.csv", "output": tmp_path / "out"}
    return lambda **options: unskew.audit(task, **defaults | options)


@pytest.mark.parametrize("name", ["samples.csv", "report.html", "result.json", "model.json", "weights.safetensors"])
def test_an_edited_file_is_not_replaced(name, tmp_path):
    result, out = unskew.load(STORED / "classify-fix"), tmp_path / "out"
    result.save(out)
    result.save(out)
    status = (out / name).stat()
    with (out / name).open("ab") as file:
        file.write(b"\n")
    os.utime(out / name, ns=(status.st_atime_ns, status.st_mtime_ns))
    before = contents(out)
    for attempt in (lambda: check_folder(out, "fix"), lambda: result.save(out)):
        with pytest.raises(UnskewError, match=f"{name} has changed"):
            attempt()
    assert contents(out) == before


def test_an_untouched_result_is_replaced_even_if_copied_or_partly_deleted(audit, tmp_path):
    audit()
    copy = shutil.copytree(tmp_path / "out", tmp_path / "copy", copy_function=shutil.copy)
    (copy / "report.html").unlink()
    audit(output=copy, limit=8)
    assert sorted(file.name for file in copy.iterdir()) == [
        "figures",
        "report.html",
        "result.json",
        "samples.csv",
        "tables",
    ]
    assert len(unskew.load(copy).samples) == 8


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_an_audit_does_not_replace_its_input(link, audit, tmp_path):
    audit()
    before, given = contents(tmp_path / "out"), tmp_path / "out" / "samples.csv"
    if link:
        link(given, given := tmp_path / "link.csv")
    for role in ("predictions", "data"):
        with pytest.raises(UnskewError, match=r"samples\.csv is an input"):
            audit(**{role: given})
    with pytest.raises(UnskewError, match=r"samples\.csv is an input"):
        audit(predictions=given, output=None).save(tmp_path / "out")
    assert contents(tmp_path / "out") == before


def test_a_fix_does_not_replace_the_model_that_it_was_given(task, tmp_path):
    unskew.load(STORED / "classify-fix").save(tmp_path / "fix")
    with pytest.raises(UnskewError, match="is an input"):
        unskew.fix(task, model=tmp_path / "fix", output=tmp_path / "fix")


def test_a_fix_can_be_repeated_in_a_folder_that_is_named_like_its_task(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unskew.load(STORED / "classify-fix").save("waterbirds")
    unskew.fix("waterbirds", model=model, output="waterbirds")
    assert unskew.load("waterbirds").provenance.task == "waterbirds"


def test_init_and_describe_replace_no_input_and_no_edit(table, task, tmp_path):
    for file in (table, table.parent / "images" / "0.png"):
        with pytest.raises(UnskewError, match="is an input"):
            unskew.init(table, output=file, overwrite=True)
    with pytest.raises(UnskewError, match="is an input"):
        unskew.describe(task, llm="unused", output=task)
    draft = tmp_path / "draft.toml"
    assert unskew.init(table, output=draft) == unskew.init(table, output=draft)
    draft.write_text(draft.read_text() + "# mine")
    with pytest.raises(UnskewError, match="already exists"):
        unskew.init(table, output=draft)


@pytest.mark.parametrize("edited", [None, "samples.csv", "result.json"])
def test_a_result_without_hashes_is_kept(edited, audit, tmp_path):
    out = shutil.copytree(STORED / "classify-audit", tmp_path / "out")
    for file in out.iterdir():
        os.utime(file, (0, 1000 + 60 * (file.name == edited)))
    before = contents(out)
    if edited:
        with pytest.raises(UnskewError, match=f"{edited} has changed"):
            audit()
        assert contents(out) == before
    else:
        audit()
        audit()
        (kept,) = out.glob("earlier-*")
        assert contents(kept) == before != contents(out)


def test_paths_lose_the_folders_that_they_share_and_other_texts_stay(tmp_path, monkeypatch):
    for name in ("run 1/best", "run 2/best", "here/data"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "here")
    texts = {
        f"RN50:{tmp_path}/run 1/best/a.pt or '{tmp_path}/run 2/best'.": "RN50:…/run 1/best/a.pt or '…/run 2/best'.",
        f"{tmp_path}/here/data/t.csv, row 2": "data/t.csv, row 2",
        os.fsdecode(b"caf\xe9.png"): r"caf\xe9.png",
    } | {text: text for text in ("/m/01g317", "and/or / 2", f"hf://datasets{tmp_path}/x", "café")}
    shown = portable(Source(origin="", read_as="", count=0, unit="", columns={text: text for text in texts}))
    assert shown.columns == {text: text for text in texts.values()} == portable(shown).columns


def test_a_route_never_spells_out_a_whole_path(monkeypatch):
    monkeypatch.setenv("HOME", "/people/me")
    assert route(Path("/people/me/out/fix"), Path("/people/me/clip")) == "../../clip"
    assert route(Path("/scratch/fix"), Path("/people/me/clip")) == "~/clip"
    assert route(Path("/scratch/fix"), Path("/models/clip")) is None


@pytest.mark.parametrize("prefix", ["", "RN50:", "ViT-B-32:laion2b_e16:"])
def test_a_checkpoints_name_keeps_its_architecture(prefix, tmp_path):
    (tmp_path / "epoch:1.pt").touch()
    base = Base(name=f"{prefix}{tmp_path}/epoch:1.pt", revision=None, fingerprint="0", in_memory=False)
    stored = base.stored_in(tmp_path / "fix")
    assert stored.name == f"{prefix}epoch:1.pt" and stored.found_from(tmp_path / "fix") == base


def test_a_fix_holds_no_absolute_path_and_finds_its_model(model, task, table, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    project, image = tmp_path / "project", table.parent / "images" / "0.png"
    unskew.fix(task, table, model=shutil.copytree(model, project / "clip"), uses="text", output=project / "fix")
    unskew.compare(task, table, model=project / "fix", against=model, output=project / "both")
    for folder in ("fix", "both"):
        for name, content in contents(project / folder).items():
            assert os.fsencode(tmp_path.parent) not in content, name
    expected = unskew.predict(project / "fix", image)

    alone = shutil.copytree(project / "fix", tmp_path / "far" / "away")
    pd.testing.assert_frame_equal(unskew.predict(alone, image), expected)
    moved = project.rename(tmp_path / "moved")
    pd.testing.assert_frame_equal(unskew.predict(moved / "fix", image), expected)
    unskew.load(moved / "fix").save(tmp_path / "saved again")
    assert (
        json.loads((tmp_path / "saved again" / "model.json").read_bytes())["base"]["local"]["route"] == "../moved/clip"
    )

    shutil.rmtree(moved / "clip")
    with pytest.raises(UnskewError, match=r"local model clip, which is no longer .* --model"):
        unskew.predict(alone, image)
    pd.testing.assert_frame_equal(unskew.predict(alone, image, model=model), expected)


def test_a_fix_that_was_stored_with_an_absolute_path_finds_its_model(model, table, tmp_path):
    manifest = shutil.copytree(STORED / "classify-fix", tmp_path / "fix") / "model.json"
    manifest.write_text(manifest.read_text().replace('"name": "clip"', f'"name": "{model}"'))
    assert len(unskew.predict(tmp_path / "fix", table.parent / "images" / "0.png")) == 1


def test_home_and_names_that_are_not_utf8_reach_every_file(model, task, table, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    data = tmp_path / os.fsdecode(b"donn\xe9es")
    for number, row in enumerate(pd.read_csv(table).tail(24).itertuples()):
        (folder := data / row.shape / row.colour).mkdir(parents=True, exist_ok=True)
        shutil.copy(table.parent / row.path, folder / os.fsdecode(b"caf\xe9%d.png" % number))
    unskew.audit(task, data, model=model).save("~/out")
    texts = {name: content.decode() for name, content in contents(tmp_path / "out").items()}
    assert r"donn\\xe9es" in texts["result.json"] and "/caf%E9" in texts["report.html"]
    assert unskew.load(tmp_path / "out").samples["path"].str.contains("café").sum() == 24
