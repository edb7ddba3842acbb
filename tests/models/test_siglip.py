"""SigLIP's tuned towers, against transformers, timm and open_clip."""

import json
import subprocess
import sys

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import tiny
from support.encoders import CPU, IMAGES, TEXTS, embeddings, open_clips_embeddings, open_clips_own

from unskew import UnskewError
from unskew.data import load_data
from unskew.engine.embedding import Embedder
from unskew.engine.reading import read_images
from unskew.models import siglip
from unskew.models.circuit import Tap
from unskew.models.encoders import find_encoder
from unskew.models.siglip import Siglip
from unskew.tracing.grad_cam import grad_cams


@pytest.fixture
def folder(tmp_path):
    return tiny.save_siglip(tmp_path / "siglip")


def load(model):
    return find_encoder(model).load(CPU)


def hooked(folder):
    """A model that is already loaded runs through transformers' own forward pass."""
    return load(transformers.AutoModel.from_pretrained(folder))


def change(path, *keys, **settings):
    whole = part = json.loads(path.read_text())
    for key in keys:
        part = part[key]
    part.update(settings)
    path.write_text(json.dumps(whole))


@pytest.mark.parametrize(
    ("settings", "tuned"),
    [
        ({"resample": 2}, True),
        ({"image_mean": [0.2, 0.4, 0.6], "image_std": [0.3, 0.2, 0.1], "do_convert_rgb": None}, True),
        ({"size": {"height": 38, "width": 38}}, True),  # as in SO400M, the last pixels are in no patch
        ({"resample": 0}, False),
        ({"do_normalize": False}, False),
        ({"size": {"height": 40, "width": 40}, "do_center_crop": True, "crop_size": 32}, False),
    ],
)
def test_the_saved_preprocessing_is_followed(folder, settings, tuned):
    change(folder / "processor_config.json", "image_processor", **settings)
    encoder = load(folder)
    assert isinstance(encoder, Siglip) == tuned
    torch.testing.assert_close(embeddings(encoder), embeddings(hooked(folder)), atol=2e-5, rtol=0)


def test_sharded_half_precision_weights_beside_an_older_processor_file(folder):
    model = transformers.AutoModel.from_pretrained(folder).half()
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="20KB")
    images = json.loads((folder / "processor_config.json").read_text())["image_processor"]
    (folder / "processor_config.json").unlink()
    (folder / "preprocessor_config.json").write_text(json.dumps(images))
    encoder = load(folder)
    assert isinstance(encoder, Siglip) and len(list(folder.glob("*.safetensors"))) > 1
    torch.testing.assert_close(embeddings(encoder), embeddings(hooked(folder)), atol=2e-5, rtol=0)


@pytest.mark.parametrize("settings", [{"hidden_act": "relu"}, {"num_hidden_layers": 1}])
def test_what_the_towers_would_get_wrong_is_left_to_transformers(folder, settings):
    change(folder / "config.json", "vision_config", **settings)
    torch.testing.assert_close(embeddings(load(folder)), embeddings(hooked(folder)), atol=2e-5, rtol=0)


def test_a_missing_bias_is_an_error(folder):
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    del weights["vision_model.head.mlp.fc1.bias"]
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(UnskewError, match=r"lack .*fc1\.bias"):
        load(folder)


def test_a_long_text_is_refused_and_a_special_tokens_name_is_plain_text(folder):
    encode = load(folder).text_encoder(torch.float32)
    with pytest.raises(UnskewError, match="limit of 64 tokens"):
        encode(["short", "word " * 40])
    torch.testing.assert_close(encode(["a </s> dog"]), encode(["a s dog"]))


def test_loading_is_quiet_and_imports_no_model_of_transformers(folder):
    script = (
        "import sys, torch; from unskew.models.encoders import find_encoder;"
        "find_encoder(sys.argv[1]).load(torch.device('cpu')).text_encoder(torch.float32)(['a dog']);"
        "print(*{'transformers.modeling_utils', 'torchvision', 'torch._dynamo'} & sys.modules.keys())"
    )
    change(folder / "config.json", "text_config", bos_token_id=49406)  # as the published model has by default
    run = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True, check=True)
    assert (run.stdout.strip(), run.stderr) == ("", "")


@pytest.mark.parametrize("most_kept", [64, 1])
def test_the_gradient_of_tunable_prompts_is_transformers_own(folder, monkeypatch, most_kept):
    monkeypatch.setattr(siglip, "_MOST_PROMPTS_KEPT", most_kept)
    monkeypatch.setitem(siglip._TEXTS_AT_ONCE, "cpu", 2)

    def gradient(encoder):
        prompts = encoder.tunable_prompts("a red", ["a red cat", "a red dog", "a red big fox"], torch.float32)
        context = prompts.initial_context.clone().requires_grad_()
        return torch.autograd.grad(prompts.encode(context).exp().sum(), context)[0]

    torch.testing.assert_close(gradient(load(folder)), gradient(hooked(folder)), atol=1e-4, rtol=1e-3)


class Keep(Tap):
    def __init__(self, kind):
        self.kind, self.kept = kind, None

    def __call__(self, kind, value):
        self.kept = value if kind == self.kind else self.kept
        return value


def sites(chain, inputs, kind):
    state, taps = chain.start(inputs), []
    for stage in chain.stages:
        taps += (own := [Keep(kind) for _ in stage.layers])
        state = stage.run(state, *own)
    return [tap.kept for tap in taps]


@pytest.mark.parametrize("kind", ["heads", "weights", "neurons"])
@torch.no_grad()
def test_the_sites_hold_what_hooks_find_in_transformers(folder, kind):
    def both_towers(encoder):
        pixels = [encoder.prepare(image) for image in IMAGES]
        chains = encoder.image_chain(torch.float32), encoder.text_chain(torch.float32)
        return sites(chains[0], pixels, kind), sites(chains[1], TEXTS, kind)

    (image, text), (their_image, their_text) = both_towers(load(folder)), both_towers(hooked(folder))
    if kind == "neurons":
        their_text[-1] = their_text[-1][:, -1]  # no other token's reach the embedding
    assert len(image) == 3 and image[-1] is not None  # the pool, which hooks do not reach
    torch.testing.assert_close(image[:-1] + text, their_image + their_text, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("vision", "text", "tuned"),
    [
        ({}, {}, True),
        ({"act_layer": "gelu_tanh"}, {"act_kwargs": {"approximate": "tanh"}}, True),
        ({"act_layer": "relu"}, {}, False),
        ({"init_values": 0.5}, {}, False),
        ({}, {"no_causal_mask": False}, False),
    ],
)
def test_open_clips_siglip_equals_its_own_forward(tmp_path, monkeypatch, vision, text, tuned):
    small, create = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 2}, timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **options: create(name, **options | small | vision))
    config = open_clip.get_model_config("ViT-B-16-SigLIP") | {"embed_dim": 16, "quick_gelu": False}
    config["vision_cfg"]["image_size"] = 32
    del config["text_cfg"]["hf_tokenizer_name"]
    config["text_cfg"] |= tiny.TEXT | text
    monkeypatch.setitem(tiny.OPEN_CLIP, "siglip", config)
    folder = tiny.save_open_clip(tmp_path, "siglip", preprocess={"resize_mode": "squash", "mean": [0.5] * 3})
    encoder = load(folder)
    assert isinstance(encoder, Siglip) == tuned
    np.testing.assert_allclose(embeddings(encoder), open_clips_embeddings(*open_clips_own(folder)), atol=5e-6)


def test_grad_cam_equals_a_hook_on_transformers(folder, table):
    images, directions = read_images(load_data(table).images()[:1]), np.float32([[np.eye(32)[0], -np.eye(32)[0]]])
    with Embedder(find_encoder(folder)) as embedder:
        (found,) = grad_cams(embedder, images, directions)
    model, processor = (auto.from_pretrained(folder) for auto in (transformers.AutoModel, transformers.AutoProcessor))
    kept = []
    model.vision_model.post_layernorm.register_forward_pre_hook(lambda _, inputs: kept.extend(inputs))
    output = model.get_image_features(**processor(images=images.refs[0].open(), return_tensors="pt")).pooler_output[0]
    (slopes,) = torch.autograd.grad(output[0] / output.norm(), kept)
    heat = (kept[0][0].detach() @ slopes[0].mean(dim=0)).view(4, 4)
    expected = [each.relu() for each in (heat, -heat)]
    np.testing.assert_allclose(found["maps"], [each / each.max().clamp(1e-30) for each in expected], atol=1e-3)
