"""A teacher, partly labelled data and the verdict's next step, through the verbs."""

import pandas as pd
import pytest

import unskew
from unskew import UnskewError
from unskew.engine.embedding import Embedder


@pytest.fixture
def partly(table):
    """Half of the validation rows keep their labels, and no training row does."""
    frame = pd.read_csv(table)
    blank = (frame.split == "train") | ((frame.split == "validation") & (frame.index % 2 == 1))
    frame.loc[blank, ["shape", "colour"]] = ""
    frame.to_csv(file := table.with_name("partly.csv"), index=False)
    return file


def test_the_teacher_sees_only_what_the_fit_may_and_is_recorded(model, table, task, tmp_path, monkeypatch):
    shown, images = [], Embedder.images

    def recording(self, some, **options):
        shown.extend(ref.name for ref in some.refs if "teacher" in options.get("label", ""))
        return images(self, some, **options)

    monkeypatch.setattr(Embedder, "images", recording)
    fix = unskew.fix(task, table, model=model, teacher=model, uses="unlabelled", output=tmp_path / "fix")
    assert set(shown) == set(pd.read_csv(table).query("split == 'validation'").path)
    assert unskew.load(tmp_path / "fix").fit.settings["teacher"] == fix.provenance.model
    assert "teacher" not in (tmp_path / "fix" / "model.json").read_text()
    assert fix.verdict.endswith("label forty images with `unskew pick`.")


@pytest.mark.parametrize(("uses", "reason"), [("text", "the fit sees no image"), ("labels", "has a label")])
def test_a_teacher_with_no_image_to_label_is_refused(model, table, task, uses, reason):
    with pytest.raises(UnskewError, match=f"no image to label, since.*{reason}"):
        unskew.fix(task, table, model=model, teacher="no/such-model", uses=uses)


def test_a_teacher_is_refused_with_another_method(model, table, task):
    with pytest.raises(UnskewError, match="--teacher is for --method anchored"):
        unskew.fix(task, table, model=model, teacher=model, method="orth-proj")


def test_blank_rows_are_fitted_on_in_every_split(model, table, task, partly):
    fix, splits = unskew.fix(task, partly, model=model), pd.read_csv(table).split.value_counts()
    assert fix.fit.images_seen == {"train": splits["train"], "validation": splits["validation"]}
    assert fix.provenance.level == "labels" and "add a teacher" in fix.verdict


def test_without_splits_blank_rows_are_fitted_on_and_the_labelled_ones_test(model, task, partly):
    frame = pd.read_csv(partly).drop(columns="split")
    frame.to_csv(partly, index=False)
    fix = unskew.fix(task, partly, model=model)
    assert set(fix.samples.path) == set(frame.dropna().path)
    assert (sum(fix.fit.images_seen.values()), fix.fit.folds) == (len(frame), 5)


def test_a_fix_from_text_asks_for_images(model, task):
    assert "cheapest next step is to add images" in unskew.fix(task, model=model).verdict
