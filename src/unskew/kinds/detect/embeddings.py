"""The detector's own embeddings of the objects' names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from unskew.arrays import Arrays, Floats
from unskew.engine.runtime import inference
from unskew.kinds.detect.finder import Finder
from unskew.models.detectors.base import Detector

if TYPE_CHECKING:
    import torch


def text_embeddings(finder: Finder, phrases: Sequence[str]) -> Floats | None:
    """One unit row for each phrase, or None if the detector does not show its text features."""
    if not finder.family.reads_prompts:
        return None
    separate = finder.family.separate_queries

    def compute(model: Detector, dtype: torch.dtype) -> Arrays:
        import torch

        read, rows = model.circuit(dtype).text, []
        with inference():
            # In a shared prompt a phrase's features would depend on its neighbours, so there each is read alone.
            for some in [phrases] if separate else [[phrase] for phrase in phrases]:
                for prompt in model.prompts(some):
                    features = read(prompt)[0].float()
                    rows.append(features if separate else features[:, slice(*prompt.spans[0])].mean(dim=1))
        return {"embeddings": torch.nn.functional.normalize(torch.cat(rows)).cpu().numpy()}

    return finder.remember(["text embeddings", list(phrases)], compute, exact=True)["embeddings"]
