"""Asking a model through the engine: the cache, edits, and close calls."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support.answerers import Upstream, save_answerer

from unskew.data.images import ImageRef, ImageSet
from unskew.engine.asking import Asker
from unskew.engine.close_answers import settle
from unskew.engine.reading import read_images
from unskew.errors import UnskewError
from unskew.models.answerers.base import CONNECTOR_OUTPUT, Edit, Question, Site
from unskew.options import Hardware

QUESTIONS = [Question("Is this person a pilot?"), Question("Who is it?", ("nurse", "doctor", "pilot"))]
EXACT = Hardware("cpu", "float32")
SHIFT = Edit(CONNECTOR_OUTPUT, np.zeros((32, 0)), np.zeros((0, 32)), np.linspace(-1, 1, 32))


@pytest.fixture(scope="module")
def answerer(tmp_path_factory):
    return save_answerer(tmp_path_factory.mktemp("answerer"))


@pytest.fixture
def images(tmp_path):
    for number in range(3):
        pixels = np.random.default_rng(number).integers(0, 256, (30, 20 + 20 * number, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
    return read_images([ImageRef(path.name, path) for path in sorted(tmp_path.glob("*.png"))])


@pytest.mark.parametrize("family", ["idefics3", "gemma3"])
def test_a_session_gives_upstreams_answers_in_the_order_asked(tmp_path_factory, images, family):
    folder = save_answerer(tmp_path_factory.mktemp("answerer"), family)
    upstream, last = Upstream(folder), images.refs[2].open()
    with Asker(folder, EXACT) as asker:
        found = asker.answers(images, [QUESTIONS[1], QUESTIONS[0], QUESTIONS[1]])
        captions = asker.captions(images, "Describe it.", most_tokens=4)
        fluency = asker.fluency(images, "Who?", ["", "no", "a man"])
    wanted = [upstream.option(last, QUESTIONS[0].text, option) for option in ("yes", "no")]
    assert found.log_probs[2, 1] == pytest.approx([*wanted, -np.inf], abs=1e-4)
    assert found.mass[2, 1] == pytest.approx(np.exp(wanted).sum(), rel=1e-3)
    assert (found.log_probs[:, 0] == found.log_probs[:, 2]).all() and found.in_float32 == 3
    assert captions == [upstream.caption(ref.open(), "Describe it.", 4) for ref in images.refs]
    assert fluency[2] == pytest.approx(float(upstream.token_log_probs(last, "Who?", " a man").mean()), abs=1e-4)
    assert np.isnan(fluency[0])


def test_an_image_is_encoded_once_whatever_is_asked_later(answerer, images):
    with Asker(answerer, EXACT) as asker:
        before = asker.answers(images, QUESTIONS).log_probs
        for ref in images.refs:
            ref.file.unlink()
        assert not np.allclose(asker.edited([SHIFT]).answers(images, QUESTIONS).log_probs, before)
        assert np.allclose(asker.answers(images, QUESTIONS[1:]).log_probs, before[:, 1:], atol=1e-5)
        assert len(asker.captions(images, "Describe it.", most_tokens=2)) == 3
        sites = [CONNECTOR_OUTPUT, Site(2, "answer")]
        tokens, at_answers = next(asker.activations(images, sites, QUESTIONS, [SHIFT], pooled=True))
        assert tokens[0] == pytest.approx(next(asker.encoded(images))["tokens"].mean(axis=0) + SHIFT.shift, abs=1e-5)
        assert at_answers.shape == (2, asker.width)


def test_tokens_that_would_fill_the_cache_are_not_kept(answerer, images, monkeypatch, tmp_path):
    with Asker(answerer, EXACT) as asker:
        kept, entries = asker.answers(images, QUESTIONS).log_probs, asker._cache.usage()[0]
    monkeypatch.setenv("UNSKEW_CACHE", str(tmp_path / "other"))
    with Asker(answerer, EXACT) as asker:
        monkeypatch.setenv("UNSKEW_CACHE_GB", "1e-6")
        assert (asker.answers(images, QUESTIONS).log_probs == kept).all()
        assert asker._cache.usage()[0] == entries - 2


def test_a_cached_run_imports_no_torch(answerer, images):
    with Asker(answerer, EXACT) as asker:
        first = asker.answers(images, QUESTIONS[:1]).log_odds[0, 0]
    program = f"""
import sys
from unskew.data.images import ImageRef
from unskew.engine.asking import Asker, Hardware, Question
from unskew.engine.reading import read_images
images = read_images([ImageRef("0", {str(images.refs[0].file)!r})])
found = Asker({str(answerer)!r}, {EXACT!r}).answers(images, [{QUESTIONS[0]!r}])
print(found.log_odds[0, 0], "torch" in sys.modules)"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.split() == [str(first), "False"]


def _simulated(count, questions, centre):
    """Log-odds with rounding of 0.03, and an `ask` that gives them."""
    random = np.random.default_rng(0)
    log_odds = random.normal(centre, 1, (count, questions))
    both = [np.stack([log_odds + random.normal(0, noise, log_odds.shape), 0 * log_odds], -1) for noise in (0.03, 0)]
    images = ImageSet([ImageRef(f"{at}.png", b"") for at in range(count)], [random.bytes(8) for _ in range(count)])
    return both, (lambda positions, exact, _: both[exact][positions]), images, [Question("?")] * questions


def test_close_calls_get_the_decisions_of_float32():
    (rough, exact), *given = _simulated(2000, 1, centre=1.5)
    found, redone = settle(*given, "checked")
    assert (rough.argmax(axis=-1) != exact.argmax(axis=-1)).any()
    assert (found.argmax(axis=-1) == exact.argmax(axis=-1)).all()
    assert redone == (found == exact).all(axis=(1, 2)).sum() < 600


def test_float32_alone_is_used_where_most_images_have_a_close_call():
    (_, exact), *given = _simulated(200, 40, centre=0)
    found, redone = settle(*given, "checked")
    assert redone == 200 and (found == exact).all()


def test_an_overflow_is_redone_and_broken_weights_are_named():
    (rough, exact), *given = _simulated(100, 1, centre=9)
    rough[5] = np.nan
    assert (settle(*given, "rough")[0][5] == exact[5]).all()
    exact[5] = np.nan
    with pytest.raises(UnskewError, match=r"no finite answer for 5\.png"):
        settle(*given, "checked")
