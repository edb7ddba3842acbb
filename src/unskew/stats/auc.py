"""The area under the ROC curve of each class against the rest, within each group."""

import numpy as np

from unskew.arrays import Floats, Ints
from unskew.stats.extremes import Rates


def auc_by_group(scores: Floats, classes: Ints, groups: Ints, group_count: int) -> Rates:
    """Classes × groups, from images × classes `scores`. An image whose group is negative is in none.

    Each area is given as a proportion among as many independent trials as would have its variance, so that it has the
    intervals of any other rate. A group that lacks the class, or has no other, has no area.
    """
    class_count = scores.shape[1]
    cells = (groups + 1) * class_count + classes
    ends = np.cumsum(np.bincount(cells, minlength=(group_count + 1) * class_count))
    order = np.argsort(cells.astype(np.min_scalar_type(len(ends))), kind="stable")  # narrow keys sort in one pass
    areas, trials = np.zeros((2, class_count, group_count))
    for group in range(group_count):
        edges = ends[(group + 1) * class_count - 1 : (group + 2) * class_count]
        rows, edges = order[edges[0] : edges[-1]], edges - edges[0]
        for label in np.flatnonzero((np.diff(edges) > 0) & (np.diff(edges) < len(rows))):
            column, own = scores[:, label][rows], slice(edges[label], edges[label + 1])
            areas[label, group], trials[label, group] = _area(np.sort(column[own]), np.sort(np.delete(column, own)))
    return Rates(areas * trials, trials)


def _area(own: Floats, others: Floats) -> tuple[float, float]:
    """The area and the trials that it is worth, from the ascending scores of the class's images and of the rest."""
    beaten = np.searchsorted(others, own).astype(np.float64)
    tied = np.flatnonzero(others.take(beaten.astype(np.intp), mode="clip") == own)
    beaten[tied] = (beaten[tied] + np.searchsorted(others, own[tied], side="right")) / 2
    beaten /= len(others)
    count, area = len(own), float(beaten.mean())
    # DeLong's variance. The others' share of it follows from where the class's images lie among them.
    others_square = float(beaten @ np.arange(2.0 * count - 1, 0, -2)) / count**2
    variance = beaten.var() / max(count - 1, 1) + max(others_square - area**2, 0) / max(len(others) - 1, 1)
    # An area is worth at least as many trials as the smaller side has images. Few misplaced images say little of the
    # variance, so the estimate starts from that.
    fewest = min(count, len(others))
    return area, max(fewest, (area * (1 - area) + 1 / fewest) / (variance + 1 / fewest**2))
