"""The default fix of an ordinary classifier, which has no text to start from: its last layer is fitted again."""

from dataclasses import replace

import numpy as np

from unskew.arrays import UNKNOWN, unit
from unskew.kinds.classify.classifier import Classifier, LeftOut
from unskew.kinds.classify.methods.balanced_ridge import fit_balanced_ridge
from unskew.kinds.classify.methods.base import Evidence, Fit
from unskew.kinds.classify.methods.caution import stands_for
from unskew.kinds.classify.methods.members import Members
from unskew.kinds.classify.task import ClassifyTask
from unskew.results.records import FitReport
from unskew.text import counted
from unskew.workflow.method import TooLittleEvidence


def refit_head(task: ClassifyTask, unfixed: Classifier, evidence: Evidence) -> Fit:
    """The model's own weights for each class take the place of that class's text."""
    if not evidence.has_labelled():
        raise TooLittleEvidence(
            "This model has a fixed list of labels and reads no text, so only labelled images can fix it. Give some in "
            "a train or validation split, with --uses labels."
        )
    images, labels = evidence.labelled()
    matrix = np.stack([labels.columns[name] for name in (task.target, *labels.attributes)], axis=1)
    whole = (matrix != UNKNOWN).all(axis=1)
    if np.bincount(matrix[whole, 0], minlength=len(task.classes)).min() < 2:
        raise TooLittleEvidence("Some class has fewer than two images with every label. Label more for the fit.")
    classes = np.array([unfixed.weight[unfixed.row_class == each].mean(axis=0) for each in range(unfixed.classes)])
    findings = [f"The fit left out {counted(int((~whole).sum()), 'image')} with no attribute value."] * (
        not whole.all()
    )
    members = Members.certain(np.arange(whole.sum()), matrix[whole])
    ridge = fit_balanced_ridge(images[whole], members, unit(classes))
    left_out = LeftOut(ridge.left_out, members.labels[ridge.tuned_on, 0], stands_for(members.labels, ridge.tuned_on))
    return Fit(replace(ridge.classifier, left_out=left_out), FitReport(findings=findings))
