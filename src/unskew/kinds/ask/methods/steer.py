"""Plain steering, as a baseline for the other methods."""

import numpy as np

from unskew.kinds.ask.methods.base import AskMethod, Evidence, Fit, TokenEdit
from unskew.models.answerers.base import Site
from unskew.results.records import FitReport


class Steer(AskMethod):
    """Halfway through the language model, removes the differences between the groups' mean activations."""

    needs = "labels"
    needs_layers = True

    def fit(self, evidence: Evidence) -> Fit:
        (images, groups), layer = evidence.labelled(), self.model.depth // 2
        pooled = np.vstack([each[0] for each in self.model.activations(images, [Site(layer, "image")], pooled=True)])
        means = [design.means(pooled).means[design.sizes > 0] for design in groups.values()]
        basis = np.linalg.qr(np.vstack([each[1:] - each[:1] for each in means]).T)[0].astype(np.float32)
        arrays = {"read": basis, "write": -basis.T, "shift": pooled.mean(axis=0) @ basis @ basis.T}
        return Fit(TokenEdit(arrays, {"layer": layer}), FitReport(settings={"layer": layer}))
