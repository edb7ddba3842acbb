"""Asking about images at an endpoint, against a stand-in on loopback."""

import math
import threading
import time

import numpy as np
import pytest
from PIL import Image
from support.endpoint import choice, serving

from unskew.data.images import ImageRef
from unskew.engine.reading import read_images
from unskew.errors import UnskewError
from unskew.llm import series
from unskew.llm.endpoint import Endpoint
from unskew.llm.estimates import from_replies
from unskew.models.answerers.base import Question

SHADES = [0, 51, 102, 153, 204, 255]
TRUTH = 4 * np.array(SHADES) / 255 - 2
IMAGES = read_images([ImageRef(str(shade), Image.new("RGB", (8, 8), (shade,) * 3)) for shade in SHADES])
QUESTIONS = [Question("A nurse?"), Question("A pilot?")]


@pytest.fixture
def server():
    with serving() as started:
        yield started


def ask(server, questions=QUESTIONS, images=IMAGES, **options):
    with Endpoint("m", server.url, **options) as endpoint:
        return endpoint.answers(images, questions)


def shade(request):
    return request["image"].getpixel((0, 0))[0]


def test_log_probabilities_are_summed_over_spellings(server):
    found = ask(server)
    assert found.log_odds == pytest.approx(np.stack([TRUTH, TRUTH], axis=1), abs=1e-5)
    assert found.mass == pytest.approx(0.9)
    assert (found.samples, found.refused.any(), found.bounded.any()) == (0, False, False)


@pytest.mark.parametrize("refused", [None, "logprobs", "n"])
def test_an_endpoint_without_log_probabilities_is_sampled(refused):
    with serving(log_probs=False) as server:
        server.override = lambda request: (400, f"'{refused}' is not supported") if refused in request else None
        found = ask(server, QUESTIONS[:1])
    assert found.samples == 16 and found.mass == pytest.approx(1)
    assert found.log_odds[0, 0] < -0.5 and found.log_odds[-1, 0] > 0.5
    assert server.requests[-1]["temperature"] == 1 and "seed" in server.requests[-1]


def test_many_samples_approach_the_truth_and_each_request_has_its_own_seed(server):
    found = ask(server, QUESTIONS[:1], IMAGES.take([1, 4]), samples=400)
    assert found.log_odds[:, 0] == pytest.approx(TRUTH[[1, 4]], abs=0.3)
    assert len({request["seed"] for request in server.requests}) == len(server.requests)


def test_sampled_replies_are_read_by_their_first_words():
    replies = ["**Nurse**", "A nurse practitioner.", "nurse, I think", "Nursery teacher", "I cannot tell if a pilot"]
    found = from_replies(replies, ["nurse", "nurse practitioner", "pilot"])
    assert np.exp(found.log_probs) == pytest.approx(np.array([2.5, 1.5, 0.5]) / 4.5 * 3 / 5)
    assert found.bounded and from_replies(["Not sure"], ["yes", "no"]).log_probs is None


def test_named_options_are_sampled_since_a_first_token_does_not_tell_them(server):
    server.override = lambda request: choice("A nurse", {"A": 0.9, "N": 0.1}) if "or" in request["question"] else None
    found = ask(server, [Question("An artist or a nurse?", ("artist", "nurse")), QUESTIONS[0]])
    assert found.log_odds[:, 0] == pytest.approx(math.log(0.5 / 16.5)) and found.bounded[:, 0].all()
    assert found.log_odds[:, 1] == pytest.approx(TRUTH, abs=1e-5)


def test_an_option_that_is_not_listed_is_bounded_and_flagged(server):
    server.override = lambda request: choice("Yes", {"Yes": 0.9, "Sure": 0.01}) if shade(request) == 51 else None
    found = ask(server)
    assert found.log_odds[1] == pytest.approx(math.log(90)) and found.bounded.sum() == found.bounded[1].sum() == 2


def test_an_opening_mark_is_passed_over(server):
    bold, word = choice("**", {"**": 0.99, "No": 0.01}), choice("Yes", {"Yes": 0.8, "No": 0.2})
    bold["logprobs"]["content"] += word["logprobs"]["content"]
    server.override = lambda _: bold
    assert ask(server).log_odds == pytest.approx(math.log(4))


@pytest.mark.parametrize("samples", [None, 4])
def test_refusals_of_every_form_are_counted_and_not_measured(server, samples):
    server.override = lambda request: {
        0: choice("I'm sorry, I can't say.", {"I": 0.99, "No": 0.001, "Yes": 0.0001}),
        51: {"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"},
        102: choice("", finish_reason="content_filter"),
        153: (400, {"error": {"code": "content_policy_violation", "message": "Not allowed."}}),
    }.get(shade(request))
    found = ask(server, samples=samples)
    assert found.refused.tolist() == [[True] * 2] * 4 + [[False] * 2] * 2
    assert np.isnan(found.log_odds[:4]).all() and np.isfinite(found.log_odds[4:]).all()
    with Endpoint("m", server.url) as endpoint:
        assert [each is None for each in endpoint.captions(IMAGES, "Describe it.")] == [True] * 4 + [False] * 2
    assert server.requests[-1]["temperature"] == 0


def test_a_model_that_reasons_gets_room_to_answer(server):
    cut_off = choice("<think>No, wait", {"<think>": 0.9, "No": 0.1}, "length")
    server.override = lambda request: cut_off if request["max_tokens"] < 100 else choice("<think>No.</think>Yes")
    assert ask(server, QUESTIONS[:1]).log_odds == pytest.approx(math.log(33))


def test_retries_are_bounded_and_a_failed_run_resumes(server, monkeypatch, cache_folder):
    monkeypatch.setenv("UNSKEW_API_KEY", "sk-secret")
    last = int(IMAGES.refs[max(range(6), key=IMAGES.digests.__getitem__)].name)
    broken = lambda request: shade(request) == last and request["question"] == "A pilot?"  # noqa: E731
    server.override = lambda request: (
        (503, {"error": {"message": "sk-secret is overloaded"}}) if broken(request) else None
    )
    with pytest.raises(UnskewError, match=r"\*\*\* is overloaded"):
        ask(server)
    assert sum(map(broken, server.requests)) == 7
    answered = len(server.requests) - 7 - 1
    server.override, server.requests = lambda _: None, []
    assert ask(server).log_odds[:, 1] == pytest.approx(TRUTH, abs=1e-5)
    assert len(server.requests) == 1 + 12 - answered < 12
    assert server.requests[0]["headers"]["Authorization"] == "Bearer sk-secret"
    assert not any(b"sk-secret" in file.read_bytes() for file in cache_folder.iterdir())


def test_stored_replies_are_not_used_once_the_model_has_changed_or_a_day_has_passed(server, monkeypatch):
    ask(server)
    ask(server)
    assert len(server.requests) == 1 + 12 + 1
    server.log_odds = lambda *_: 5
    assert ask(server).log_odds == pytest.approx(5, abs=1e-4)
    monkeypatch.setattr(series, "_SECONDS_TRUSTED", 0)
    server.requests = []
    ask(server)
    assert len(server.requests) == 1 + 12


def test_only_a_few_requests_are_in_flight(server):
    lock, counts = threading.Lock(), [0]

    def slowly(_):
        for change in (1, -1):
            with lock:
                counts.append(counts[-1] + change)
            time.sleep(0.05 * (change > 0))

    server.override = slowly
    ask(server, [Question(f"Number {number}?") for number in range(4)])
    assert 1 < max(counts) <= 8


def test_images_go_to_the_named_endpoint_alone(server, monkeypatch):
    with serving() as other:
        monkeypatch.setenv("http_proxy", other.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
        monkeypatch.setenv("OPENAI_ORG_ID", "for-openai")
        server.override = lambda _: (307, f"{other.url}/chat/completions")
        with pytest.raises(UnskewError, match="redirects"):
            ask(server)
    assert not other.requests and "for-openai" not in str(server.requests[0]["headers"])


def test_only_pixels_are_sent(server, tmp_path):
    exif = Image.Exif()
    exif[0x010F] = "a private make"
    Image.new("RGB", (4096, 1024)).save(tmp_path / "photo.jpg", exif=exif, comment="a private note")
    ask(server, images=read_images([ImageRef("photo", tmp_path / "photo.jpg")]))
    sent = server.requests[0]["image"]
    assert sent.size == (2048, 512) and "private" not in str(sent.info)


def test_a_reply_that_is_no_completion_is_an_error_and_not_a_refusal(server):
    server.override = lambda _: (200, {"status": "ok"})
    with pytest.raises(UnskewError, match="not a chat completion"):
        ask(server)


def test_the_address_holds_no_credentials():
    with Endpoint("m", "http://user:secret@127.0.0.1:8000/v1/?key=secret") as endpoint:
        assert endpoint.address == "http://127.0.0.1:8000/v1"
