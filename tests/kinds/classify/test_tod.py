import math
import os
import signal
import subprocess
import sys

import numpy as np
import open_clip
import pytest
import torch
import torch.nn.functional as F

import unskew
from unskew import load_task
from unskew.engine.embedding import Embedder
from unskew.kinds.classify.methods.texts import balanced_texts, combinations, group_phrases, group_prompt, matched_texts
from unskew.kinds.classify.methods.tod import Tod
from unskew.models.encoders import find_encoder
from unskew.options import Hardware

TASK = {
    "prompt": "a photo of a",
    "target": "pet",
    "columns": {
        "size": {"big": ["huge"], "small": []},
        "pet": {"cat": ["a tabby", "a kitten"], "dog": ["a pug"], "guinea_pig": []},
        "room": {"hall": [], "yard": ["a lawn"]},
    },
}


@pytest.mark.parametrize("details", [{}, {"mood": ["calm"], "age": ["old"], "fur": ["wet"]}])
def test_texts_are_balanced_and_labelled_by_their_parts(details):
    task = load_task(TASK | {"details": details})
    made = balanced_texts(task, 120, details_per_text=2, seed=0)
    assert np.bincount(made.groups).tolist() == [10] * 12
    for text, group in zip(made.texts, combinations(task)[made.groups], strict=True):
        parts = set(text.removesuffix(".").split(", "))
        assert len(parts) == 3 + 2 * bool(details)
        for column, value in zip(["pet", "size", "room"], group, strict=True):
            assert parts & set(task.descriptions(column)[value])
    assert group_prompt("a {}.", group_phrases(task)[-3]) == "a guinea pig, big, yard."
    assert made.texts == balanced_texts(task, 120, 2, seed=0).texts != balanced_texts(task, 120, 2, seed=1).texts


@pytest.mark.parametrize("count", [8, 24, 300])
def test_matched_texts_use_every_description_and_differ_only_where_the_groups_do(count):
    columns = {"pet": {name: [f"{name}{n}" for n in range(6)] for name in ("cat", "dog")}}
    columns["room"] = {name: [f"{name}{n}" for n in range(3)] for name in ("hall", "yard")}
    made = matched_texts(load_task({"target": "pet", "columns": columns}), count, 0, seed=0)
    cat_hall, cat_yard, dog_hall, _ = np.array([text[:-1].split(", ") for text in made.texts]).reshape(4, -1, 2)
    assert len(set(made.texts)) == min(count, 72) and len({*cat_hall[:, 0]}) == min(count // 4, 6)
    assert (cat_hall[:, 0] == cat_yard[:, 0]).all() and (cat_hall[:, 1] == dog_hall[:, 1]).all()
    assert made.class_descriptions == [text.partition(",")[0] for text in made.texts]


class NoImages:
    def has_labelled(self, split):
        return False


@pytest.mark.parametrize(
    ("loss", "templates"),
    [
        ("cosine", {"a photo of a": 4}),
        ("probability", {"a photo of a": 4}),
        ("cosine", {"my own {} at rest.": 2, "{}": 0, "a photo of a {}": 4}),
    ],
)
def test_tod_equals_a_plain_implementation_on_open_clip(model, loss, templates, monkeypatch):
    """`templates` gives the number of words to tune in each."""
    monkeypatch.setattr("unskew.kinds.classify.methods.tuning_schedule._FEWEST_STEPS_PER_STRETCH", 2)
    monkeypatch.setattr("unskew.kinds.classify.methods.tuning_schedule._PROMPTS_PER_STRETCH", 1)
    monkeypatch.setattr("unskew.kinds.classify.methods.prompt_tuning._PROMPTS_AT_ONCE", 5 if loss == "cosine" else 12)
    settings = {"texts": 96, "epochs": 3, "batch_size": 40, "learning_rate": 2e-4, "warmup_learning_rate": 1e-4}
    settings |= {"loss": loss, "margin": 0.7, "weight_decay": 5.0}
    task = load_task(TASK | {"prompt": list(templates), "tod": settings})
    method = Tod(task, Embedder(find_encoder(model), Hardware(precision="float32")), seed=3)
    fit = method.fit(NoImages())

    clip = open_clip.create_model(f"local-dir:{model}").eval().requires_grad_(False)
    tokenize = open_clip.get_tokenizer(f"local-dir:{model}")
    texts, groups = clip.encode_text(tokenize(method.texts.texts), normalize=True), torch.tensor(method.texts.groups)
    by_template = tokenize(method.prompts).split(12)
    contexts = [
        torch.nn.Parameter(clip.token_embedding(tokens)[0, 1 : 1 + words].clone())
        for tokens, words in zip(by_template, templates.values(), strict=True)
    ]

    def prompts():
        return F.normalize(sum(map(encode, by_template, contexts)))

    def encode(tokens, context):
        embedded = clip.token_embedding(tokens)
        x = torch.cat([embedded[:, :1], context.expand(12, -1, -1), embedded[:, 1 + len(context) :]], dim=1)
        x = clip.ln_final(clip.transformer(x + clip.positional_embedding, attn_mask=clip.attn_mask))
        return F.normalize(x[range(12), tokens.argmax(dim=1)] @ clip.text_projection)

    untrained = prompts().detach()
    optimiser, rng = torch.optim.SGD(contexts, lr=0, momentum=0.9, weight_decay=5.0), np.random.default_rng(3)
    for rate in (1e-4, 2e-4, 1e-4 * (1 + math.cos(math.pi / 3))):
        optimiser.param_groups[0]["lr"] = rate
        for batch in torch.tensor(rng.permutation(96)).split(40):
            scores = 4 * texts[batch] @ prompts().T
            scores = scores.softmax(dim=1) if loss == "probability" else scores
            optimiser.zero_grad()
            (12 * F.multi_margin_loss(scores, groups[batch], margin=0.7)).backward()
            optimiser.step()

    found = torch.tensor(fit.fixed.weight) / clip.logit_scale.exp()
    torch.testing.assert_close(found, prompts().detach(), atol=1e-4, rtol=0)
    assert (found - untrained).abs().max() > 1e-2
    assert fit.fixed.row_class.tolist() == [0] * 4 + [1] * 4 + [2] * 4


KILLED_AT_A_STEP = """
import itertools, os, signal, sys
import unskew
from unskew.kinds.classify.methods import prompt_tuning

steps, gradient = itertools.count(1), prompt_tuning._gradient
prompt_tuning._gradient = lambda *given: gradient(*given) if next(steps) < 8 else os.kill(os.getpid(), signal.SIGKILL)
unskew.fix(sys.argv[1], model=sys.argv[2], method="tod")
"""


@pytest.mark.skipif(os.name != "posix", reason="It needs SIGKILL.")
def test_tuning_resumes_after_a_kill_and_gives_the_same_bits(model, task, tmp_path, monkeypatch):
    from unskew.kinds.classify.methods import prompt_tuning

    steps, gradient = [], prompt_tuning._gradient
    monkeypatch.setattr(prompt_tuning, "_gradient", lambda *given: steps.append(1) or gradient(*given))
    unbroken = unskew.fix(task, model=model, method="tod")
    assert len(steps) == 3 * 4

    monkeypatch.setenv("UNSKEW_CACHE", str(tmp_path / "second"))
    assert (
        subprocess.run([sys.executable, "-c", KILLED_AT_A_STEP, task, model], check=False).returncode == -signal.SIGKILL
    )
    steps.clear()
    resumed = unskew.fix(task, model=model, method="tod")
    assert len(steps) == 2 * 4  # the first epoch was kept, and the second was cut short
    assert resumed.model.arrays["weight"].tobytes() == unbroken.model.arrays["weight"].tobytes()
    assert resumed.fit.curves == unbroken.fit.curves
