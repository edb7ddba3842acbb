"""The choices and defaults that the command line and Python share. Imports nothing slow."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["text", "unlabelled", "labels"]
Decision = Literal["better", "unclear", "worse", "untested"]
Split = Literal["train", "validation", "test", "all"]
Recipe = Literal["descriptions", "attributes"]
Swap = Literal["heads", "weights", "mlp"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]

DEFAULT_DETECTOR = "google/owlvit-base-patch32"
DEFAULT_ENCODER = "timm/resnet50_clip.openai"
LOCAL_RAY = "local"


@dataclass(frozen=True)
class Hardware:
    """Where and how a model is asked to run."""

    device: str = "auto"
    precision: Precision = "auto"
    ray: str | None = None
    """A cluster's address, or LOCAL_RAY."""

    @classmethod
    def of(cls, device: str, precision: Precision, ray: bool | str | None = None) -> "Hardware":
        return cls(device, precision, LOCAL_RAY if ray is True else ray or None)


BEST_AT_HAND = Hardware()
