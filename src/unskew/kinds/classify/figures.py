"""The figures of a classifier that a release check can bound."""

from unskew.kinds.classify.fairness import HIGHER_IS_BETTER, LOWER_IS_BETTER, OF_A_CLASS
from unskew.workflow.checks import Figures

FIGURES = Figures(
    under=("worst_group", "average", "weighted_average"),
    over=("gap",),
    more_under=HIGHER_IS_BETTER,
    more_over=LOWER_IS_BETTER,
    of_a_class=OF_A_CLASS,
    classes=lambda task: task.classes,
    of_the_mix=("demographic_parity", "accuracy", "accuracy_gap", "precision", "precision_gap", "calibration_error"),
)
