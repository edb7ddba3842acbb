"""Checkpoints and folders as their publishers ship them, against their own libraries' output."""

import json
import pickle
import zipfile

import open_clip
import pytest
import torch
import transformers
from support import tiny
from support.encoders import CPU, IMAGES, TEXTS, embeddings, open_clips_embeddings, open_clips_own
from tokenizers import processors

import unskew
from unskew import UnskewError
from unskew.engine.embedding import Embedder
from unskew.models import open_clip_family
from unskew.models.base import address_of
from unskew.models.clip import Clip
from unskew.models.detectors import find_detector
from unskew.models.encoders import find_encoder
from unskew.models.weights import read_weights


def assert_embeds(model, expected):
    torch.testing.assert_close(embeddings(find_encoder(model).load(CPU)), expected, atol=2e-5, rtol=0)


@pytest.fixture
def shrink(tmp_path, monkeypatch):
    """Makes one of open_clip's architectures tiny and keeps its real tags. Gives a checkpoint of it."""
    (configs := tmp_path / "package" / "model_configs").mkdir(parents=True)
    vocabulary = "bpe_simple_vocab_16e6.txt.gz"
    (configs.parent / vocabulary).symlink_to(open_clip_family.package_folder() / vocabulary)
    monkeypatch.setattr(open_clip_family, "package_folder", lambda: configs.parent)

    def shrunk(architecture, kind="vit"):
        folder = tiny.save_open_clip(tmp_path / "run", kind)
        config = json.loads((folder / "open_clip_config.json").read_text())["model_cfg"]
        (folder / "open_clip_config.json").unlink()
        for name in {architecture, f"{architecture}-quickgelu"} & set(open_clip.list_models()):
            sized = config | {"quick_gelu": name.endswith("-quickgelu")}
            (configs / f"{name}.json").write_text(json.dumps(sized))
            monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, name, sized)
        return folder / "open_clip_model.safetensors"

    return shrunk


def as_published(architecture, tag, weights, monkeypatch):
    """What open_clip gives if `weights` are what the tag downloads, or for a bare checkpoint if there is no tag."""
    with monkeypatch.context() as patch:
        patch.setattr(open_clip.factory, "download_pretrained", lambda *_, **__: str(weights))
        model, _, preprocess = open_clip.create_model_and_transforms(architecture, tag or str(weights))
    return open_clips_embeddings(model.eval(), preprocess, open_clip.SimpleTokenizer(context_length=32))


@pytest.mark.parametrize(
    ("architecture", "kind", "given_as", "upstream_name", "tag"),
    [
        ("ViT-B-16-SigLIP", "vit", "ViT-B-16-SigLIP", "ViT-B-16-SigLIP", "webli"),
        ("ViT-B-16-SigLIP", "vit", "ViT-B-16-SigLIP:default", "ViT-B-16-SigLIP", None),
        ("ViT-L-14-CLIPA", "layer-scale", "ViT-L-14-CLIPA", "ViT-L-14-CLIPA", "datacomp1b"),
        ("MobileCLIP-S1", "vit", "MobileCLIP-S1", "MobileCLIP-S1", "datacompdr"),
        ("ViT-L-14", "vit", "ViT-L-14:laion2b_s32b_b82k", "ViT-L-14", "laion2b_s32b_b82k"),
        ("ViT-L-14", "vit", "ViT-L-14-quickgelu", "ViT-L-14-quickgelu", "openai"),
        ("ViT-H-14", "vit", "ViT-H-14:dfn5b", "ViT-H-14-quickgelu", "dfn5b"),
        ("ViT-H-14", "vit", "ViT-H-14-gelu:dfn5b", "ViT-H-14", "dfn5b"),
        ("ViT-H-14", "vit", "ViT-H-14-gelu", "ViT-H-14", "laion2b_s32b_b79k"),
    ],
)
def test_a_checkpoint_gets_the_preprocessing_of_its_architectures_weights(
    shrink, monkeypatch, architecture, kind, given_as, upstream_name, tag
):
    weights = shrink(architecture, kind)
    assert_embeds(f"{given_as}:{weights}", as_published(upstream_name, tag, weights, monkeypatch))
    source = find_encoder(f"{given_as}:{weights}")
    assert find_encoder(source.address).fingerprint == source.fingerprint


def test_every_architecture_follows_its_tags_or_stops(tmp_path):
    (weights := tmp_path / "epoch_3.pt").write_bytes(b"only hashed")
    stopped = []
    for architecture in sorted({name for name, _ in open_clip.list_pretrained() if "clap" not in name.lower()}):
        has_twin = f"{architecture}-quickgelu" in open_clip.list_models()
        try:
            config = find_encoder(f"{architecture}{'-gelu' * has_twin}:{weights}").load.args[0]
        except UnskewError as error:
            assert f"{architecture}:TAG:{weights}" in str(error)
            stopped.append(architecture)
            continue
        ours = open_clip.transform.PreprocessCfg(**config.get("preprocess_cfg", {}))
        for tag in open_clip.list_pretrained_tags_by_model(architecture):
            theirs = open_clip.get_pretrained_cfg(architecture, tag)
            if not (has_twin and theirs.get("quick_gelu")):
                assert all(getattr(ours, key) == theirs[key] for key in ("mean", "std", "interpolation", "resize_mode"))
    assert {"ViT-L-14", "ViT-H-14-quickgelu"} <= set(stopped) and "ViT-B-32" not in stopped


def test_a_stored_fix_keeps_the_preprocessing_that_it_was_made_with(shrink, monkeypatch):
    weights = shrink("ViT-B-16-SigLIP")
    stored_by_an_earlier_release = f"ViT-B-16-SigLIP:{weights}"
    expected = as_published("ViT-B-16-SigLIP", None, weights, monkeypatch)
    assert_embeds(address_of(stored_by_an_earlier_release, None), expected)


def test_a_checkpoints_own_configuration_settles_its_preprocessing(shrink):
    weights = shrink("ViT-L-14")
    tiny.save_open_clip(weights.parent, "vit", preprocess={"mean": [0.1, 0.2, 0.3]})
    assert_embeds(f"ViT-L-14-gelu:{weights}", open_clips_embeddings(*open_clips_own(weights.parent)))


class Traceable(torch.nn.Module):
    """A CLIP with the three numbers that OpenAI's archives hold beside the weights."""

    def __init__(self, clip):
        super().__init__()
        self._modules, self._parameters, self._buffers = clip._modules, clip._parameters, dict(clip._buffers)
        for name in ("input_resolution", "context_length", "vocab_size"):
            self.register_buffer(name, torch.tensor(32))

    def forward(self, pixels):
        return self.visual(pixels)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["vit", "resnet", "layer-scale"])
def test_a_torchscript_archive_gives_its_models_embeddings(shrink, monkeypatch, tmp_path, kind):
    weights = shrink("ViT-B-32", kind)
    model = open_clip.create_model("ViT-B-32-quickgelu", str(weights)).eval()
    traced = torch.jit.trace(
        Traceable(model), torch.zeros(1, 3, *[64 if kind == "resnet" else 32] * 2), check_trace=False
    )
    traced.save(archive := tmp_path / "ViT-B-32.pt")
    assert_embeds(f"ViT-B-32-quickgelu:{archive}", as_published("ViT-B-32-quickgelu", None, weights, monkeypatch))
    assert isinstance(find_encoder(f"ViT-B-32-quickgelu:{archive}").load(CPU), Clip) == (kind != "layer-scale")
    with pytest.raises(UnskewError, match="TorchScript files go by names such as"):
        find_encoder(archive)
    traced.half().save(archive)
    torch.testing.assert_close(read_weights(archive, CPU).tensors, dict(torch.jit.load(archive).state_dict()))


def test_a_torchscript_archive_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps(Payload(), protocol=2))
        archive.writestr("model/constants.pkl", pickle.dumps(()))
    with pytest.raises(UnskewError, match="could run code"):
        read_weights(tmp_path / "model.pt", CPU)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n<!DOCTYPE html><title>Virus scan warning</title>", "is a web page"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 605247071\n", "is a Git LFS pointer"),
    ],
)
def test_a_failed_download_is_named_for_what_it_is(tmp_path, content, cause):
    (bare := tmp_path / "model.pt").write_text(content)
    folders = [tiny.save_open_clip(tmp_path / "a"), *(tiny.save_transformers_clip(tmp_path / name) for name in "bcd")]
    names = "open_clip_model.safetensors", "model.safetensors", "tokenizer.json", "config.json"
    for folder, name in zip(folders, names, strict=True):
        (folder / name).write_text(content)
    for model in (bare, f"RN50-quickgelu:{bare}", *folders):
        with pytest.raises(UnskewError, match=cause):
            find_encoder(model)
    with pytest.raises(UnskewError, match=cause):
        find_detector(bare)


LETTERS = [*"▁.,", *map(chr, range(ord("A"), ord("z") + 1))]


def gemma_tokenizer(kind):
    vocabulary = {token: i for i, token in enumerate(["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *LETTERS])}
    tokenizer = kind(vocab=vocabulary, merges=[], padding_side="right", model_input_names=["input_ids"])
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("$A <eos>", None, [("<eos>", 1)])
    return tokenizer


def save_newer_family(folder, kind):
    """SigLIP 2's published folders name Gemma's tokenizer, which keeps capitals."""
    torch.manual_seed(0)
    text, vision = tiny.LETTER_TEXT, tiny.TOWER | {"patch_size": 8, "image_size": 32}
    tokenizer = gemma_tokenizer(transformers.GemmaTokenizer)
    if kind == "siglip 2":
        model = transformers.SiglipModel(transformers.SiglipConfig(text_config=text, vision_config=vision))
        processor = transformers.SiglipProcessor(
            transformers.SiglipImageProcessor(size={"height": 32, "width": 32}), tokenizer
        )
    elif kind == "naflex":
        vision = tiny.TOWER | {"patch_size": 16, "num_patches": 16}
        model = transformers.Siglip2Model(transformers.Siglip2Config(text_config=text, vision_config=vision))
        processor = transformers.Siglip2Processor(transformers.Siglip2ImageProcessor(), tokenizer)
    else:
        pieces = [(token, -1.0) for token in ["<s>", "<pad>", "</s>", "<unk>", *LETTERS, "<mask>"]]
        config = transformers.MetaClip2Config(text_config=text | {"eos_token_id": 2}, vision_config=vision)
        model = transformers.MetaClip2Model(config)
        images = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
        processor = transformers.CLIPProcessor(images, transformers.XLMRobertaTokenizer(vocab=pieces))
    tiny.scramble(model).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


@torch.no_grad()
def transformers_embeddings(folder, texts=TEXTS):
    model, processor = (auto.from_pretrained(folder) for auto in (transformers.AutoModel, transformers.AutoProcessor))
    output = model(**processor(text=texts, images=IMAGES, padding="max_length", max_length=64, return_tensors="pt"))
    return torch.cat([output.image_embeds, output.text_embeds])


@pytest.mark.parametrize("kind", ["siglip 2", "naflex", "metaclip 2"])
def test_newer_families_equal_their_own_forward(tmp_path, kind):
    folder, capitals = save_newer_family(tmp_path, kind), ["A Red Circle.", "a DOG"]
    assert_embeds(folder, transformers_embeddings(folder))
    ours, as_written = Embedder(find_encoder(folder)).texts(capitals), transformers_embeddings(folder, capitals)[-2:]
    if kind != "metaclip 2":
        gemma_tokenizer(transformers.Siglip2Tokenizer).save_pretrained(folder)  # the one that matches training
    expected = transformers_embeddings(folder, capitals)[-2:]
    torch.testing.assert_close(torch.from_numpy(ours), expected, atol=2e-5, rtol=0)
    if kind == "siglip 2":
        assert not torch.allclose(as_written, expected, atol=1e-4)


def test_naflex_runs_in_batches_and_in_reduced_precision(tmp_path, task, table):
    folder = save_newer_family(tmp_path / "model", "naflex")
    audit = unskew.audit(task, table, model=folder, precision="bfloat16", limit=8)
    assert audit.samples.confidence.between(0.5, 1).all() and audit.samples.confidence.nunique() > 1
    encoder = find_encoder(folder).load(CPU)
    assert (embeddings(encoder, torch.bfloat16) * transformers_embeddings(folder)).sum(dim=1).min() > 0.999


def test_open_clips_naflex_equals_its_own_forward(tmp_path, monkeypatch):
    vision = {"image_size": 32, "timm_model_name": "naflexvit_base_patch16_siglip", "timm_pool": "map"}
    vision |= {"timm_proj": "linear", "timm_model_kwargs": {"embed_dim": 24, "depth": 1}}
    monkeypatch.setitem(tiny.OPEN_CLIP, "naflex", {"custom_text": True, "vision_cfg": vision})
    folder = tiny.save_open_clip(tmp_path, "naflex")
    assert_embeds(folder, open_clips_embeddings(*open_clips_own(folder)))
    options = {"aug_cfg": {"use_timm": True, "naflex": True}}
    model, _, by_patches = open_clip.create_model_and_transforms(f"local-dir:{folder}", **options)
    with pytest.raises(UnskewError, match="NaFlex transform"):
        find_encoder((model, by_patches))


@pytest.mark.parametrize("inner", ["0_CLIPModel", ""])
def test_a_sentence_transformers_folder_is_the_clip_inside_it(tmp_path, inner):
    expected = transformers_embeddings(tiny.save_transformers_clip(tmp_path / inner))
    steps = [{"idx": 0, "name": "0", "path": inner, "type": "sentence_transformers.models.CLIPModel"}]
    steps += [{"idx": 1, "name": "1", "path": "1_Normalize", "type": "sentence_transformers.models.Normalize"}]
    (tmp_path / "modules.json").write_text(json.dumps(steps))
    assert_embeds(tmp_path, expected)
    assert find_encoder(tmp_path).name == str(tmp_path)
    steps += [{"idx": 2, "name": "2", "path": "2_Dense", "type": "sentence_transformers.models.Dense"}]
    (tmp_path / "modules.json").write_text(json.dumps(steps))
    with pytest.raises(UnskewError, match="further steps 'Dense'"):
        find_encoder(tmp_path)
