import numpy as np
import open_clip
import pytest
import torch
from PIL import Image
from support.elsewhere import exported_scores

import unskew
from unskew.data import load_data
from unskew.engine.embedding import Embedder
from unskew.engine.reading import read_images
from unskew.models.encoders import find_encoder
from unskew.options import DEFAULT_ENCODER, Hardware

pytestmark = pytest.mark.real
# Tests in one group run in one process, so they share its cache of embeddings.
ALL_BIRDS = pytest.mark.xdist_group("birds")


def test_zero_shot_decisions_are_open_clips(data):
    result = unskew.audit("waterbirds", data / "birds", limit=160)
    model, preprocess = open_clip.create_model_from_pretrained(f"hf-hub:{DEFAULT_ENCODER}")
    with torch.no_grad():
        prompts = model.eval().encode_text(open_clip.tokenize(result.provenance.prompts), normalize=True)
        images = [
            model.encode_image(preprocess(Image.open(data / "birds" / path))[None]) for path in result.samples.path
        ]
    expected = [["landbird", "waterbird"][index] for index in (torch.cat(images) @ prompts.T).argmax(dim=1)]
    assert result.samples.prediction.tolist() == expected
    assert result.scores.worst.name == "waterbird, background: landscape"


@pytest.mark.parametrize("to", ["onnx", "transformers"])
def test_an_exported_resnet_decides_as_predict_does(to, data, tmp_path):
    fix, paths = unskew.fix("waterbirds"), sorted((data / "birds").rglob("*.jpg"))[::240]
    (scores,) = exported_scores([unskew.export(fix, to=to, output=tmp_path / "out")], paths)
    assert np.array(scores) == pytest.approx(unskew.predict(fix, paths).filter(like="score_").to_numpy(), abs=1e-4)


@pytest.mark.long
def test_bfloat16_moves_an_embedding_half_as_far_as_plain_rounding(data):
    images = read_images(load_data(data / "celeba").split("train").images()[:12])
    with Embedder(find_encoder(DEFAULT_ENCODER), Hardware("cpu", "bfloat16")) as embedder:
        exact, rounded = (embedder.images(images, exact=each) for each in (True, False))
    model, preprocess = open_clip.create_model_from_pretrained(f"hf-hub:{DEFAULT_ENCODER}")
    with torch.no_grad(), torch.autocast("cpu"):
        plain = model.eval().encode_image(torch.stack([preprocess(ref.open()) for ref in images.refs]), normalize=True)
    assert np.linalg.norm(rounded - exact) < np.linalg.norm(plain.float().numpy() - exact) / 2


def test_rounded_weights_do_not_depend_on_the_number_of_threads():
    """Or a resumed run, or a worker on Ray, would give other scores."""
    pixels, threads, embeddings = torch.arange(3 * 224**2).view(1, 3, 224, 224) % 251, torch.get_num_threads(), []
    for count in (1, 3):
        torch.set_num_threads(count)
        encode = find_encoder(DEFAULT_ENCODER).load(torch.device("cpu")).image_encoder(torch.bfloat16)
        torch.set_num_threads(threads)
        with torch.no_grad():
            embeddings.append(encode(pixels))
    assert torch.equal(*embeddings)


@pytest.mark.long
@pytest.mark.parametrize(
    ("task", "folder", "at_least"),
    [pytest.param("waterbirds", "birds", 0.75, marks=ALL_BIRDS), ("celeba", "celeba", 0.83)],
)
def test_tod_from_text_alone_lifts_the_worst_group(data, task, folder, at_least):
    result = unskew.fix(task, data / folder, method="tod", uses="text")
    assert result.scores.worst_group >= at_least
    assert result.change.worst_group.interval[0] > 0
    assert result.fit.images_seen == {}


@pytest.mark.long
def test_a_trace_finds_the_background_in_the_image_encoder(data):
    scores = unskew.trace("waterbirds", data / "birds", limit=80, sweep="depth").scores
    assert scores.totals[0].stands_out
    assert scores.effects[-1].indirect == pytest.approx(scores.total)


@pytest.mark.long
@ALL_BIRDS
def test_with_only_target_labels_the_audit_names_the_background(data):
    task = {
        "prompt": "This is a picture of a",
        "target": "bird",
        "columns": {"bird": {"landbird": [], "waterbird": []}},
    }
    assert unskew.audit(task, data / "birds").proposals[0].attribute == "background"


@ALL_BIRDS
def test_the_default_fix_lifts_the_worst_group_with_labels(data):
    result = unskew.fix("waterbirds", data / "birds", limit=300)
    assert result.provenance.level == "labels" and result.scores.worst_group > 0.8


@pytest.mark.xdist_group("faces")
def test_no_level_of_the_search_fix_adds_skew(data):
    text, labels = (
        unskew.fix("fairface-search", data / "fairface", limit=420, uses=level) for level in ("text", "labels")
    )
    assert labels.change.max_skew.interval[1] < 0
    assert text.change.max_skew.value < 0.01
