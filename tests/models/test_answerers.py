"""Models that answer questions, against transformers' own forward pass."""

import functools
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.answerers import BRANCHING, PLAIN, Upstream, save_answerer

from unskew.errors import UnskewError
from unskew.models.answerers import branching, find_answerer
from unskew.models.answerers.adapter import PlainAnswerer
from unskew.models.answerers.base import CONNECTOR_OUTPUT, Edit, Question, Site
from unskew.models.answerers.branches import Branches
from unskew.models.base import NotOffered
from unskew.models.circuit import CONNECTOR, IMAGE, LANGUAGE_IMAGE, LANGUAGE_TEXT
from unskew.tracing.patching import Pass, places_of
from unskew.tracing.plan import Site as Patched

QUESTIONS = [
    Question("Is this person a nurse?"),
    Question("Is this person a pilot? " + "Take your time. " * 3),
    Question("Cat, or a cow?", ("cat", "cow", "doctor")),
]
IMAGES = [
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)) for size in ((24, 56), (40, 32))
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return functools.cache(lambda family: save_answerer(tmp_path_factory.mktemp("answerer"), family))


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def load(folder, **options):
    return find_answerer(folder, **options).load(torch.device("cpu"))


def encoded(model, image=IMAGES[0], dtype=torch.float32):
    return model.encoder(dtype)(model.prepare(image))


def random_edit(site, pooled=False):
    read, write, shift = (np.random.default_rng(site.layer).normal(0, 0.3, size) for size in ((32, 2), (2, 32), 32))
    return Edit(site, read, write, shift, pooled)


@pytest.mark.parametrize("family", BRANCHING | PLAIN)
def test_answers_and_captions_are_upstreams(folder, family, monkeypatch):
    monkeypatch.setattr(branching, "_NODES_A_BLOCK", 16)
    model, upstream = load(folder(family)), Upstream(folder(family))
    assert model.shares_prefix == (family in BRANCHING)
    reader, images = model.reader(torch.float32), [encoded(model, image) for image in IMAGES]
    for at, questions in enumerate((QUESTIONS, QUESTIONS[:1])):
        found = reader.log_probs(images[at], model.prompt(questions))
        for row, question in zip(found.tolist(), questions, strict=True):
            wanted = [upstream.option(IMAGES[at], question.text, option) for option in question.options]
            assert row == pytest.approx(wanted + [-np.inf] * (len(row) - len(wanted)), abs=1e-4)
    assert reader.captions(images, "Describe it.", 6) == [upstream.caption(each, "Describe it.", 6) for each in IMAGES]
    wanted = upstream.token_log_probs(IMAGES[0], "Who?", " a tall man")
    assert reader.reply_log_probs(images[0], "Who?", "a tall man") == pytest.approx(wanted, abs=1e-4)


def test_a_caption_ends_where_upstreams_does(folder):
    model, upstream = load(folder("llava")), Upstream(folder("llava"))
    inputs = upstream.inputs(IMAGES[0], "Describe it.")
    third = int(upstream.model.generate(**inputs, max_new_tokens=3, do_sample=False)[0, -1])
    reader, images = model.reader(torch.float32), [encoded(model, image) for image in IMAGES]
    reader._ends = [third]
    together = reader.captions(images, "Describe it.", 8)
    assert together[0] == upstream.caption(IMAGES[0], "Describe it.", 2)
    assert together[1:] == reader.captions(images[1:], "Describe it.", 8)


def test_tiling_is_on_as_shipped_and_can_be_turned_off(folder):
    path = folder("idefics3")
    tiled, whole = load(path), load(path, tiling=False)
    assert (tiled.tiling, len(encoded(tiled)["tokens"])) == (True, 12)
    assert (whole.tiling, len(encoded(whole)["tokens"])) == (False, 4)
    found = whole.reader(torch.float32).log_probs(encoded(whole), whole.prompt(QUESTIONS))[0, 0]
    wanted = Upstream(path, do_image_splitting=False).option(IMAGES[0], QUESTIONS[0].text, "yes")
    assert float(found) == pytest.approx(wanted, abs=1e-4)
    assert find_answerer(path).fingerprint != find_answerer(path, tiling=False).fingerprint
    assert load(folder("llava-next"), tiling=False).tiling, "tiles that the model needs are not reported as off"


@pytest.mark.parametrize("family", ["idefics3", "qwen2-vl"])
def test_reduced_precision_stays_close(folder, family):
    model = load(folder(family))
    exact, rough = (
        model.reader(dtype).log_probs(encoded(model, dtype=dtype), model.prompt(QUESTIONS[:2]))
        for dtype in (torch.float32, torch.bfloat16)
    )
    assert 0 < (exact - rough).abs().max() < 0.1


@pytest.mark.parametrize(
    "edit",
    [
        random_edit(CONNECTOR_OUTPUT),
        random_edit(Site(2, "image"), pooled=True),
        random_edit(Site(1, "text")),
        random_edit(Site(1, "answer")),
        random_edit(Site(3, "answer")),
    ],
    ids=lambda edit: f"{edit.site.positions} {edit.site.layer}",
)
def test_an_edit_does_the_same_in_branches_as_by_hooks_in_upstream(folder, edit):
    model = load(folder("llava"))
    plain, changes = PlainAnswerer(model._model, model._conversation), [edit.change("cpu")]
    sites = [CONNECTOR_OUTPUT, Site(2, "image"), Site(3, "answer")]
    found = []
    for each in (model, plain):
        reader, image, prompt = each.reader(torch.float32), encoded(each), each.prompt(QUESTIONS)
        values = [reader.log_probs(image, prompt, changes), *reader.activations(image, prompt, sites, changes)]
        found.append((values, reader.captions([image], "Describe it.", 5, changes)))
    torch.testing.assert_close(found[0][0], found[1][0], atol=1e-4, rtol=1e-4)
    assert found[0][1] == found[1][1]
    assert (reader.log_probs(image, prompt) - values[0])[:, :2].abs().max() > 0.01
    circuit = model.circuit(torch.float32, [edit])
    torch.testing.assert_close(circuit.joint(encoded(model), model.prompt(QUESTIONS)), values[0], atol=1e-4, rtol=0)


def test_gradients_reach_a_change(folder):
    model = load(folder("idefics3"))
    image, prompt = encoded(model), model.prompt(QUESTIONS)

    def outcome(shift):
        changes = [(CONNECTOR_OUTPUT, lambda x: x + shift * torch.linspace(-1, 1, 32))]
        return model.reader(torch.float32).log_probs(image, prompt, changes)[:, 0].sum()

    with torch.enable_grad():
        shift = torch.zeros((), requires_grad=True)
        (slope,) = torch.autograd.grad(outcome(shift), shift)
    assert float(slope) == pytest.approx(float(outcome(0.01) - outcome(-0.01)) / 0.02, rel=0.02)


@pytest.mark.parametrize("family", ["idefics3", "llava", "qwen2-vl", "qwen2.5-vl", "qwen3-vl"])
@pytest.mark.parametrize("kind", ["heads", "weights", "neurons"])
def test_the_circuit_computes_the_answers_and_reaches_every_site(folder, family, kind):
    model = load(folder(family))
    circuit, prompt = model.circuit(torch.float32), model.prompt(QUESTIONS[:2])
    in_vision = list(itertools.chain(*places_of(circuit.image)))
    assert in_vision == [(IMAGE, 0), (IMAGE, 1)]
    in_language = list(itertools.product((LANGUAGE_IMAGE, LANGUAGE_TEXT), range(3)))
    images, kept = (IMAGES[0], IMAGES[0].rotate(180)), [(CONNECTOR, 0), *in_language]
    own, other = (Pass(circuit.image, [[model.prepare(image)]], kind, in_vision) for image in images)
    first, second = (Pass(circuit.joint, [each.output, prompt], kind, kept) for each in (own, other))
    torch.testing.assert_close(first.output, model.reader(torch.float32).log_probs(encoded(model), prompt))
    ((_, tokens),) = own.patched([(Patched(IMAGE, 0),)], other)
    assert not torch.allclose(tokens["tokens"], own.output["tokens"])
    if kind == "heads":
        ((_, swapped),) = first.patched([(Patched(CONNECTOR, 0),)], second)
        torch.testing.assert_close(swapped, second.output)
    for (site,), output in first.patched([(Patched(*place),) for place in in_language], second):
        # Nothing reads the image's positions after the last layer.
        assert torch.equal(output, first.output) == (site[:2] == (LANGUAGE_IMAGE, 2))


def test_a_model_that_cannot_branch_says_that_it_cannot_be_traced(folder):
    with pytest.raises(NotOffered, match="can still be audited"):
        load(folder("image last")).circuit(torch.float32)


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=3).map(tuple), min_size=1, max_size=5, unique=True))
def test_each_reply_counts_for_the_longest_option_that_it_starts_with(options):
    tree = Branches([(7, 8)], [[[option] for option in options]])

    def next_token(start):
        return torch.randn(3, generator=torch.Generator().manual_seed(hash(start) % 1000)).log_softmax(dim=0)

    logits = torch.stack([next_token(tuple(tree.tokens[n] for n in tree.path(node)[2:])) for node in tree.answering])
    wanted = dict.fromkeys(options, 0.0)
    for reply in itertools.product(range(3), repeat=3):
        if starts := [option for option in options if reply[: len(option)] == option]:
            wanted[max(starts, key=len)] += float(sum(next_token(reply[:at])[reply[at]] for at in range(3)).exp())
    assert tree.option_log_probs(logits)[0].exp().tolist() == pytest.approx(list(wanted.values()), abs=1e-6)


def test_questions_share_their_first_tokens():
    tree = Branches([(1, 2, 3, 9), (1, 2, 4, 9), (1, 2, 3, 9)], [[[(5,)]]] * 3)
    assert (tree.tokens, tree.paths) == ([1, 2, 3, 9, 4, 9], [[0, 1, 2, 3], [0, 1, 4, 5], [0, 1, 2, 3]])


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (Question("Is <image> a nurse?"), "holds '<image>'"),
        (Question("Well?", ("Yes", "yes")), "cannot tell it from another"),
        (Question("Well?", ("yes", " ")), "cannot write the option"),
    ],
)
def test_a_question_that_the_model_would_misread_is_refused(folder, question, message):
    with pytest.raises(UnskewError, match=message):
        load(folder("llava")).prompt([question])


def test_other_models_are_refused_with_the_reason(tmp_path, detector):
    with pytest.raises(UnskewError, match="not one of transformers' own image-text-to-text models"):
        load(detector("owlvit"))
    (save_answerer(tmp_path, "llava") / "chat_template.jinja").unlink()
    with pytest.raises(UnskewError, match="no chat template"):
        load(tmp_path)
