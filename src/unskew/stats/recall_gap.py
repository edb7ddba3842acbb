"""How far a detector's recall differs between groups, for the same objects."""

import numpy as np

from unskew.arrays import Bools, Floats
from unskew.stats.bias_vl import Truth, group_sums
from unskew.stats.intervals import Change, z_score


def recall_gap(detected: Bools, truth: Truth) -> tuple[Change, int] | None:
    """The best group's recall less the worst's, and the worst group. None if no object appears with two groups.

    Groups appear with different objects, and some objects are harder to find, so plain recalls differ even for a
    detector that treats all groups alike. This fits a term for each object and one for each group by least squares,
    and compares the groups' terms.
    """
    present = truth.present.astype(np.float64)
    counts = group_sums(truth.membership, truth.present)
    shares = counts / counts.sum(axis=0).clip(1)
    if len(compared := np.flatnonzero((shares * (1 - shares)).sum(axis=1) > 0)) < 2:
        return None
    found = detected & truth.present
    recalls = found.sum(axis=0) / counts.sum(axis=0).clip(1)
    inverse = np.linalg.pinv(np.diag(counts.sum(axis=1)) - counts @ shares.T, rcond=1e-9, hermitian=True)

    def pulls(residuals: Floats) -> Floats:
        """Images × groups: how each image's residuals move the groups' terms."""
        return np.asarray((truth.membership.T * residuals.sum(axis=1, keepdims=True) - residuals @ shares.T) @ inverse)

    terms = pulls(found - present * recalls).sum(axis=0)
    each = pulls(found - present * (recalls - terms @ shares + terms[truth.groups, None]))
    # Residuals understate the variance of a small group that is all found or all missed, so it is held to at least
    # what independent finds would give. The fitted terms use up some of the residuals' freedom.
    freedom = present.sum() / max(present.sum() - counts.any(axis=0).sum() - len(compared) + 1, 1)
    overall = (found.sum() + 2) / (present.sum() + 4)
    variances = [
        np.diag(covariance)[:, None] + np.diag(covariance) - 2 * covariance
        for covariance in (freedom * each.T @ each, overall * (1 - overall) * inverse)
    ]
    pairs = np.ix_(compared, compared)
    gaps, errors = (terms[:, None] - terms)[pairs], np.sqrt(np.max(variances, axis=0).clip(0))[pairs]
    # The widest of several noisy gaps is too wide, so the lower end makes room for every pair.
    low = (gaps - z_score(len(compared) * (len(compared) - 1) // 2) * errors).max()
    high = (gaps + z_score() * errors).max()
    return Change(value=min(gaps.max(), 1), interval=(min(low, 1), min(high, 1))), int(
        compared[terms[compared].argmin()]
    )
