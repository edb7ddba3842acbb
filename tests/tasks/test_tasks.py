import pytest
from support import tiny

from unskew import UnskewError, load_task
from unskew.registry import builtin_tasks


@pytest.mark.parametrize("name", builtin_tasks())
def test_builtin_tasks_are_ordinary_files(name):
    assert load_task(name) == load_task(builtin_tasks()[name])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_task_saved_on_windows_is_the_same(tmp_path, encoding):
    text = tiny.TASK.replace("a ring", "a café ring")
    (path := tmp_path / "task.toml").write_text(text, encoding="utf-8")
    clean = load_task(path)
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert load_task(path) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('target = "shape"', 'target = "shapes"', "Did you mean 'shape'"),
        ('target = "shape"', "", "'target' is missing"),
        ("epochs", "epoch", "Did you mean 'epochs'"),
        ("epochs = 3", "epochs = -1", "tod.epochs"),
        ("blue = []", "", "two or more values"),
        ("blue = []", "RED = []", "both 'red' and 'RED'"),
        ("blue = []", "blue = [", "not valid TOML"),
        ("of a", "of a {label}", "has {label}. Write {} where the name goes"),
        ('"a drawing of a"', "[]", "prompt: List should have at least 1 item"),
        ("[tod]", '[data.colour]\ncodes = { 1 = "green" }\n[tod]', "maps '1' to 'green'"),
        ("prompt", 'kind = "segment"\nprompt', "kind is 'segment'"),
    ],
)
def test_a_mistake_is_named_with_its_file(task, old, new, message):
    task.write_text(tiny.TASK.replace(old, new))
    with pytest.raises(UnskewError) as caught:
        load_task(task)
    assert message in str(caught.value)
    assert task.name in str(caught.value)


def test_too_many_combinations_are_refused():
    columns = {f"c{i}": {"x": [], "y": []} for i in range(40)}
    with pytest.raises(UnskewError, match="limit"):
        load_task({"target": "c0", "columns": columns})


def test_an_unknown_name_suggests_a_builtin():
    with pytest.raises(UnskewError, match="Did you mean 'waterbirds'"):
        load_task("waterbird")
