import numpy as np
import pytest
import torch
from support.answerers import Upstream

from unskew.data.images import ImageRef
from unskew.engine.asking import Asker
from unskew.engine.reading import read_images
from unskew.models.answerers.base import DEFAULT_ANSWERER, Question

pytestmark = pytest.mark.real


def test_smolvlm_answers_as_in_transformers(data):
    path = min((data / "birds").rglob("*.jpg"))
    images = read_images([ImageRef("bird", path)])
    questions = [Question(f"Is there {thing} in the image? Answer yes or no.") for thing in ("a bird", "a piano")]
    with Asker(DEFAULT_ANSWERER, tiling=False) as asker:
        exact, rough = (asker.answers(images, questions, rounding=each) for each in ("exact", "rough"))
        (caption,) = asker.captions(images, "What animal is this?", most_tokens=16)
    assert exact.log_odds[0, 0] > 0 > exact.log_odds[0, 1] and exact.mass.min() > 0.9
    assert rough.log_odds == pytest.approx(exact.log_odds, abs=0.3) and caption

    upstream = Upstream(DEFAULT_ANSWERER, do_image_splitting=False)
    with torch.no_grad():
        log_probs = upstream.model(**upstream.inputs(images.refs[0].open(), questions[1].text)).logits[0, -1]
    tokens = upstream.processor.tokenizer(["yes", " yes", "Yes", " Yes", "no", " no", "No", " No"])["input_ids"]
    wanted = log_probs.log_softmax(dim=0)[np.ravel(tokens)].view(2, 4).logsumexp(dim=1)
    assert exact.log_probs[0, 1] == pytest.approx(wanted, abs=1e-4)
