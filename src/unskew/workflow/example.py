"""What every kind's exported example shares: how it begins and ends, and the images that it is checked on."""

import ast

import numpy as np
from PIL import Image

from unskew.data.images import ImageRef, ImageSet
from unskew.engine.reading import read_images
from unskew.models.base import fixed_image

# For each name that an example may use, its import.
_STANDARD = {name: f"import {name}" for name in ("json", "re", "runpy", "sys")} | {"Path": "from pathlib import Path"}
_INSTALLED = {
    "np": "import numpy as np",
    "onnxruntime": "import onnxruntime",
    "torch": "import torch",
    "ImageOps": "from PIL import Image, ImageOps",
}
OPEN_IMAGES = 'images = [ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in sys.argv[1:]]'


def example_source(*pieces: str) -> str:
    """A script made of these pieces, with the imports that they use and `folder` for where it lies."""
    body = "folder = Path(__file__).parent\n" + "\n\n".join(pieces)
    used = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}
    standard, others = ([line for name, line in group.items() if name in used] for group in (_STANDARD, _INSTALLED))
    if auto := sorted(name for name in used if name.startswith("Auto")):
        others.append(f"from transformers import {', '.join(auto)}")
    return "\n\n".join(["\n".join(standard), "\n".join(others), body])


def trial_images() -> tuple[list[Image.Image], ImageSet]:
    """Made-up images, also as the engine takes them. Their odd sizes and sharp edges show any change in resizing."""
    blocks = np.random.default_rng(0).integers(0, 256, (9, 13, 3), dtype=np.uint8)
    tall = Image.fromarray(blocks).resize((251, 334), Image.Resampling.NEAREST)
    images = [fixed_image(), tall, tall.transpose(Image.Transpose.ROTATE_90)]
    return images, read_images([ImageRef(f"trial {index}", image) for index, image in enumerate(images)])
