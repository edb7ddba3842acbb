"""Telling from their content which embeddings are of one image.

Two copies of an image that were embedded in different batches differ in their last digits, so a hash is not enough.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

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


class Survey(NamedTuple):
    """What one pass over the matrix finds."""

    lengths: Floats
    digests: NDArray[Any]
    """The hash of each row, as bytes."""
    near_copies: Ints
    """Pairs × 2 of rows that are not equal, and differ by no more than rounding."""


@contextmanager
def surveying(matrix: Matrix) -> Iterator[Callable[[], Survey]]:
    """Survey the matrix on another core while the caller reads the labels. It yields what waits for the result."""
    abandoned = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(_survey, matrix, abandoned).result
        finally:
            abandoned.set()  # so that an error in the labels is reported at once


def _survey(matrix: Matrix, abandoned: threading.Event) -> Survey:
    lengths, places = np.zeros((2, len(matrix)), dtype=np.float32)
    digests, signs = np.empty(len(matrix), dtype=object), np.zeros((len(matrix), _SIGNS // 8), dtype=np.uint8)
    direction = np.random.default_rng(0).standard_normal(min(_SIGNS, matrix.width), dtype=np.float32)
    with np.errstate(all="ignore"):  # the caller reports rows that are zero or not finite
        for rows, block in matrix.blocks(np.arange(len(matrix))):
            if abandoned.is_set():
                raise CancelledError
            lengths[rows] = np.sqrt(np.vecdot(block, block))
            digests[rows] = np.fromiter(map(xxh3_128_digest, block), dtype=object, count=len(block))
            packed = np.packbits((start := block[:, :_SIGNS]) > 0, axis=1)
            signs[rows, : packed.shape[1]], places[rows] = packed, start @ direction / lengths[rows]
        return Survey(lengths, digests, _near_copies(matrix, signs.view(np.int64)[:, 0], places, digests))


def _near_copies(matrix: Matrix, signs: Ints, places: Floats, digests: NDArray[Any]) -> Ints:
    """Copies have the same signs and lie side by side along any direction, so only such neighbours are compared."""
    tolerance = min(_COPY_PER_DIMENSION * matrix.width, _COPY_LIMIT)
    shared = np.flatnonzero(pd.Series(signs).duplicated(keep=False))
    order = shared[np.lexsort((places[shared], signs[shared]))]
    beside = np.flatnonzero((np.diff(signs[order]) == 0) & (np.diff(places[order]) <= 4 * tolerance))
    pairs = np.column_stack([order[beside], order[beside + 1]])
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
