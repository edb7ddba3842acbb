import tomllib

import pandas as pd
import pytest

import unskew
from unskew import UnskewError, load_task
from unskew.data import load_data


@pytest.fixture
def people():
    rows = range(60)
    return pd.DataFrame(
        {
            "path": [f"{row}.png" for row in rows],
            "job": [["cook", "pilot", "vet"][row % 3] for row in rows],
            "Hat": [[1, -1][row % 5 > 1] for row in rows],
            "glasses": [row % 7 > 2 for row in rows],
            "tags": [["", "hat", "hat; red scarf", "red scarf"][row // 2 % 4] for row in rows],
            "city": [["Paris, France", "Rome, Italy"][row % 11 > 4] for row in rows],
            "Gender": [["f", "m"][row % 2] for row in rows],
            "source": "web",
        }
    )


def drafted(data=None, **options):
    task = load_task(tomllib.loads(unskew.init(data, **options)))
    if isinstance(data, pd.DataFrame):  # a draft reads the data that it came from
        assert all((load_data(data, task).labels(task, column) >= 0).any() for column in task.columns)
    return task


@pytest.mark.parametrize(
    ("options", "target", "attributes"),
    [
        ({"target": "JOB", "attribute": "gender"}, "job", ["Gender"]),
        ({"target": "city", "attribute": ["job", "hat", "job"]}, "city", ["job", "Hat"]),
        ({"target": ["hat", "glasses", "job"], "attribute": "gender"}, ["Hat", "glasses", "job"], ["Gender"]),
        ({"target": "tags", "attribute": "gender"}, ["hat", "red scarf"], ["Gender"]),
    ],
)
def test_the_user_chooses_targets_and_attributes(people, options, target, attributes):
    task = drafted(people, **options)
    assert (task.target, task.attributes) == (target, attributes)


def test_an_attribute_is_never_guessed_to_be_the_target(people):
    assert drafted(people[["path", "job", "Gender"]], attribute="job").target == "Gender"


def test_a_search_has_the_users_queries_or_marked_examples(people):
    awkward = 'a "nurse" {}\\'
    own = drafted(people, query=[awkward, "a vet"], attribute="gender")
    assert (own.kind, own.queries, own.attributes, own.k) == ("search", [awkward, "a vet"], ["Gender"], 6)
    assert "model-written" not in unskew.init(people, query="a vet")
    assert "model-written examples" in unskew.init(people, kind="search")
    assert drafted(people, kind="search").attributes[0] == "Gender"


@pytest.mark.parametrize("kind", unskew.registry.KINDS)
def test_every_kind_drafts_without_data(kind):
    assert drafted(kind=kind).kind == kind
    assert drafted(kind=kind, attribute="age").attributes == ["age"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "jobs"}, "--target names 'jobs'.*Did you mean 'job'.*'Gender'"),
        ({"kind": "search", "attribute": "race"}, "--attribute names 'race'.*'Gender'"),
        ({"attribute": "source"}, "holds no labels"),
        ({"target": "job", "attribute": "Job"}, "both --target and --attribute"),
        ({"kind": "serach"}, "must be one of 'classify', 'search'"),
        ({"kind": "search", "target": "job"}, "--target is for classifiers"),
        ({"kind": "detect"}, "annotated objects"),
    ],
)
def test_a_wrong_name_is_explained(people, options, message):
    with pytest.raises(UnskewError, match=message):
        unskew.init(people, **options)


def test_the_command_takes_repeated_options(people, command, tmp_path):
    people.to_csv(table := tmp_path / "people.csv", index=False)
    options = "--target", "hat", "--target", "glasses", "--attribute", "gender", "--attribute", "job"
    assert command("init", "--data", table, *options, "-o", tmp_path / "task.toml")[0] == 0
    assert list(load_task(tmp_path / "task.toml").columns) == ["Hat", "glasses", "Gender", "job"]
