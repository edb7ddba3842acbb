import subprocess
import sys

import pandas as pd
import pytest

import unskew


def test_from_a_table_to_labels(command, model, table, tmp_path):
    task, out = tmp_path / "drafted.toml", tmp_path / "out"
    assert command("init", "--data", table, "-o", task)[0] == 0
    status, printed = command("audit", task, "--data", table, "--model", model, "-o", out / "audit")
    assert status == 0 and "Worst group" in printed and "circle, colour: red" in printed
    status, printed = command("fix", task, "--data", table, "--model", model, "--uses", "text", "-o", out / "fix")
    assert status == 0 and "Change" in printed
    assert command("predict", out / "fix", table.parent / "images", "-o", out / "labels.csv")[0] == 0
    labels = pd.read_csv(out / "labels.csv")
    assert (list(labels.columns[:2]), len(labels)) == (["path", "label"], 48)
    assert {"report.html", "result.json", "samples.csv"} == {path.name for path in (out / "audit").glob("*.*")}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("missing image", "row 49: the image"),
        ("unreadable image", "47.png is a web page"),
        ("unknown class", "'oval'"),
        ("missing data", "no table or folder"),
        ("unknown model", "Did you mean 'ViT-B-32'"),
        ("no model there", "is not a model"),
    ],
)
def test_a_fault_gives_one_line_and_no_output(command, model, table, task, tmp_path, fault, message):
    last = table.parent / "images" / "47.png"
    match fault:
        case "missing image":
            last.unlink()
        case "unreadable image":
            last.write_text("<html>")
        case "unknown class":
            table.write_text(table.read_text().replace("47.png,square", "47.png,oval"))
        case "missing data":
            table.unlink()
        case _:
            model = "ViT-B32" if fault == "unknown model" else tmp_path
    status, printed = command("audit", task, "--data", table, "--model", model, "-o", tmp_path / "out")
    assert status == 1 and message in printed and printed.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_a_model_that_the_hub_cannot_give_is_one_line(table, task, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    arguments = ["audit", task, "--data", table, "--model", "nobody/nothing", "-o", tmp_path / "out"]
    run = subprocess.run([sys.executable, "-m", "unskew", *arguments], capture_output=True, text=True)
    assert run.returncode == 1 and "not available" in run.stderr and run.stderr.count("\n") == 1


def test_output_never_replaces_other_work(command, model, table, task, tmp_path):
    common = (task, "--data", table, "--model", model, "-o")
    (tmp_path / "report.html").write_text("mine")
    assert "not written by unskew" in command("audit", *common, tmp_path)[1]
    assert command("fix", *common, tmp_path / "fix")[0] == command("fix", *common, tmp_path / "fix")[0] == 0
    assert "holds a fixed model" in command("audit", *common, tmp_path / "fix")[1]
    before = table.read_bytes()
    assert "already exists" in command("predict", tmp_path / "fix", table.parent / "images", "-o", table)[1]
    assert ((tmp_path / "report.html").read_text(), table.read_bytes()) == ("mine", before)


def test_help_imports_nothing_heavy():
    program = "import sys, unskew.cli; print(sorted({'numpy', 'pandas', 'pydantic', 'torch'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"


def test_bounds_set_the_exit_status_and_the_report_is_still_written(command, table, task, tmp_path):
    frame = pd.read_csv(table)
    frame["prediction"] = frame["shape"].where(frame.index < 45, "circle")  # half of the last group is wrong
    frame.to_csv(tmp_path / "predictions.csv", index=False)
    audit = "audit", task, "--data", table, "--predictions", tmp_path / "predictions.csv", "-o", tmp_path / "out"
    assert command(*audit, "--fail-under", "0.5", "--fail-under", "average=0.875", "--fail-over", "0.375")[0] == 0
    status, printed = command(*audit, "--fail-under", "0.51")
    assert status == 3 and "Failed: worst_group is 0.5, under 0.51." in printed
    assert not unskew.load(tmp_path / "out").passed and "Failed" in (tmp_path / "out" / "report.html").read_text()
    assert command(*audit, "--fail-over", "gap=0.3")[0] == 3
    for bound, remedy in (("80", "0.8 for 80%"), ("nan", "a fraction"), ("gap=0.1", "'worst_group', 'average'")):
        status, printed = command(*audit, "--fail-under", bound)
        assert status == 1 and remedy in printed


def test_an_image_in_two_splits_is_reported(command, model, table, task, tmp_path):
    images = table.parent / "images"
    (images / "0.png").write_bytes((images / "47.png").read_bytes())
    (images / "1.png").unlink()  # a training image, which an audit does not need
    printed = " ".join(command("audit", task, "--data", table, "--model", model, "-o", tmp_path / "out")[1].split())
    assert "also in another split: 1, such as images/47.png, there as images/0.png" in printed


@pytest.mark.parametrize(
    ("words", "address"),
    [([], "local"), (["photos"], "local"), (["auto"], "auto"), (["head:6379"], "head:6379"), (["ray://h"], "ray://h")],
)
def test_ray_takes_only_an_address_as_its_value(command, monkeypatch, words, address):
    calls = []
    monkeypatch.setattr(unskew, "predict", lambda **options: calls.append(options) or [])
    assert command("predict", "fix", "a.png", "-o", "out.csv", "--ray", *words)[0] == 0
    assert (calls[0]["ray"], len(calls[0]["images"])) == (address, 1 + (words == ["photos"]))


def test_a_missing_extra_names_its_install_command(command, model, table, task, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    status, printed = command("audit", task, "--data", table, "--model", model, "--ray", "-o", tmp_path / "out")
    assert status == 1 and "pip install 'unskew[ray]'" in printed
