"""The covariance of features that often outnumber the images."""

import numpy as np

from unskew.arrays import Floats


def shrunk_covariance(features: Floats, share: float) -> Floats:
    """The covariance, drawn by `share` towards the multiple of the identity that has the same trace.

    This is scikit-learn's `ShrunkCovariance`, whose import would add half a second to a repeated search fix.
    """
    covariance = np.cov(features.T, bias=True)
    spherical = np.eye(len(covariance)) * (np.trace(covariance) / len(covariance) + 1e-12)
    shrunk: Floats = (1 - share) * covariance + share * spherical
    return shrunk
