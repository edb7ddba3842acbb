"""Erasing the groups' directions from the image encoder's output, where traces find the bias.

This is LEACE (Belrose et al. 2023): the smallest change after which the groups' mean features are equal.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from unskew.arrays import Arrays
from unskew.kinds.detect.finder import Finder
from unskew.kinds.detect.methods.base import DetectMethod, Evidence, Fit
from unskew.kinds.detect.remedy import InsideTheModel, Remedy
from unskew.models.detectors.base import ImageFeatures
from unskew.results.records import FitReport
from unskew.stats.covariance import shrunk_covariance

if TYPE_CHECKING:
    import torch

_SHRINKAGE = 0.5


class Erase(DetectMethod):
    needs = "labels"
    needs_layers = True

    def fit(self, evidence: Evidence) -> Fit:
        found, truth = evidence.labelled()
        means = found.stacked("means").astype(np.float64)
        arrays: Arrays = {}
        for level, x in enumerate(np.split(means, np.cumsum(found.found[0]["widths"])[:-1], axis=1)):
            centres = np.stack([x[truth.groups == group].mean(axis=0) for group in np.unique(truth.groups)])
            directions = centres[1:] - centres[0]
            readers = np.linalg.solve(shrunk_covariance(x, _SHRINKAGE), directions.T)
            readers = readers @ np.linalg.pinv(directions @ readers)
            parts = {"centre": x.mean(axis=0), "readers": readers, "directions": directions}
            arrays |= {f"{name}{level}": part.astype(np.float32) for name, part in parts.items()}
        return Fit(Erasure(arrays), FitReport(settings={"site": "the image encoder's output", "shrinkage": _SHRINKAGE}))

    @classmethod
    def restore(cls, arrays: Arrays, settings: Mapping[str, Any], model: Finder) -> Remedy:
        return Erasure(arrays, settings)


class Erasure(InsideTheModel):
    def load(self, device: torch.device) -> None:
        import torch

        self._tensors = {name: torch.tensor(array, device=device) for name, array in self.arrays.items()}

    def features(self, features: ImageFeatures) -> ImageFeatures:
        maps = []
        for level, x in enumerate(features.maps):
            centre, readers, directions = (
                self._tensors[f"{name}{level}"] for name in ("centre", "readers", "directions")
            )
            maps.append(x - (x @ readers - centre @ readers) @ directions)
        return ImageFeatures(tuple(maps), features.geometry)
