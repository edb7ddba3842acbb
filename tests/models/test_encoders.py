import json
import pickle

import open_clip
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from support import tiny
from support.encoders import CPU, IMAGES, TEXTS, embeddings, open_clips_embeddings, open_clips_own

from unskew import UnskewError
from unskew.engine.embedding import Embedder
from unskew.models import open_clip_family
from unskew.models.clip import Clip
from unskew.models.clip_inputs import Preprocessing, open_clip_tokenizer
from unskew.models.encoders import find_encoder
from unskew.models.tuned import TunedEncoder

DEVICES = [CPU, *[torch.device("cuda")] * torch.cuda.is_available()]


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("kind", tiny.OPEN_CLIP)
@pytest.mark.parametrize("preprocess", [{}, {"resize_mode": "squash", "interpolation": "bilinear", "mean": [0.5] * 3}])
def test_open_clip_models_equal_their_own_forward(tmp_path, kind, preprocess, device):
    folder = tiny.save_open_clip(tmp_path, kind, preprocess=preprocess)
    encoder, expected = find_encoder(folder).load(device), open_clips_embeddings(*open_clips_own(folder))
    assert isinstance(encoder, Clip) == (kind in ("vit", "vit-quick", "vit-long", "resnet"))
    torch.testing.assert_close(embeddings(encoder), expected, atol=2e-5, rtol=0)
    reduced = embeddings(encoder, torch.bfloat16 if device == CPU else torch.float16)
    assert (reduced * expected).sum(dim=1).min() > 0.999


SAVE_TRANSFORMERS = {
    "clip": tiny.save_transformers_clip,
    "clip-relu": lambda folder: tiny.save_transformers_clip(folder, "relu"),
    "siglip": tiny.save_siglip,
}


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("kind", SAVE_TRANSFORMERS)
def test_transformers_models_equal_their_own_forward(tmp_path, kind, device):
    folder = SAVE_TRANSFORMERS[kind](tmp_path)
    model, processor = (
        transformers.AutoModel.from_pretrained(folder),
        transformers.AutoProcessor.from_pretrained(folder),
    )
    inputs = processor(text=TEXTS, images=IMAGES, padding="max_length", max_length=64, return_tensors="pt")
    with torch.no_grad():
        output = model(input_ids=inputs["input_ids"], pixel_values=inputs["pixel_values"])
    for given_as in (folder, (model, processor), model):
        encoder = find_encoder(given_as).load(device)
        expected = torch.cat([output.image_embeds, output.text_embeds])
        torch.testing.assert_close(embeddings(encoder), expected, atol=2e-5, rtol=0)
        assert encoder.logit_scale == pytest.approx(model.logit_scale.exp().item())
        assert isinstance(encoder, TunedEncoder) == (given_as is folder and kind != "clip-relu")
        reduced = embeddings(encoder, torch.bfloat16 if device == CPU else torch.float16)
        assert (reduced * expected).sum(dim=1).min() > 0.999


def test_a_loaded_model_is_used_as_it_is_and_left_alone(model):
    live, preprocess, tokenizer = open_clips_own(model)
    expected = open_clips_embeddings(live, preprocess, tokenizer)
    live.train()
    for given_as in (live, (live, preprocess, tokenizer)):
        torch.testing.assert_close(embeddings(find_encoder(given_as).load(CPU)), expected)
    assert live.training and all(parameter.requires_grad for parameter in live.parameters())


@pytest.mark.parametrize("kind", ["vit-quick", "bidirectional", "siglip", "clip"])
def test_tunable_prompts_are_the_prompts_with_other_opening_words(tmp_path, kind):
    folder = SAVE_TRANSFORMERS[kind](tmp_path) if kind in SAVE_TRANSFORMERS else tiny.save_open_clip(tmp_path, kind)
    encoder, endings = find_encoder(folder).load(CPU), ["cat.", "cat, big.", "dog."]
    first, second = (
        encoder.tunable_prompts(opening, [f"{opening} {ending}" for ending in endings], torch.float32)
        for opening in ("a red", "a big")
    )
    expected = encoder.text_encoder(torch.float32)([f"a big {ending}" for ending in endings])
    torch.testing.assert_close(first.encode(second.initial_context), expected)


@pytest.fixture(scope="module")
def both_tokenizers():
    return open_clip_tokenizer(open_clip_family.package_folder()), open_clip.SimpleTokenizer()


@given(
    st.text(st.characters(exclude_categories=["Cn", "Cs"]), max_size=30)
    | st.text(" aeiost'&;#12.,-é\n", max_size=40)
    | st.just("It's R&amp;B, cafÃ© 2024!")
)
def test_tokens_equal_open_clips(both_tokenizers, text):
    ours, theirs = both_tokenizers
    assert ours([text]) == [theirs.encode(text, add_special_tokens=True)]


@pytest.fixture(scope="module")
def both_text_encoders(model):
    return find_encoder(model).load(CPU).text_encoder(torch.float32), open_clips_own(model)


@given(
    st.lists(st.lists(st.sampled_from(["a", "red", "dog", ","]), max_size=25).map(" ".join), min_size=1, max_size=40)
)
def test_sharing_prefixes_changes_no_embedding(both_text_encoders, texts):
    ours, (model, _, tokenizer) = both_text_encoders
    with torch.no_grad():
        torch.testing.assert_close(ours(texts), model.encode_text(tokenizer(texts), normalize=True), atol=2e-5, rtol=0)


@pytest.mark.parametrize("kind", ["vit", "bidirectional"])
def test_a_long_text_is_refused_not_cut(tmp_path, kind):
    encode = find_encoder(tiny.save_open_clip(tmp_path, kind)).load(CPU).text_encoder(torch.float32)
    with pytest.raises(UnskewError, match="limit of 32 tokens"):
        encode(["short", "word " * 40])


@pytest.fixture
def named_architecture(tmp_path, monkeypatch):
    """open_clip's registry with a tiny `Toy`, whose `openai` weights need QuickGELU as the real ones do."""
    folder = tiny.save_open_clip(tmp_path / "quick", "vit-quick")
    config = json.loads((folder / "open_clip_config.json").read_text())["model_cfg"]
    (package := tmp_path / "package" / "model_configs").mkdir(parents=True)
    (package / "Toy-quickgelu.json").write_text(json.dumps(config))
    (package / "Toy.json").write_text(json.dumps(config | {"quick_gelu": False}))
    vocabulary = "bpe_simple_vocab_16e6.txt.gz"
    (package.parent / vocabulary).symlink_to(open_clip_family.package_folder() / vocabulary)
    monkeypatch.setattr(open_clip_family, "package_folder", lambda: package.parent)
    weights = folder / "open_clip_model.safetensors"
    published = open_clip.get_pretrained_cfg("RN50", "openai") | {"file": str(weights)}
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "Toy", {"openai": published})
    return weights, open_clips_embeddings(*open_clips_own(folder))


def test_openai_weights_get_quick_gelu_by_any_name(named_architecture):
    weights, expected = named_architecture
    for name in ("Toy", "Toy:openai", "Toy/openai", f"Toy-quickgelu:{weights}", weights):
        torch.testing.assert_close(embeddings(find_encoder(name).load(CPU)), expected, atol=2e-5, rtol=0)
    assert not torch.allclose(embeddings(find_encoder(f"Toy-gelu:{weights}").load(CPU)), expected, atol=1e-4)
    with pytest.raises(UnskewError, match="which activation"):
        find_encoder(f"Toy:{weights}")


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_pickle_cannot_run_code(tmp_path):
    (tiny.save_open_clip(tmp_path) / "open_clip_model.safetensors").unlink()
    (tmp_path / "open_clip_pytorch_model.bin").write_bytes(pickle.dumps(Payload(tmp_path / "ran"), protocol=2))
    with pytest.raises(UnskewError, match="could run code"):
        Embedder(find_encoder(tmp_path)).texts(["a"])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("save", [tiny.save_open_clip, tiny.save_transformers_clip, tiny.save_siglip])
@pytest.mark.parametrize("damage", ["absent", "cut short", "a tensor missing"])
def test_damaged_weights_are_never_left_random(tmp_path, save, damage):
    (weights,) = save(tmp_path).glob("*.safetensors")
    if damage == "a tensor missing":
        save_file({name: tensor.clone() for name, tensor in list(load_file(weights).items())[:-1]}, weights)
    elif damage == "cut short":
        weights.write_bytes(weights.read_bytes()[:5000])
    else:
        weights.unlink()
    with pytest.raises(UnskewError):
        Embedder(find_encoder(tmp_path)).texts(["a"])


@pytest.mark.parametrize("size", [(640, 480), (333, 500), (40, 30), (224, 224)])
@pytest.mark.parametrize("config", [{}, {"interpolation": "bilinear", "resize_mode": "squash"}])
def test_the_rough_resize_shows_the_same_crop_within_rounding(size, config):
    preprocessing, image = Preprocessing.from_open_clip(config, 224), tiny.noise_image(0, size)
    apart = (preprocessing.rough_resize(image).int() - preprocessing.resize(image).int()).abs()
    assert apart.shape == (3, 224, 224) and apart.max() <= 2 and apart.float().mean() < 0.05
