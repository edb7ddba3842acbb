"""The usual measures of group fairness, as a result holds them. Each class is set against the rest."""

from pydantic import BaseModel

from unskew.results.measured import Figure
from unskew.stats.intervals import Change, Interval

HIGHER_IS_BETTER = "accuracy", "precision", "auc"
LOWER_IS_BETTER = (
    "equalised_odds", "equal_opportunity", "demographic_parity", "accuracy_gap", "precision_gap", "auc_gap",
    "calibration_error",
)  # fmt: skip
OF_A_CLASS = "equalised_odds", "equal_opportunity", "demographic_parity", "precision_gap", "auc_gap", "precision", "auc"


class Worst(Figure):
    """A measure at its worst: the widest gap between two groups, or the worst group's own figure."""

    where: str = ""
    """The class and the groups that it was found in."""
    missing: str = ""
    """What could not be measured and so is not counted. A release check then fails."""

    def minus(self, other: "Worst") -> Change | None:
        """The interval reaches from end to end of the two. Noise raises a gap, so adding their squares falls short."""
        if self.value is None or other.value is None or not (self.interval and other.interval):
            return None
        ends = self.interval[0] - other.interval[1], self.interval[1] - other.interval[0]
        return Change(value=self.value - other.value, interval=ends)


class GroupFigures(BaseModel):
    """The figures of all images, or of those with one value of an attribute."""

    images: int
    accuracy: Figure
    precision: Figure
    """The mean over the classes that are predicted here."""
    auc: Figure
    """The mean over the classes that have images here."""
    calibration_error: Figure


class ClassRates(BaseModel):
    """One class against the rest, among the images with one value of an attribute."""

    base_rate: Figure
    """The share that belongs to the class, which is a perfect model's selection rate."""
    selection_rate: Figure
    true_positive_rate: Figure
    false_positive_rate: Figure
    precision: Figure
    auc: Figure


class AttributeFairness(BaseModel):
    """How the values of one attribute fare."""

    worst: dict[str, Worst]
    """Each measure over all classes, by the name that a release check uses."""
    base_rate_gap: Worst
    """The demographic parity of a model that makes no mistake."""
    groups: dict[str, GroupFigures]
    worst_by_class: dict[str, dict[str, Figure]]
    """By class, and then by measure. Where a group could not be measured, `why` says so."""
    rates: dict[str, dict[str, ClassRates]]
    """By class, and then by value. Of very many classes it holds those with the clearest gaps."""


class Answered(BaseModel):
    """For each threshold on confidence, the share of some images that reach it, and the accuracy on those."""

    label: str | None = None
    value: str | None = None
    """The attribute's value. With `label` as well, these are the images of one class."""
    images: int
    share: list[float]
    accuracy: list[float | None]
    intervals: list[Interval | None]


class Answering(BaseModel):
    """What happens if the model answers only where its confidence reaches a threshold, the same for every group."""

    thresholds: list[float]
    overall: Answered
    by_attribute: dict[str, list[Answered]]
    """Each value, and then the least accurate groups of one class and one value."""


class Fairness(BaseModel):
    """Equalised odds and the other measures that are usual in reports on fairness."""

    overall: GroupFigures
    by_attribute: dict[str, AttributeFairness]
    answering: Answering | None = None
    """None where the predictions came without a confidence."""
    cross_fitted: bool = False
    """If so, the gaps have been widened by the chance gaps that cross-fitting cancels."""

    def change_from(self, before: "Fairness") -> dict[str, dict[str, Change | None]]:
        """By attribute, and then by measure."""
        return {
            attribute: {name: now.minus(before.by_attribute[attribute].worst[name]) for name, now in part.worst.items()}
            for attribute, part in self.by_attribute.items()
        }

    def for_check(self, figure: str) -> tuple[float | None, str]:
        """A measure at its worst over the attributes. `figure` is a measure's name, or NAME.CLASS."""
        name, _, label = figure.partition(".")
        if not self.by_attribute:
            whole = self.overall.calibration_error if name == "calibration_error" else None
            return (whole.value, whole.why) if whole else (None, "no attribute is labelled")
        found = []
        for attribute, part in self.by_attribute.items():
            worst = part.worst[name]
            own = part.worst_by_class[label].get(name, worst) if label else worst
            if own.value is None or own.why or (worst.missing and not label):
                return None, own.why or worst.missing
            where = f"by {attribute}" if label else f"by {attribute}: {worst.where}"
            if figure == "demographic_parity":
                where += f"; a perfect model has {part.base_rate_gap.value:.3g}"
            found.append((own.value, where))
        return min(found) if name in HIGHER_IS_BETTER else max(found)
