"""CLIP's tokens and pixels. Tests hold both equal to open_clip's, which takes seconds to import."""

import gzip
import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ftfy
import numpy as np
import torch
from PIL import Image
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from torch import Tensor

VOCABULARY_SIZE = 49408
_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
_MEAN = (0.48145466, 0.4578275, 0.40821073)
_STD = (0.26862954, 0.26130258, 0.27577711)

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


@dataclass(frozen=True)
class Preprocessing:
    """Resizing stays on the CPU and gives bytes; normalising runs on the device, so a quarter as much travels."""

    resize: Callable[[Image.Image], Tensor]
    mean: Sequence[float]
    std: Sequence[float]
    kept: float | None = None
    """The side of the central square that is kept, as a share of the short side. None where all is squeezed in."""

    @classmethod
    def from_open_clip(cls, config: dict[str, Any], size: int) -> "Preprocessing":
        bilinear = config.get("interpolation") == "bilinear"
        resample = Image.Resampling.BILINEAR if bilinear else Image.Resampling.BICUBIC
        resize = partial(_resize, size=size, resample=resample, squash=config.get("resize_mode") == "squash")
        mean, std = (np.broadcast_to(config.get(key) or usual, 3) for key, usual in (("mean", _MEAN), ("std", _STD)))
        return cls(
            resize, (255 * mean).tolist(), (255 * std).tolist(), None if config.get("resize_mode") == "squash" else 1
        )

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

    def region(self, size: tuple[int, int]) -> tuple[float, float, float, float]:
        """The part of an image that the model sees, as shares of its size."""
        across, down = (1 if self.kept is None else self.kept * min(size) / side for side in size)
        return (1 - across) / 2, (1 - down) / 2, (1 + across) / 2, (1 + down) / 2

    def normalise(self, pixels: Tensor) -> Tensor:
        mean, std = (torch.tensor(values, device=pixels.device).view(3, 1, 1) for values in (self.mean, self.std))
        return (pixels.float() - mean) / std


def _resize(image: Image.Image, size: int, resample: Image.Resampling, squash: bool) -> Tensor:
    width, height = (size, size) if squash else (int(size * side / min(image.size)) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    cropped = image.resize((width, height), resample).crop((left, top, left + size, top + size))
    return torch.from_numpy(np.array(cropped)).permute(2, 0, 1)
