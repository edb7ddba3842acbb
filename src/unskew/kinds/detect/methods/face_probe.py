"""ImageFair's default classifier of faces: a linear probe on an image encoder's embedding of each face."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from unskew.arrays import Floats
from unskew.engine.runtime import inference
from unskew.errors import UnskewError
from unskew.models.encoders import find_encoder

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image


class FaceEncoder:
    def __init__(self, address: str, fingerprint: str, device: torch.device, dtype: torch.dtype) -> None:
        source = find_encoder(address)
        if source.fingerprint != fingerprint:
            raise UnskewError(
                f"This fix's face classifier was made for other weights than {source.name} has now. Restore those "
                "weights, or run `unskew fix` again."
            )
        self._model = source.load(device)
        self._encode = self._model.image_encoder(dtype)

    def __call__(self, portraits: Sequence[Image]) -> Floats:
        import torch

        with inference():
            embeddings = self._encode(torch.stack([self._model.prepare(each) for each in portraits]))
        return np.asarray(embeddings.float().cpu().numpy())
