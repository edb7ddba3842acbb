"""A fixed OWL detector as an ONNX graph or, where the fix is linear, as new weights for transformers."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from unskew.arrays import Arrays, Floats
from unskew.errors import UnskewError
from unskew.kinds.detect.methods.correction import Correction
from unskew.kinds.detect.methods.erase import Erasure
from unskew.kinds.detect.model import DetectSubject
from unskew.kinds.detect.remedy import Wording
from unskew.options import Format
from unskew.results.card import Exported
from unskew.stats.scores import logit
from unskew.workflow.example import OPEN_IMAGES, example_source, trial_images

# Past this logit, a float32 score has too few digits to give it back.
_SURE = 9
_NEEDS = "transformers torch torchvision pillow"
_SETTINGS = 'settings = json.loads((folder / "settings.json").read_text(encoding="utf-8"))\n'
_RUN_ONNX = """\
session = onnxruntime.InferenceSession(folder / "model.onnx")


def candidates(images):
    return session.run(["boxes", "scores", "labels"], {"pixel_values": pixel_values(images)})
"""
_RUN_TRANSFORMERS = """\
processor = AutoProcessor.from_pretrained(folder)
model = AutoModelForZeroShotObjectDetection.from_pretrained(folder)


@torch.no_grad()
def candidates(images):
    outputs = model(**processor(text=[settings["prompts"]] * len(images), images=images, return_tensors="pt"))
    scores, order = outputs.logits.sigmoid().flatten(1).sort(descending=True)
    centres, sizes = outputs.pred_boxes.take_along_dim(order[..., None] // len(settings["prompts"]), 1).chunk(2, -1)
    boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], -1).clamp(0, 1)
    return boxes.numpy(), scores.numpy(), order.numpy() % len(settings["prompts"])
"""
_MAIN = f"""\
if __name__ == "__main__":
    {OPEN_IMAGES}
    for path, *found in zip(sys.argv[1:], *candidates(images)):
        for box, score, label in zip(*found):
            if score > settings["threshold"]:
                print(path, settings["classes"][label], score, box)
"""
_BOXES = (
    " A box is left, top, right and bottom as shares of the image's size, and a label is a position among the classes "
    "in `settings.json`. Keep the boxes whose score is over the threshold there, since the fix was fitted for it."
)


def to_onnx(subject: DetectSubject, folder: Path) -> Exported:
    from unskew.kinds.detect.export_graph import detections
    from unskew.models.exporting.image_encoders import processor_saver
    from unskew.models.exporting.onnx import save_onnx

    model, processor, wording = _original(subject, folder)
    images = processor.image_processor
    pixels = images(trial_images()[0][0], return_tensors="pt")["pixel_values"][0]
    correction = subject.remedy if isinstance(subject.remedy, Correction) else None
    save_onnx(model, detections(model, processor, wording, correction), pixels, ["boxes", "scores", "labels"], folder)
    about = "`model.onnx` maps `pixel_values` to each image's candidate `boxes`, `scores` and `labels`." + _BOXES
    example = example_source(_SETTINGS + processor_saver(images)(folder), _RUN_ONNX, _MAIN)
    return Exported(about, example, f"onnxruntime {_NEEDS}", _difference(subject, wording), "onnx")


def to_transformers(subject: DetectSubject, folder: Path) -> Exported:
    if isinstance(subject.remedy, Correction):
        raise UnskewError(
            "This fix rescores boxes after the model has run, which transformers' weights cannot hold. Use --to onnx, "
            "or fix the detector with --method erase."
        )
    model, processor, wording = _original(subject, folder)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    about = "The fix is in the weights, so they take any query wherever the base model does." + _BOXES
    example = example_source(_SETTINGS + _RUN_TRANSFORMERS, _MAIN)
    return Exported(about, example, _NEEDS, _difference(subject, wording), "transformers")


def _original(subject: DetectSubject, folder: Path) -> tuple[Any, Any, Wording]:
    """transformers' own model with any erasure folded in, its processor, and the prompts. It writes settings.json."""
    assert subject.fixed is not None
    manifest, source = subject.fixed.manifest, subject.session.source
    if source.original is None or subject.session.family.name != "OWL-ViT":
        raise UnskewError(f"Of the detectors only OWL-ViT can be exported. Run {source.name} with `unskew predict`.")
    if not isinstance(subject.remedy, Correction | Erasure):
        raise UnskewError(
            f"A fix by {manifest.method} cannot be exported. Run it with `unskew predict`, or fix the detector again "
            "with the default method or --method erase."
        )
    (model, processor), wording = source.original(), subject.stored_wording(manifest.classes)
    if isinstance(subject.remedy, Erasure):
        _fold_in(subject.remedy.arrays, model)
    settings = {"classes": manifest.classes, "prompts": wording.phrases, "threshold": manifest.settings["threshold"]}
    (folder / "settings.json").write_text(json.dumps(settings, indent=1, ensure_ascii=False), encoding="utf-8")
    return model, processor, wording


def _fold_in(erasure: Arrays, model: Any) -> None:
    """An erasure is an affine map of the features, so it joins each linear layer that reads them."""
    import torch

    centre, readers, directions = (torch.tensor(erasure[f"{name}0"]) for name in ("centre", "readers", "directions"))
    classes = model.class_head
    for layer in (classes.dense0, classes.logit_shift, classes.logit_scale, model.box_head.dense0):
        removed = layer.weight @ directions.T @ readers.T
        layer.bias += removed @ centre
        layer.weight -= removed


def _difference(subject: DetectSubject, wording: Wording) -> Callable[[dict[str, Any]], float]:
    """Compares each class's best score, which is what an audit counts."""

    def difference(example: dict[str, Any]) -> float:
        assert subject.fixed is not None
        images, read_images = trial_images()
        found = subject.detect_worded(
            read_images, wording, subject.remedy, subject.fixed.manifest.settings["threshold"]
        )
        _, scores, labels = example["candidates"](images)
        peaks: Floats = np.zeros((len(images), len(wording.phrases)))
        np.maximum.at(peaks, (np.arange(len(images))[:, None], labels), scores)
        ours = np.array([each["peak_logits"] for each in found]).clip(-_SURE, _SURE)
        return float(np.abs(logit(peaks).clip(-_SURE, _SURE) - ours).max())

    return difference


EXPORTS: dict[Format, Callable[[Any, Path], Exported]] = {"onnx": to_onnx, "transformers": to_transformers}
