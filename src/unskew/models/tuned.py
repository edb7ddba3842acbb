"""What the dual encoders that run on unskew's own towers have in common."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from PIL.Image import Image
from torch import Tensor

from unskew.models.base import Pixels, on_device
from unskew.models.circuit import Chain
from unskew.models.clip_inputs import Preprocessing
from unskew.models.towers.resnet import ResNet
from unskew.models.towers.text import TextTower
from unskew.models.towers.transformer import TransformerShape
from unskew.models.towers.vit import PooledVisionTransformer, VisionTransformer
from unskew.models.weights import Weights

ImageTower = ResNet | VisionTransformer | PooledVisionTransformer


@dataclass
class TunedEncoder:
    """The image side of a dual encoder. Each tower is built on its first use in each precision."""

    weights: Weights
    vision_shape: TransformerShape
    text_shape: TransformerShape
    preprocessing: Preprocessing
    _image_towers: dict[torch.dtype, ImageTower] = field(default_factory=dict, init=False)
    _text_towers: dict[torch.dtype, TextTower] = field(default_factory=dict, init=False)

    @property
    def logit_scale(self) -> float:
        return float(self.weights["logit_scale"].exp())

    def prepare(self, image: Image) -> Tensor:
        return self.preprocessing.resize(image)

    def prepare_roughly(self, image: Image) -> Tensor:
        """Sooner than `prepare`, but a few pixels can be one grey level off."""
        return (self.preprocessing.rough_resize or self.preprocessing.resize)(image)

    def image_tower(self, dtype: torch.dtype) -> ImageTower:
        if dtype not in self._image_towers:
            visual = self.weights / "visual"
            transformer = VisionTransformer if "class_embedding" in visual else PooledVisionTransformer
            tower = transformer if "positional_embedding" in visual else ResNet
            self._image_towers[dtype] = tower(visual, self.vision_shape, dtype)
        return self._image_towers[dtype]

    def _text_tower(self, kind: type[TextTower], dtype: torch.dtype) -> TextTower:
        if dtype not in self._text_towers:
            self._text_towers[dtype] = kind(self.weights, self.text_shape, dtype)
        return self._text_towers[dtype]

    def image_encoder(self, dtype: torch.dtype) -> Callable[[Pixels], Tensor]:
        return self.image_chain(dtype)

    def image_chain(self, dtype: torch.dtype) -> Chain:
        tower = self.image_tower(dtype)
        return Chain(
            lambda images: tower.embed(self.preprocessing.normalise(on_device(images, self.weights.device))),
            tower.stages(),
            lambda x: F.normalize(tower.project(x), dim=-1),
        )
