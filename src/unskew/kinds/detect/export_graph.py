"""OWL-ViT's detections and their `Correction` in torch's operations alone, so that ONNX can hold them.

Every export checks this against the NumPy that `predict` runs.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from unskew.kinds.detect.finder import most_detections
from unskew.kinds.detect.methods.correction import Correction
from unskew.kinds.detect.remedy import Wording
from unskew.kinds.detect.rivals import SAME_BOX
from unskew.models.detectors.base import corners
from unskew.stats.scores import logit


def detections(
    model: Any, processor: Any, wording: Wording, correction: Correction | None
) -> Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]:
    """From pixels to each image's best detections, and then each class's best box, as in `Candidates`."""
    classes, most = len(wording.phrases), most_detections(len(wording.phrases))
    tokens = processor.tokenizer(list(wording.phrases), padding=True, split_special_tokens=True, return_tensors="pt")
    queries = model.owlvit.get_text_features(**tokens).pooler_output[None]
    arrays = {name: torch.tensor(x).float() for name, x in correction.arrays.items()} if correction else {}
    edge = float(logit(correction.settings["threshold"])) if correction else 0.0

    def run(pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        grid = model.image_embedder(pixel_values=pixels)[0]
        features = grid.flatten(1, 2)
        dense = model.class_predictor(features, queries.expand(features.shape[0], -1, -1))[0]
        best, peaks = dense.flatten(1).topk(count := min(most, dense.shape[1] * classes)), dense.max(dim=1)
        logits = torch.cat([best.values, peaks.values], dim=1)
        labels = torch.cat([best.indices % classes, torch.arange(classes).expand_as(peaks.indices)], dim=1)
        places = torch.cat([best.indices // classes, peaks.indices], dim=1)
        boxes = corners(model.box_predictor(features, grid)).clamp(0, 1).gather(1, places[..., None].expand(-1, -1, 4))
        if arrays:
            subject = dense.amax(dim=2) if wording.subject is None else dense[..., wording.subject]
            reading = (subject.softmax(dim=1)[:, None] @ features)[:, 0] @ arrays["reader_weight"].T
            shares = (reading + arrays["reader_bias"]).softmax(dim=1) - arrays["centre"]
            shifts = (shares @ arrays["slopes"].T + arrays["offsets"]).gather(1, labels)
            logits = logits - arrays["rivalry"][labels] * _leads(logits, labels, boxes, count)
            logits = edge + _fading(logits - edge, shifts)
        # A class's best box is among the detections already, unless others crowded it out.
        repeated = (labels[:, :count, None] == labels[:, None]).any(dim=1) & (torch.arange(count + classes) >= count)
        return boxes, logits.sigmoid().masked_fill(repeated, 0), labels

    return run


def _leads(logits: Tensor, labels: Tensor, boxes: Tensor, count: int) -> Tensor:
    """`rival_leads`, where the first `count` boxes are the detections."""
    some, each = boxes[:, :count, None], boxes[:, None]
    sides = (some[..., 2:].minimum(each[..., 2:]) - some[..., :2].maximum(each[..., :2])).clamp(min=0)
    areas = (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
    same = sides[..., 0] * sides[..., 1] * (1 + 1 / SAME_BOX) > areas[:, :count, None] + areas[:, None]
    ahead = (logits[:, :count, None] - logits[:, None]) * (same & (labels[:, :count, None] != labels[:, None]))
    return ahead.amax(dim=1).clamp(min=0)


def _fading(margins: Tensor, shifts: Tensor) -> Tensor:
    moved = margins + shifts
    return torch.where(moved > 0, torch.log1p((margins.exp() - (-shifts).exp()).clamp(min=0)), moved)
