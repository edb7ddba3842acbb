import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from support import glip, nnsight_loop

import unskew
from unskew.kinds.detect.methods.faces import FaceFinder
from unskew.models.detectors import find_detector
from unskew.options import DEFAULT_DETECTOR

pytestmark = pytest.mark.real
OBJECTS = unskew.load_task("coco-gender").objects


def test_owl_scores_are_transformers_own(data):
    result = unskew.audit("coco-gender", data / "coco", limit=4, precision="float32")
    model = transformers.OwlViTForObjectDetection.from_pretrained(DEFAULT_DETECTOR)
    processor = transformers.AutoProcessor.from_pretrained(DEFAULT_DETECTOR)
    names = [name for name in OBJECTS if name != "person"]
    for path, found in zip(result.samples.path, result.samples.filter(like="score_").to_numpy(), strict=True):
        image = Image.open(data / "coco" / path).convert("RGB")
        with torch.no_grad():
            output = model(
                **processor(text=[[f"a photo of a {name}" for name in names]], images=image, return_tensors="pt")
            )
        np.testing.assert_allclose(found, output.logits[0].amax(dim=0).sigmoid(), atol=1e-4)
    assert list(result.left_out.values()) == [33, 7, 656]


def test_pascal_sentences_groups(data):
    result = unskew.audit("pascal-gender", data / "pascal-sentences", limit=16)
    assert list(result.left_out.values()) == [13, 49, 6, 155 + 109 - 6 - 16]
    assert result.scores.recall > 0.5 and result.scores.ap > 0.2


@pytest.mark.parametrize(
    ("intervention", "tower"), [pytest.param("mask", "vision", marks=pytest.mark.long), ("replace", "text")]
)
def test_owl_effects_are_nnsights(data, intervention, tower):
    options = {"intervention": intervention, "sweep": "depth", "limit": 2, "precision": "float32"}
    result, depths = unskew.trace("coco-gender", data / "coco", **options), [3, 9]
    total, expected = nnsight_loop.owl_effects(
        DEFAULT_DETECTOR, data / "coco", result.samples, OBJECTS, intervention,
        lambda model: [nnsight_loop.up_to_each(nnsight_loop.owl_sites(model, tower))[depth] for depth in depths],
    )  # fmt: skip
    found = [(result.scores.effects[depth].direct, result.scores.effects[depth].indirect) for depth in depths]
    np.testing.assert_allclose([*np.ravel(found), result.scores.total], [*expected.ravel(), total], atol=1e-4)


def test_glips_prompt_with_berts_vocabulary(tmp_path):
    checkpoint = glip.save_small(tmp_path)
    (tmp_path / "vocab.txt").unlink()
    golden, names = (
        np.load(glip.FOLDER / "glip-t-golden.npz"),
        ["woman", "teddy bear", "skateboard", "dog", "potted plant", "tv/monitor"],
    )
    (prompt,) = find_detector(checkpoint).model.load(torch.device("cpu")).prompts(names)
    assert (prompt.texts[0], list(prompt.tokens[0])) == (golden["prompt"], golden["input_ids"].tolist())
    assert [list(range(*span)) for span in prompt.spans] == [
        np.flatnonzero(row).tolist() for row in golden["class_token_mask"]
    ]


def test_mtcnn_finds_whole_and_cut_off_faces(data):
    find, photo = FaceFinder(), Image.open(sorted((data / "celeba" / "img_align_celeba").iterdir())[0]).convert("RGB")
    crowd = Image.new("RGB", (3 * photo.width - 60, photo.height))
    for place in range(3):
        crowd.paste(photo, (place * photo.width, 0))
    assert (len(find(photo)), len(find(crowd)), find(Image.new("RGB", (300, 200)))) == (1, 3, [])


@pytest.mark.long
def test_the_default_fix_keeps_recall_on_unseen_images(data):
    result = unskew.fix("coco-gender", data / "coco", limit=100)
    assert result.change.bias_vl_at_baseline_recall.value < 0
    assert result.fit.settings["rivalry"] > 0 > result.change.false_positive_rate.value
    assert min(each.value for each in result.change.group_recall) > -0.04
