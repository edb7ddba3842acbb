import numpy as np
import open_clip
import pytest
import torch
from support import pet_embeddings

import unskew
from unskew import UnskewError, load_task
from unskew.engine.embedding import Embedder
from unskew.kinds.classify.methods import METHODS
from unskew.kinds.classify.methods.base import zero_shot
from unskew.kinds.detect.phrasing import Phrasing
from unskew.models.encoders import find_encoder
from unskew.options import Hardware

ANIMALS = {"target": "pet", "columns": {"pet": {"elephant": [], "guinea_pig": []}, "place": {"hall": [], "yard": []}}}


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("A photo of a", ["A photo of an elephant.", "A photo of a guinea pig."]),
        ("An {}, {in} colour", ["An elephant, {in} colour", "A guinea pig, {in} colour"]),
        (["my", "a {}!"], ["my elephant.", "an elephant!", "my guinea pig.", "a guinea pig!"]),
    ],
)
def test_each_form_of_prompt(prompt, expected):
    task = load_task(ANIMALS | {"prompt": prompt})
    assert task.all_class_prompts == expected
    assert load_task(task.model_dump()) == task


def test_an_ensemble_is_open_clips_zero_shot_classifier(model):
    templates = [template("{}") for template in open_clip.SIMPLE_IMAGENET_TEMPLATES]
    task = load_task(pet_embeddings.TASK.model_dump() | {"prompt": templates})
    found = zero_shot(task, Embedder(find_encoder(model), Hardware(precision="float32")))
    clip, tokenize = open_clip.create_model(f"local-dir:{model}").eval(), open_clip.get_tokenizer(f"local-dir:{model}")
    expected = open_clip.build_zero_shot_classifier(clip, tokenize, task.classes, templates).T
    torch.testing.assert_close(torch.tensor(found.weight) / clip.logit_scale.exp(), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("method", ["anchored", "orth-proj", "orth-cali", "wise-ft", "erm-adapter"])
def test_every_template_reaches_each_method_that_uses_the_prompt(method, monkeypatch):
    monkeypatch.setattr("unskew.kinds.classify.methods.adapter_training._STEPS", 100)

    class Model(pet_embeddings.Embedder):
        def texts(self, texts, **_):
            return super().texts([text.replace("second", "fox") for text in texts])

    class Evidence:
        def pool(self, _):
            return None

        def has_labelled(self, *_):
            return True

        def labelled(self, *_):
            return vars(pet_embeddings.images(0, 60, 0.5)).values()

    def weights(*templates):
        task = load_task(pet_embeddings.TASK.model_dump() | {"prompt": list(templates)})
        return METHODS.builtin[method](task, Model()).fit(Evidence()).fixed.weight

    both = weights("first {}", "second {}")
    np.testing.assert_allclose(both, weights("second {}", "first {}"), atol=1e-3)
    assert not np.allclose(both, weights("first {}"), atol=1e-3)


def test_tod_needs_words_to_tune(model):
    with pytest.raises(UnskewError, match=r"has none.*under \[tod\]"):
        unskew.fix(ANIMALS | {"prompt": "a {} at home"}, model=model, method="tod")


def test_a_search_asks_each_query_in_each_template():
    content = {"kind": "search", "queries": ["nurse", "engineer"], "columns": {"age": {"old": [], "young": []}}}
    assert load_task(content).queries == ["nurse", "engineer"]
    task = load_task(content | {"prompt": ["a photo of a {}", "{} at work"]})
    assert task.queries == ["a photo of a nurse", "nurse at work", "a photo of an engineer", "engineer at work"]
    assert load_task(task.model_dump()).queries == task.queries
    assert task.descriptions("age") == [["an old person"], ["a young person"]]


@pytest.mark.parametrize(("field", "expected"), [("{}", "an umbrella"), ("{object}", "a umbrella")])
def test_a_detectors_template(field, expected):
    assert Phrasing(f"a {field}", (), "person").word(["umbrella", "tie"]).phrases == (expected, "a tie")
