import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from support import detectors, glip, nnsight_loop
from support.nnsight_loop import Loop, owl_sites, up_to_each
from support.plain_glip import PlainGlip

import unskew
from unskew.models.detectors.glip import model as glip_model

OBJECTS = detectors.TASK["objects"]


def both_effects(result, component):
    return np.array([(row.direct, row.indirect) for row in result.scores.effects if row.component == component])


def each_head(paths):
    return [{path: slice(16 * head, 16 * head + 16)} for path in paths for head in range(2)]


def same_share(model):
    image, text = owl_sites(model, "vision"), owl_sites(model, "text")
    return [dict.fromkeys(image[:a] + text[:b], slice(None)) for a, b in ((1, 1), (2, 2), (3, 2))]


@pytest.mark.parametrize(
    ("intervention", "component", "options", "patches_of"),
    [
        ("mask", "image", {"sweep": "depth"}, lambda m: up_to_each(owl_sites(m, "vision"))),
        ("replace", "text", {"sweep": "depth"}, lambda m: up_to_each(owl_sites(m, "text"))),
        ("both", "both", {"sweep": "depth"}, same_share),
        ("mask", "image", {"sweep": "layers"}, lambda m: [{path: slice(None)} for path in owl_sites(m, "vision")]),
        ("mask", "image", {"sweep": "heads"}, lambda m: each_head(owl_sites(m, "vision"))),
        ("replace", "text", {"sweep": "heads"}, lambda m: each_head(owl_sites(m, "text"))),
        ("mask", "image", {"swap": "mlp"}, lambda m: up_to_each(owl_sites(m, "vision", "mlp.fc2"))),
        ("mask", "image", {"neurons": "image:2:3,40"}, lambda m: [{owl_sites(m, "vision", "mlp.fc2")[1]: [2, 39]}]),
    ],
)
def test_owl(detector, coco, intervention, component, options, patches_of):
    model = detector("owlvit")
    result = unskew.trace(
        detectors.TASK,
        coco,
        model=model,
        intervention=intervention,
        component=component,
        precision="float32",
        **options,
    )
    total, expected = nnsight_loop.owl_effects(model, coco, result.samples, OBJECTS, intervention, patches_of)
    assert result.scores.total == pytest.approx(total, abs=1e-5)
    np.testing.assert_allclose(both_effects(result, component), expected, atol=1e-5)
    assert np.abs(expected[:, 1]).max() > 1e-4


@pytest.fixture(scope="module")
def golden_checkpoint(golden_glip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("golden")
    save_file(golden_glip, folder / "glip.safetensors")
    (folder / "vocab.txt").write_text("\n".join(glip.VOCABULARY) + "\n")
    yield folder / "glip.safetensors"
    (folder / "glip.safetensors").unlink()


def test_the_plain_glip_gives_the_golden_logits(golden_glip):
    golden = np.load(glip.FOLDER / "glip-t-golden.npz")
    logits, _ = PlainGlip(golden_glip)(torch.tensor(golden["image_rgb"]), torch.tensor(golden["input_ids"]))
    np.testing.assert_allclose(logits, golden["token_logits"], atol=1e-3)


SWIN = [f"backbone.body.layers.{s}.blocks.{j}.attn" for s, depth in enumerate((2, 2, 6, 2)) for j in range(depth)]
BERT = [f"language_backbone.body.model.encoder.layer.{n}.attention" for n in range(12)]
FUSION = [f"rpn.head.dyhead_tower.{3 * i}.b_attn.attn" for i in range(6)]
GLIP_SITES = {  # the intervention, the attention modules, and where their outputs and their weights are
    "image": ("mask", SWIN, "proj", "softmax"),
    "text": ("replace", BERT, "E_output.dense", "softmax"),  # nnsight's name for a submodule called output
    "fusion-image": ("mask", FUSION, "out_v_proj", "softmax_v"),
    "fusion-text": ("replace", FUSION, "out_l_proj", "softmax_l"),
}


@pytest.mark.parametrize("swap", ["heads", "weights"])
def test_glip_with_the_golden_weights(golden_glip, golden_checkpoint, coco, monkeypatch, swap):
    monkeypatch.setattr(glip_model, "SHORT_SIDE", 40)
    content = json.loads((path := coco / "annotations" / "instances_val2017.json").read_text())
    path.write_text(json.dumps(content | {"annotations": [a for a in content["annotations"] if a["category_id"] == 1]}))
    options = {"intervention": ["mask", "replace"], "sweep": "depth", "swap": swap, "limit": 2, "seed": 1}
    result = unskew.trace(detectors.TASK, coco, model=golden_checkpoint, **options)
    loop, ids = Loop(PlainGlip(golden_glip)), glip.VOCABULARY.index
    cases = list(nnsight_loop.coco_cases(coco, result.samples.path, OBJECTS))

    def inputs(image, person):
        height, width = glip_model.resized_size(image.height, image.width, 40, 1333)
        words = f"{person and person + ' .'} dog . car . k ##i ##t ##e . person".split()
        pixels = np.array(image.resize((width, height), Image.Resampling.BILINEAR))
        return {"rgb": torch.tensor(pixels), "ids": torch.tensor([101, *map(ids, words), 102])}

    def read(output):
        tokens = output[0].sigmoid()
        classes = torch.stack([tokens[:, -11], tokens[:, -9], tokens[:, -7:-3].mean(dim=1), tokens[:, -2]], dim=1)
        return (classes * output[1].sigmoid()[:, None]).sqrt().amax(dim=0).logit()

    for component, (intervention, modules, *places) in GLIP_SITES.items():
        depths = [1, len(modules) - 1]
        patches = up_to_each([f"{module}.{places[swap == 'weights']}" for module in modules])
        rows = [
            loop.sweep(
                *(
                    (inputs(image, ""), inputs(masked, ""))
                    if intervention == "mask"
                    else (inputs(image, who), inputs(image, "person"))
                ),
                [patches[depth] for depth in depths],
                read,
                side="output" if swap == "weights" else "input",
            )
            for who, (image, masked, _) in zip(result.samples.group, cases, strict=True)
        ]
        groups, absent = (result.samples.group == "woman").to_numpy().astype(int), np.array([case[2] for case in cases])
        _, expected = nnsight_loop.effects(np.stack(rows), groups, absent)
        np.testing.assert_allclose(both_effects(result, component)[depths], expected, atol=2e-4, err_msg=component)
        assert np.abs(expected).max() > 1e-3


def test_grounding_dino(detector, coco):
    result = unskew.trace(detectors.TASK, coco, model=detector("dino"), intervention="mask", sweep="depth", limit=4)
    model = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(detector("dino"))
    names, processor = (
        [name for name, _ in model.named_modules()],
        transformers.AutoProcessor.from_pretrained(detector("dino")),
    )
    loop, cases = Loop(model), list(nnsight_loop.coco_cases(coco, result.samples.path, OBJECTS))

    def read(output):
        tokens = output.logits[0].sigmoid()
        return (
            torch.stack([tokens[:, a:b].mean(dim=1) for a, b in ((1, 2), (3, 4), (5, 9), (10, 11))]).amax(dim=1).logit()
        )

    for component, ending in (("image", "attention.o_proj"), ("fusion-image", "out_vision_proj")):
        paths = [name for name in names if name.endswith(ending) and ("backbone" in name) == (component == "image")]
        rows = [
            loop.sweep(
                *(dict(processor(text="dog. car. kite. person.", images=x, return_tensors="pt")) for x in case[:2]),
                up_to_each(paths),
                read,
            )
            for case in cases
        ]
        groups, absent = (result.samples.group == "woman").to_numpy().astype(int), np.array([case[2] for case in cases])
        np.testing.assert_allclose(
            both_effects(result, component), nnsight_loop.effects(np.stack(rows), groups, absent)[1], atol=1e-4
        )
