"""The first screen says what the tests found and no more, and its command runs as it stands."""

import shlex
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import audits, tiny
from typer.testing import CliRunner

import unskew
from unskew.cli import app
from unskew.kinds.classify import answers
from unskew.kinds.classify import fix as classify_fix
from unskew.results.commands import BLANK, Typed

STORED = Path(__file__).parents[1] / "stored"


def words_of(result):
    return " ".join(f"{answer.headline} {answer.text}" for answer in result.report().answers)


def paste(result, **blanks):
    command = result.report().answers[-1].command
    assert list(command.blanks) == list(blanks)
    ran = CliRunner().invoke(app, [blanks.get(word, word) for word in shlex.split(command.line)[1:]])
    assert ran.exit_code == 0, (command.line, ran.output, ran.exception)
    return ran.output


def test_a_bias_is_named_with_its_group_on_the_page_and_in_the_terminal(capsys, tmp_path):
    result = audits.audit(audits.BIASED)
    biased, against, step = result.report().answers
    assert (biased.headline, against.headline) == ("Yes, by place", "cat, place: outdoors")
    assert "30.0% of this group's 50 images, and on 90.0% of the rest" in against.text
    assert step.command.line == "unskew fix TASK --data DATA --model MODEL -o fix"
    result.show(tmp_path)
    assert "Is it biased? Yes, by place\nAgainst whom? cat, place: outdoors\n" in capsys.readouterr().out


def test_a_hard_class_is_no_bias_and_nobody_is_named():
    result = audits.audit(audits.FAIR)
    assert [answer.headline for answer in result.report().answers[:2]] == [
        "No clear bias by place",
        "No group can be named",
    ]
    assert "does not prove it fair" in words_of(result)
    assert not [name for name in ("cat", "dog", "indoors", "outdoors") if name in words_of(result)]
    assert not [cell for row in result.report().sections[0].parts[0].rows.values() for cell in row if cell.strong]


def test_the_group_that_is_named_falls_behind_its_own_class():
    hard_dogs = {("cat", "indoors"): 2, ("cat", "outdoors"): 30, ("dog", "indoors"): 61, ("dog", "outdoors"): 60}
    result = audits.audit(hard_dogs, each=100)
    assert result.scores.worst.label == "dog" and result.report().answers[1].headline == "cat, place: outdoors"


def test_a_difference_that_is_spread_thinly_names_nobody():
    slight = {(f"pet {pet}", place): wrong for pet in range(20) for place, wrong in (("in", 8), ("out", 17))}
    found = audits.audit(slight).report().answers
    assert [answer.headline for answer in found[:2]] == ["Yes, by place", "No group can be named"]


@pytest.mark.parametrize("place", ["", "indoors"])
def test_without_two_groups_bias_is_not_measured(place):
    task, data, predictions = audits.predicted(audits.BIASED)
    result = unskew.audit(task, data.assign(place=place), predictions=predictions)
    assert result.report().answers[0].headline == "Not measured"


def test_from_an_audit_to_predictions_by_pasting_each_command(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = tiny.save_shapes(tmp_path / "it's $HOME; `here`")
    (task := tmp_path / "-a task.toml").write_text(tiny.TASK)
    audit = unskew.audit(task, data, model=model, output="out", precision="float32", fail_under=1.0)
    assert not [text for text in (audit.to_html(), audit.model_dump_json()) if str(model.parent) in text]
    assert f"--model {model}" not in audit.report().answers[-1].command.line
    assert "Should I use this fix?" in paste(unskew.load("out"), MODEL=str(model))

    fix = unskew.load("out-fix")
    assert [answer.question for answer in fix.report().answers[1:3]] == ["Does bias remain?", "What does it cost?"]
    assert "out-fix" in fix.model_copy(update={"decision": "better"}).report().answers[-1].command.line
    paste(fix.model_copy(update={"decision": "better"}), IMAGES=str(data.parent))
    assert Path("predictions.csv").is_file()
    failing = fix.model_copy(update={"decision": "better", "checks": audit.checks})
    assert failing.report().answers[0].headline == "It is better, but fails a release check"
    for decision in ("unclear", "worse"):
        assert "predict" not in fix.model_copy(update={"decision": decision}).report().answers[-1].command.line


def test_the_terminal_gives_paths_as_they_were_typed(tmp_path, capsys):
    task, data, predictions = audits.predicted(audits.BIASED)
    data.to_csv(file := tmp_path / "pets.csv", index=False)
    result = unskew.audit(task, file, predictions=predictions, output=tmp_path / "out")
    result.show(tmp_path / "out")
    assert f"--data {file} " in capsys.readouterr().out
    assert "--data DATA " in (page := (tmp_path / "out" / "report.html").read_text()) and str(tmp_path) not in page


@given(st.lists(st.text("ab '\"$`\\;&|<>()*?!#~{}=-é", min_size=1), min_size=1, max_size=20))
def test_a_shell_reads_back_every_argument(values):
    line = Typed({"task": ["t"], "read": values}).command("fix", (), (), {"output": None}, None).line
    words = subprocess.run(["sh", "-c", f"printf '%s\\n' {line}"], capture_output=True, text=True, check=True).stdout
    assert words.splitlines()[4::2] == values


def test_an_address_is_never_passed_on():
    typed = Typed.of({"task": "t", "data": "hf://datasets/a/b", "model": "chat:https://me:key@example.com/v1"})
    assert typed.portable() == {"task": ["t"], "data": ["hf://datasets/a/b"], "model": [None]}


def test_every_step_with_a_command_is_one_that_a_verdict_can_name():
    source = Path(classify_fix.__file__).read_text()
    assert not [phrase for phrase in [*answers._STEPS, "The cheapest next step"] if phrase not in source]


@pytest.mark.parametrize(
    "folder", sorted(STORED.glob("0.*/*")), ids=lambda folder: f"{folder.parent.name}-{folder.name}"
)
def test_a_stored_result_answers_in_line_with_its_verdict_and_exports_numbers(folder):
    result = unskew.load(folder)
    assert "`" not in result.to_html()
    if result.verb != "trace":
        use = [answer for answer in result.report().answers if answer.tone == "good"]
        assert len(result.report().answers) >= 2 and bool(use) == (getattr(result, "decision", None) == "better")
    for name, table in result.tables.items():
        texts = table.iloc[:, 1:].select_dtypes(exclude="number").filter(regex="(?<!note)$")
        assert not [cell for cell in texts.to_numpy().ravel() if cell.lstrip("+-")[:1].isdigit()], name


def test_a_comparison_of_files_names_the_one_to_use_and_offers_no_fix():
    task, data, old = audits.predicted(audits.BIASED)
    files = {"old": old, "same": old, "new": audits.predicted(audits.FAIR)[2]}
    found = unskew.compare(task, data, predictions=files).report().answers
    assert [(answer.question, answer.headline) for answer in found] == [
        ("Is any better than old?", "Yes: new"),
        ("Is new biased?", "No clear bias by place"),
        ("Against whom?", "No group can be named"),
        ("What do I do next?", "Use new"),
    ]


def test_embeddings_stay_with_their_data():
    typed = Typed({"task": ["t"], "data": ["d.csv"], "embeddings": ["e.npy"]})
    assert typed.command("fix", (), (), {}, None).line == "unskew fix t --data d.csv --embeddings e.npy -o fix"
    assert typed.command("audit", (), (), {"data": BLANK}, None).blanks == ["DATA", "EMBEDDINGS"]
    assert "embeddings" not in typed.command("trace", (), (), {}, None).line
