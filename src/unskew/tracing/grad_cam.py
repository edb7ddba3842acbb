"""Grad-CAM (Selvaraju et al. 2017): where in an image the cosine with a text's embedding comes from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from unskew.arrays import Arrays, Floats
from unskew.data.images import ImageSet
from unskew.engine.embedding import Embedder
from unskew.engine.worker import ImageWork
from unskew.models.base import DualEncoder

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image


def grad_cams(embedder: Embedder, images: ImageSet, directions: Floats) -> list[Arrays]:
    """`directions` is images × maps × width. For each image, its `maps` and the `region` of it that the model sees.

    They are taken at the input of the last stage: the attention pool of a ResNet or SigLIP, or the last block of
    CLIP's ViT. A model that another library runs gives none.
    """

    def plan(model: DualEncoder, dtype: torch.dtype) -> ImageWork:
        import torch

        from unskew.models.tuned import TunedEncoder
        from unskew.tracing.patching import Watch

        if not isinstance(model, TunedEncoder):
            return ImageWork(lambda *_: None, lambda batch: [{} for _ in batch], 1)
        chain, tap = model.image_chain(dtype), Watch("heads")

        def prepare(image: Image, position: int) -> tuple[Any, ...]:
            return model.prepare(image), model.preprocessing.region(image.size), position

        def compute(batch: list[Any]) -> list[Arrays]:
            ((pixels, region, position),) = batch
            x = chain.start([pixels])
            for stage in chain.stages[:-1]:
                x = stage.run(x, tap)
            with torch.enable_grad():
                x = x.detach().requires_grad_()
                cosines = x.new_tensor(directions[position]) @ chain.finish(chain.stages[-1].run(x, tap))[0]
                gradients = [torch.autograd.grad(cosine, x, retain_graph=True)[0] for cosine in cosines]
            # To places × channels, without the class token of CLIP's ViT.
            first = int("visual.class_embedding" in model.weights)
            values, *slopes = (
                each[0].flatten(1).T if x.ndim == 4 else each[0, first:] for each in (x.detach(), *gradients)
            )
            maps = torch.stack([values @ slope.mean(dim=0) for slope in slopes]).relu().cpu().numpy()
            side = round(maps.shape[1] ** 0.5)
            maps = maps / maps.max(axis=1, keepdims=True).clip(1e-30)
            return [{"maps": maps.reshape(-1, side, side), "region": np.array(region)}]

        return ImageWork(prepare, compute, 1)

    salts = [each.tobytes() for each in directions]
    return list(embedder.map_images(images, "grad-cam", plan, exact=True, label="Grad-CAM", salts=salts))
