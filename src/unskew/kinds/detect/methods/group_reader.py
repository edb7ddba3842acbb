"""A linear reader of an image's group from the detector's own features."""

from dataclasses import dataclass

import numpy as np

from unskew.arrays import Floats, Ints
from unskew.stats.scores import softmax


@dataclass(frozen=True)
class GroupReader:
    """Each group's share of an image is the softmax of `weight @ features + bias`."""

    weight: Floats
    bias: Floats
    held_out: Floats
    """Images × groups: each image's shares from a reader that did not see it, as a new image's are."""


def fit_group_reader(features: Floats, groups: Ints, penalty: float = 3.0) -> GroupReader:
    """Ridge regression, whose leave-one-out scores are exact and free, with those scores calibrated into shares.

    `groups` numbers the groups from 0, and each has an image. They count as equally likely, whatever their sizes.
    `penalty` is for each standardised feature.
    """
    centre, spread = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64) + 1e-6
    x, members = (features - centre) / spread, np.eye(groups.max() + 1)[groups]
    sizes, penalty = members.sum(axis=0), penalty * features.shape[1]
    targets = (members - members.mean(axis=0)) / np.sqrt(members.mean(axis=0))
    if len(x) < x.shape[1]:
        inverse = np.linalg.inv(x @ x.T + penalty * np.eye(len(x)))
        weight, leverage = x.T @ (inverse @ targets), 1 - penalty * np.diag(inverse)
    else:
        solved = x @ np.linalg.inv(x.T @ x + penalty * np.eye(x.shape[1]))
        weight, leverage = solved.T @ targets, (solved * x).sum(axis=1)
    scores = targets - (targets - x @ weight) / (1 - leverage[:, None])

    means = members.T @ scores / sizes[:, None]
    # Scores that lean away from an image's own group are noise, and so are those of a handful of images.
    readable = (scores * targets).sum() > 0 and len(x) > 2 * len(sizes)
    noise = ((scores - means[groups]) ** 2).mean(axis=0).sum() / (len(sizes) - 1) + 1e-3 * (means**2).mean()
    directions = means / noise if readable else np.zeros_like(means)
    bias = -(directions * means).sum(axis=1) / 2
    weight = directions @ weight.T / spread
    return GroupReader(weight, bias - weight @ centre, softmax(scores @ directions.T + bias))
