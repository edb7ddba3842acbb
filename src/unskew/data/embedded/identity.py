"""Telling from their content which embeddings are of one image.

Two copies of an image that were embedded in different batches differ in their last digits, so a hash is not enough.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from unskew.arrays import Floats, Ints
from unskew.data.embedded.matrix import Matrix

_SIGNS = 64
# Unit rows are copies if they lie within this distance for each dimension, and within the limit. In few dimensions
# different images come close by chance. The limit is above the rounding of float16, and far below that of JPEG.
_COPY_PER_DIMENSION, _COPY_LIMIT = 2e-6, 2e-3


def survey(matrix: Matrix, rows: Ints) -> tuple[Floats, NDArray[Any], Ints]:
    """In one pass: the length and the hash of each row of the matrix among `rows`, and pairs × 2 of near copies."""
    lengths, digests = np.zeros(len(matrix), dtype=np.float32), np.empty(len(matrix), dtype=object)
    signs, places = np.zeros((len(rows), _SIGNS // 8), dtype=np.uint8), np.zeros(len(rows), dtype=np.float32)
    direction = np.random.default_rng(0).standard_normal(min(_SIGNS, matrix.width), dtype=np.float32)
    with np.errstate(all="ignore"):  # the caller reports rows that are zero or not finite
        for positions, block in matrix.blocks(rows):
            at, start = rows[positions], block[:, :_SIGNS]
            lengths[at] = np.sqrt(np.vecdot(block, block))
            digests[at] = np.fromiter(map(xxh3_128_digest, block), dtype=object, count=len(block))
            packed = np.packbits(start > 0, axis=1)
            signs[positions, : packed.shape[1]], places[positions] = packed, start @ direction / lengths[at]
        return lengths, digests, _near_copies(matrix, rows, signs.view(np.int64)[:, 0], places, digests)


def _near_copies(matrix: Matrix, rows: Ints, signs: Ints, places: Floats, digests: NDArray[Any]) -> Ints:
    """Copies have the same signs and lie side by side along any direction, so only such neighbours are compared."""
    tolerance = min(_COPY_PER_DIMENSION * matrix.width, _COPY_LIMIT)
    shared = np.flatnonzero(pd.Series(signs).duplicated(keep=False))
    order = shared[np.lexsort((places[shared], signs[shared]))]
    beside = np.flatnonzero((np.diff(signs[order]) == 0) & (np.diff(places[order]) <= 4 * tolerance))
    pairs = np.column_stack([rows[order[beside]], rows[order[beside + 1]]])
    pairs = pairs[digests[pairs[:, 0]] != digests[pairs[:, 1]]]
    return np.asarray(pairs[matrix.distances(pairs[:, 0], pairs[:, 1]) <= tolerance])


def with_shared_digests(digests: NDArray[Any], pairs: Ints) -> NDArray[Any]:
    """The digests, once the rows of each pair, and every copy of either, have the same one."""
    if not len(pairs := pairs[digests[pairs[:, 0]] != digests[pairs[:, 1]]]):
        return digests
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends, linked = pd.factorize(digests[pairs].ravel(), sort=True)
    links = coo_array((np.ones(len(pairs)), (ends[::2], ends[1::2])), shape=(len(linked), len(linked)))
    image = connected_components(links, directed=False)[1]
    lowest = linked[np.unique(image, return_index=True)[1]][image]
    found = pd.Index(linked, dtype=object).get_indexer(pd.Index(digests, dtype=object))
    return np.where(found >= 0, lowest[found], digests)
