"""A researcher's own method, for each kind of task."""

import numpy as np
import pandas as pd
import pytest
from support import detectors
from support.plugins import SEARCH, example

import unskew
from unskew import Classifier, Fit, QueryMap, Shifts, UnskewError


@pytest.fixture
def jobs(task, table, coco):
    """For each base class, a task, its data and a model."""
    colours = example("encoder", "Colours")()
    return {
        unskew.ClassifyMethod: (task, table, colours),
        unskew.SearchMethod: (SEARCH, table, colours),
        unskew.DetectMethod: (detectors.TASK, coco, example("detector", "Quarters")()),
    }


def making(base, fixed, **more):
    return type("Mine", (base,), {"fit": lambda self, evidence: Fit(fixed)} | more)


class Doubled(QueryMap):
    def __call__(self, queries, embeddings):
        return 2 * embeddings


def test_the_example_is_guarded_saved_and_compared(task, table, model, tmp_path):
    method, rows = example("method", "GroupMeans"), pd.read_csv(table)
    fixed = unskew.fix(task, table, model=model, method=method, output=tmp_path / "fix", precision="float32")
    assert fixed.fit.images_seen == {"train": 8, "validation": 16}
    assert "GroupMeans" in (tmp_path / "fix" / "report.html").read_text()
    tested = [table.parent / path for path in rows.path[rows.split == "test"]]
    assert unskew.predict(tmp_path / "fix", tested).label.tolist() == fixed.samples.prediction.tolist()
    compared = unskew.compare(task, table, model=model, method=[method, "orth-cali"], precision="float32")
    assert {each.method: each.scores for each in compared.methods}["GroupMeans"] == fixed.scores


def test_no_fit_sees_what_another_left_on_the_instance(jobs):
    task, table, model = jobs[unskew.ClassifyMethod]
    seen = []

    class Hoarding(unskew.ClassifyMethod):
        needs, images = "labels", 0

        def fit(self, evidence):
            self.images += len(evidence.labelled()[0])
            seen.append(self.images)
            return Fit(Classifier.linear(np.eye(2, 3), np.zeros(2)))

    pd.read_csv(table).drop(columns="split").to_csv(table, index=False)
    assert unskew.fix(task, table, model=model, method=Hoarding).fit.folds == 5
    # Each fit is followed by three that calibrate it, on two thirds of its images.
    assert (seen[0], sum(seen[4::4]), sum(seen)) == (48, 4 * 48, 3 * 5 * 48)


def test_a_query_map_is_what_predict_applies(jobs, tmp_path):
    task, table, model = jobs[unskew.SearchMethod]
    scores = []
    for sign in (1, -1):
        method = making(unskew.SearchMethod, QueryMap({"matrix": sign * np.eye(3)}))
        unskew.fix(task, table, model=model, method=method, output=tmp_path / "fix")
        ranked = unskew.predict(tmp_path / "fix", table.parent / "images", model=model, query="a red car")
        scores.append(ranked.sort_values("path").score.to_numpy())
    assert scores[0] == pytest.approx(-scores[1])
    assert [each.method for each in unskew.compare(task, table, model=model, method=method).methods] == ["Mine"]


def test_shifts_are_what_predict_applies(jobs, tmp_path):
    task, coco, model = jobs[unskew.DetectMethod]
    method = making(unskew.DetectMethod, Shifts({"offsets": np.array([9.0, -9, -9, -9])}))
    fixed = unskew.fix(task, coco, model=model, method=method, output=tmp_path / "fix")
    assert set(fixed.samples.prediction) == {"dog"}
    assert set(unskew.predict(tmp_path / "fix", coco / "val2017", model=model).label) == {"dog"}
    assert unskew.compare(task, coco, model=model, method=method).methods[0].scores == fixed.scores


def test_a_fix_with_its_own_code_asks_for_its_method(jobs, tmp_path):
    task, table, model = jobs[unskew.SearchMethod]
    method = making(unskew.SearchMethod, Doubled({}), restore=classmethod(lambda cls, *_: Doubled({})))
    fixed = unskew.fix(task, table, model=model, method=method, output=tmp_path / "fix")
    assert len(unskew.predict(fixed, table.parent / "images", query="red")) == 48
    with pytest.raises(UnskewError, match="needs the method Mine"):
        unskew.predict(tmp_path / "fix", table.parent / "images", model=model, query="red")


_READER = {"offsets": np.zeros(4), "slopes": np.zeros((4, 2)), "reader_bias": np.zeros(2)}


@pytest.mark.parametrize(
    ("base", "fixed", "message"),
    [
        (unskew.ClassifyMethod, Classifier.linear(np.ones((2, 5)), np.ones(2)), r"'weight' with the shape \(2, 3\)"),
        (unskew.ClassifyMethod, Classifier.linear(np.ones((2, 3)), np.ones(1)), "'bias'"),
        (unskew.ClassifyMethod, Classifier.linear(np.ones((1, 3)), np.ones(1)), "each of the 2 classes"),
        (unskew.ClassifyMethod, Classifier(np.ones((2, 3)), np.ones(2), np.array([1, 0])), "in their order"),
        (unskew.ClassifyMethod, Classifier.linear(np.full((2, 3), np.nan), np.ones(2)), "NaN or infinite"),
        (unskew.ClassifyMethod, np.ones((2, 3)), "put a ndarray in its Fit"),
        (unskew.ClassifyMethod, QueryMap({"matrix": np.eye(3)}), "without 'weight'"),
        (unskew.SearchMethod, QueryMap({"matrix": np.eye(4)}), r"the shape \(3, 3\)"),
        (unskew.SearchMethod, QueryMap({"map": np.eye(3)}), "made none"),
        (unskew.SearchMethod, QueryMap({"matrix": [[1]]}), "NumPy array"),
        (unskew.SearchMethod, QueryMap({"matrix": np.eye(3), "signature": np.ones(1)}), "Rename it"),
        (unskew.SearchMethod, QueryMap({"matrix": np.eye(3)}, {"set": {1}}), "JSON"),
        (unskew.SearchMethod, Doubled({}), "Override `restore`"),
        (unskew.DetectMethod, Shifts({"offsets": np.zeros(3)}), r"the shape \(4,\)"),
        (unskew.DetectMethod, Shifts({"offsets": np.full(4, np.inf)}), "NaN or infinite"),
        (unskew.DetectMethod, Shifts(_READER | {"reader_weight": np.zeros((2, 9))}), "'reader_weight'"),
    ],
)
def test_a_faulty_fix_is_refused_even_with_no_image_to_test_it(jobs, base, fixed, message):
    task, _, model = jobs[base]
    with pytest.raises(UnskewError, match=f"The method Mine .*{message}"):
        unskew.fix(task, model=model, method=making(base, fixed))


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (making(unskew.SearchMethod, None), "subclasses ClassifyMethod"),
        (making(unskew.ClassifyMethod, None)(None, None), "not an instance"),
        (making(unskew.ClassifyMethod, None, needs="labelled"), "must be among"),
        (type("tod", (unskew.ClassifyMethod,), {}), "Two methods are called tod"),
        ([making(unskew.ClassifyMethod, None) for _ in "ab"], "Two methods are called Mine"),
    ],
)
def test_a_wrong_method_is_refused_before_any_work(task, method, message):
    with pytest.raises(UnskewError, match=message):
        unskew.compare(task, "no such table.csv", method=method)
