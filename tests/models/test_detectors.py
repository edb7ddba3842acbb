import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from support import detectors, glip, tiny

from unskew import UnskewError
from unskew.data.images import ImageRef
from unskew.engine.reading import read_images
from unskew.kinds.detect.finder import Finder
from unskew.kinds.detect.remedy import Wording
from unskew.models.detectors import find_detector
from unskew.models.detectors.phrases import list_prompts
from unskew.options import Hardware

IMAGES = [tiny.noise_image(seed, size) for seed, size in enumerate([(90, 40), (37, 61), (50, 50)])]
PHRASES = ("dog", "red car", "kite")


def detect(model, images=IMAGES, phrases=PHRASES):
    with Finder(find_detector(model), Hardware(precision="float32")) as finder:
        return finder.detect(read_images([ImageRef("", image) for image in images]), Wording(phrases))


def upstream(folder):
    model = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(folder)
    return model.eval().requires_grad_(False), transformers.AutoProcessor.from_pretrained(folder)


@pytest.mark.parametrize("family", ["owlvit", "owlv2"])
def test_owl_equals_transformers_and_its_boxes_are_in_the_image(detector, family):
    model, processor = upstream(detector(family))
    for image, found, again in zip(IMAGES, detect(detector(family)), detect((model, processor)), strict=True):
        output = model(**processor(text=[list(PHRASES)], images=image, return_tensors="pt"))
        peak = output.logits[0].max(dim=0)
        np.testing.assert_allclose(found["peak_logits"], peak.values, atol=1e-4)
        np.testing.assert_allclose(
            found["scores"], output.logits.sigmoid().flatten().sort(descending=True)[0], atol=1e-5
        )
        view = [(max(image.size),) * 2 if family == "owlv2" else image.size[::-1]]
        (boxes,) = processor.post_process_grounded_object_detection(output, threshold=0, target_sizes=view)
        expected = (boxes["boxes"][peak.indices] / torch.tensor(image.size * 2)).clamp(0, 1)
        np.testing.assert_allclose(found["peak_boxes"], expected, atol=1e-4)
        np.testing.assert_array_equal(again["peak_logits"], found["peak_logits"])


@pytest.mark.parametrize("family", ["dino", "mm-dino"])
def test_grounding_dino_equals_transformers(detector, family):
    model, processor = upstream(detector(family))
    for image, found in zip(IMAGES, detect(detector(family)), strict=True):
        output = model(**processor(text="dog. red car. kite.", images=image, return_tensors="pt"))
        tokens = output.logits[0].sigmoid()  # [CLS] dog . r ##e ##d car . k ##i ##t ##e . [SEP]
        peak = torch.stack([tokens[:, a:b].mean(dim=1) for a, b in ((1, 2), (3, 7), (8, 12))], dim=1).max(dim=0)
        np.testing.assert_allclose(torch.tensor(found["peak_logits"]).sigmoid(), peak.values, atol=1e-4)
        expected = transformers.image_transforms.center_to_corners_format(output.pred_boxes[0, peak.indices])
        np.testing.assert_allclose(found["peak_boxes"], expected.clamp(0, 1), atol=1e-4)
        assert 0.01 < peak.values.min() < peak.values.max() < 0.99


@pytest.mark.parametrize("family", ["dino", "mm-dino"])
def test_grounding_dino_reads_each_phrase_with_its_own_full_stop(detector, family):
    """As the authors' code does. Before 5.23, transformers cut each phrase off from its full stop."""
    ours, seen = find_detector(detector(family)).model.load(torch.device("cpu")), {}
    ours._model.model.text_backbone.embeddings.position_embeddings.register_forward_pre_hook(
        lambda _, inputs: seen.update(positions=inputs[0].flatten().tolist())
    )
    ours.circuit(torch.float32).text(ours.prompts(PHRASES)[0])
    assert seen["positions"] == [0, 0, 1, 0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 0]


@pytest.mark.parametrize("family", detectors.SAVE)
def test_an_images_company_never_changes_its_result(detector, family, small_glip_inputs, monkeypatch, tmp_path):
    together = detect(detector(family))[1]
    monkeypatch.setenv("UNSKEW_CACHE", str(tmp_path))
    (alone,) = detect(detector(family), IMAGES[1:2])
    del together["seconds"]
    for name, array in together.items():
        np.testing.assert_array_equal(alone[name], array)


@pytest.mark.parametrize("family", ["owlvit", "dino", "glip"])
def test_lvis_many_classes_are_all_scored_and_the_text_is_read_once(detector, family, small_glip_inputs, monkeypatch):
    names = tuple(f"k{number}" for number in range(1203))
    finder, read = Finder(find_detector(detector(family))), []
    circuit = finder.worker.model.circuit(finder.runtime.dtype())
    counting = type(circuit)(circuit.image, lambda prompt: read.append(prompt) or circuit.text(prompt), circuit.joint)
    monkeypatch.setattr(finder.worker.model, "circuit", lambda _: counting)
    found = finder.detect(read_images([ImageRef("", image) for image in IMAGES[:2]]), Wording(names))[0]
    assert found["peak_logits"].shape == (1203,) and len(found["labels"]) == 300
    assert [name for prompt in read for text in prompt.texts for name in text.replace(".", "").split()] == list(names)
    assert (found["scores"] <= 1 / (1 + np.exp(-found["peak_logits"][found["labels"]])) + 1e-6).all()


TOKENIZER = transformers.BertTokenizer(vocab={token: index for index, token in enumerate(glip.VOCABULARY)})
NAMES = st.lists(st.text("abc", min_size=1, max_size=6), min_size=1, max_size=3).map(" ".join)


@given(st.lists(NAMES, min_size=1, max_size=60), st.integers(30, 256), st.booleans(), st.sampled_from([(), ("man",)]))
def test_each_class_owns_exactly_its_own_tokens(names, limit, final_period, context):
    prompts = list_prompts(TOKENIZER.backend_tokenizer, names, context, limit, final_period=final_period)
    assert [TOKENIZER.decode(p.tokens[0][a:b]) for p in prompts for a, b in p.spans] == names
    for prompt in prompts:
        assert list(prompt.tokens[0]) == TOKENIZER(prompt.texts[0])["input_ids"]
        assert len(prompt.tokens[0]) <= limit and prompt.texts[0].startswith("".join(context))


def test_a_name_cannot_split_the_prompt_and_must_be_spellable():
    (prompt,) = list_prompts(TOKENIZER.backend_tokenizer, ["st. [SEP] dog", "car"], (), 256, final_period=True)
    assert prompt.tokens[0].count(1012) == 2 and prompt.tokens[0].count(102) == 1
    with pytest.raises(UnskewError, match="cannot spell"):
        list_prompts(TOKENIZER.backend_tokenizer, ["犬"], (), 256, final_period=True)


def test_a_classifier_is_no_detector(tmp_path):
    with pytest.raises(UnskewError, match="not a detector"):
        find_detector(tiny.save_transformers_clip(tmp_path))


def test_a_score_at_the_threshold_is_settled_in_float32(detector):
    exact, images = detect(detector("owlvit")), read_images([ImageRef("", image) for image in IMAGES])
    finder, close = Finder(find_detector(detector("owlvit")), Hardware(precision="bfloat16")), exact[1]["peak_logits"]
    assert (finder.detect(images, Wording(PHRASES))[1]["peak_logits"] != close).any()
    found = finder.detect(images, Wording(PHRASES), threshold=1 / (1 + np.exp(-float(close[0]))))
    np.testing.assert_allclose(found[1]["peak_logits"], close, atol=1e-6)
