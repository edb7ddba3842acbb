"""Names for the arrays that pass between layers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Arrays = dict[str, NDArray[Any]]

UNKNOWN = -1
"""In an array of labels, an image that the data does not label."""


def as_array(item: Any) -> NDArray[Any]:
    if hasattr(item, "detach"):  # a torch tensor, which can be on a GPU or of a type that NumPy lacks
        item = (item.float() if item.is_floating_point() else item).detach().cpu().numpy()
    return np.asarray(item)


def unit(vectors: Floats) -> Floats:
    """Each vector along the last axis, scaled to length one."""
    scaled: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)
    return scaled
