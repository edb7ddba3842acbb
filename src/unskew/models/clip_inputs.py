"""Tokens and pixels for the tuned towers. Tests hold both equal to the libraries', which take seconds to import."""

import gzip
import html
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ftfy
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from torch import Tensor

from unskew.models.base import context_span, too_long

VOCABULARY_SIZE = 49408
_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
_MEAN = (0.48145466, 0.4578275, 0.40821073)
_STD = (0.26862954, 0.26130258, 0.27577711)
_SIGLIP_IMAGES = {
    "do_resize": True, "do_rescale": True, "do_normalize": True, "rescale_factor": 1 / 255, "resample": 3,
    "size": {"height": 224, "width": 224}, "image_mean": 0.5, "image_std": 0.5,
}  # fmt: skip
_NO_EFFECT_ON_PIXELS = ("image_processor_type", "processor_class", "do_convert_rgb", "default_to_square", "data_format")
_INTERPOLATIONS = {Image.Resampling.BILINEAR: "bilinear", Image.Resampling.BICUBIC: "bicubic"}

Tokenize = Callable[[Sequence[str]], list[list[int]]]


def open_clip_tokenizer(package: Path) -> Tokenize:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    lines = gzip.decompress((package / "bpe_simple_vocab_16e6.txt.gz").read_bytes()).decode().split("\n")
    merges = [(left, right) for left, right in map(str.split, lines[1 : VOCABULARY_SIZE - 2 * len(alphabet) - 1])]
    tokens = [*alphabet, *(f"{letter}</w>" for letter in alphabet), *map("".join, merges)]
    tokenizer = Tokenizer(
        models.BPE({token: index for index, token in enumerate(tokens)}, merges, end_of_word_suffix="</w>")
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_WORDS), behavior="removed", invert=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    start, end = len(tokens), len(tokens) + 1
    return lambda texts: [[start, *tokenizer.encode(_clean(text)).ids, end] for text in texts]


def _clean(text: str) -> str:
    # ftfy is most of the cost of tokenizing, and leaves such text as it is.
    if not (text.isascii() and text.isprintable() and "&" not in text):
        text = html.unescape(html.unescape(ftfy.fix_text(text)))
    return " ".join(text.split()).lower()


def transformers_tokenizer(tokenizer: Any) -> Tokenize:
    return lambda texts: list(tokenizer(list(texts), split_special_tokens=True, verbose=False)["input_ids"])


class PaddedTokens:
    """Wraps a tokenizer that pads every text to one length, and that would silently cut a longer one."""

    def __init__(self, tokenize: Callable[[list[str]], Tensor]) -> None:
        # Rust tokenizers change their own padding settings on each call, so threads must take turns.
        self._tokenize, self._turn = tokenize, threading.Lock()

    def __call__(self, texts: Sequence[str]) -> Tensor:
        with self._turn:
            tokens, longer = self._tokenize(list(texts)), self._tokenize([f"{text} a" for text in texts])
        # A text was cut if one more word changes nothing.
        if tokens.shape == longer.shape and (cut := (tokens == longer).all(dim=1)).any():
            raise too_long(texts[int(cut.int().argmax())], tokens.shape[1])
        return tokens

    def lengths(self, texts: Sequence[str]) -> list[int]:
        return (self(texts) != self([""])[0, -1]).sum(dim=1).tolist()

    def span_of(self, opening: str, prompts: Tensor) -> slice:
        """The positions of the opening words among the prompts' tokens."""
        return context_span(self([""])[0].tolist(), self([opening])[0].tolist(), prompts.tolist())


@dataclass(frozen=True)
class Preprocessing:
    """Turns an image into a model's input. It is resized on the CPU, sent as bytes, and normalised on the device."""

    resize: Callable[[Image.Image], Tensor]
    mean: Sequence[float]
    std: Sequence[float]
    crop_share: float | None = None
    """The side of the central crop, as a share of the image's short side. None if the image is not cropped."""
    rough_resize: Callable[[Image.Image], Tensor] | None = None

    @classmethod
    def from_open_clip(cls, config: dict[str, Any], size: int) -> "Preprocessing":
        bilinear = config.get("interpolation") == "bilinear"
        resample = Image.Resampling.BILINEAR if bilinear else Image.Resampling.BICUBIC
        squash = config.get("resize_mode") == "squash"
        resize, rough = (
            partial(_resize, by=by, size=size, resample=resample, squash=squash) for by in (_by_pillow, _by_torch)
        )
        mean, std = (np.broadcast_to(config.get(key) or usual, 3) for key, usual in (("mean", _MEAN), ("std", _STD)))
        return cls(resize, (255 * mean).tolist(), (255 * std).tolist(), None if squash else 1, rough)

    @classmethod
    def from_transformers(cls, processor: Any) -> "Preprocessing":
        def resize(image: Image.Image) -> Tensor:
            pixels: Tensor = processor(image, do_rescale=False, do_normalize=False, return_tensors="pt").pixel_values
            return pixels[0]

        short = processor.size.get("shortest_edge") if processor.do_center_crop else None
        kept = min(1, processor.crop_size["height"] / short) if short else None
        scale = processor.rescale_factor if processor.do_rescale else 1
        mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
        return cls(
            resize, (np.broadcast_to(mean, 3) / scale).tolist(), (np.broadcast_to(std, 3) / scale).tolist(), kept
        )

    @classmethod
    def from_siglip(cls, saved: dict[str, Any]) -> "Preprocessing | None":
        """From a saved SigLIP image processor. Returns None if it does more than resize and normalise."""
        config: dict[str, Any] = _SIGLIP_IMAGES | {key: value for key, value in saved.items() if value is not None}
        size = config["size"]
        if not (
            config.get("image_processor_type") in ("SiglipImageProcessor", "SiglipImageProcessorFast")
            and config.keys() <= {*_SIGLIP_IMAGES, *_NO_EFFECT_ON_PIXELS}
            and all(saved.get(step, True) for step in ("do_resize", "do_rescale", "do_normalize", "resample"))
            and isinstance(size, dict)
            and size.keys() == {"height", "width"}
            and config["resample"] in _INTERPOLATIONS
        ):
            return None

        # As torchvision does it for transformers.
        resize = partial(_by_torch, size=(size["width"], size["height"]), resample=config["resample"])
        mean, std = (np.broadcast_to(config[key], 3) / config["rescale_factor"] for key in ("image_mean", "image_std"))
        return cls(resize, mean.tolist(), std.tolist())

    def region(self, size: tuple[int, int]) -> tuple[float, float, float, float]:
        """Return the left, top, right and bottom of the part that the model sees, as shares of the image's size."""
        across, down = (1 if self.crop_share is None else self.crop_share * min(size) / side for side in size)
        return (1 - across) / 2, (1 - down) / 2, (1 + across) / 2, (1 + down) / 2

    def normalise(self, pixels: Tensor) -> Tensor:
        mean, std = (torch.tensor(values, device=pixels.device).view(3, 1, 1) for values in (self.mean, self.std))
        return (pixels.float() - mean) / std


def _by_pillow(image: Image.Image, size: tuple[int, int], resample: Image.Resampling) -> Tensor:
    return torch.from_numpy(np.array(image.resize(size, resample))).permute(2, 0, 1)


def _by_torch(image: Image.Image, size: tuple[int, int], resample: Image.Resampling) -> Tensor:
    """In a third of Pillow's time. It rounds about one value in 250 the other way."""
    pixels = torch.from_numpy(np.array(image))[None].permute(0, 3, 1, 2)
    return F.interpolate(pixels, size[::-1], mode=_INTERPOLATIONS[resample], antialias=True)[0]


def _resize(
    image: Image.Image, by: Callable[..., Tensor], size: int, resample: Image.Resampling, squash: bool
) -> Tensor:
    width, height = (size, size) if squash else (int(size * side / min(image.size)) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    # A copy, or a panorama's whole width would stay in memory.
    return by(image, (width, height), resample)[:, top : top + size, left : left + size].clone()
