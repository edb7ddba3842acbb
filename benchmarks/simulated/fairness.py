"""The true fairness measures of a simulated classifier, computed without the product, and their intervals' coverage."""

import numpy as np

RATES = "selection_rate", "true_positive_rate", "false_positive_rate", "precision", "auc"


def truths(scores, chances):
    """Both are groups × images × classes: the model's scores, and the chance that each class is the true one."""
    groups = [_of_a_group(*each) for each in zip(scores, chances, strict=True)]
    by_group = {name: np.array([each[name] for each in groups]) for name in groups[0]}
    gaps = {name: np.ptp(values, axis=0) for name, values in by_group.items()}
    by_class = {
        "equalised_odds": np.maximum(gaps["true_positive_rate"], gaps["false_positive_rate"]),
        "equal_opportunity": gaps["true_positive_rate"],
        "demographic_parity": gaps["selection_rate"],
        "precision_gap": gaps["precision"],
        "auc_gap": gaps["auc"],
    }
    worst = {name: values.max() for name, values in by_class.items()}
    worst |= {name: by_group[name].min() for name in ("accuracy", "precision", "auc")}
    worst |= {"accuracy_gap": gaps["accuracy"], "calibration_error": by_group["calibration_error"].max()}
    by_class |= {name: by_group[name].min(axis=0) for name in ("precision", "auc")}
    return {"by_group": by_group, "by_class": by_class, "worst": worst}


def _of_a_group(scores, chances):
    said, confidence = scores.argmax(axis=1), scores.max(axis=1)
    right, classes = chances[np.arange(len(said)), said], scores.shape[1]
    hits, predicted, members = np.bincount(said, right, classes), np.bincount(said, minlength=classes), chances.sum(0)
    own = np.take_along_axis(chances, scores.argsort(axis=0), axis=0)
    beaten = (1 - own).cumsum(axis=0) - (1 - own) / 2
    return {
        "accuracy": right.mean(),
        "selection_rate": predicted / len(said),
        "true_positive_rate": hits / members,
        "false_positive_rate": (predicted - hits) / (len(said) - members),
        "precision": hits / predicted,
        "auc": (own * beaten).sum(axis=0) / members / (len(said) - members),
        "calibration_error": np.abs(np.bincount(np.ceil(10 * confidence).astype(int), right - confidence)).sum()
        / len(said),
    }


def claims(found, true):
    """Each interval of one attribute's fairness, as its kind of figure, the figure itself, and the true value."""
    has_every_class = len(found.rates) == len(found.worst_by_class)
    for name, figure in found.worst.items():
        yield name, figure, true["worst"][name]
    for at, (value, group) in enumerate(found.groups.items()):
        for name in ("accuracy", "calibration_error"):
            yield f"a group's {name}", getattr(group, name), true["by_group"][name][at]
        for name in ("precision", "auc") * has_every_class:
            if any(measured := [getattr(rates[value], name).value is not None for rates in found.rates.values()]):
                yield f"a group's {name}", getattr(group, name), true["by_group"][name][at, measured].mean()
    for at, (label, figures) in enumerate(found.worst_by_class.items()):
        for name, figure in figures.items():
            yield f"a class's {name}", figure, true["by_class"][name][at]
        # Of very many classes only the most extreme keep their rates, which are then no even sample.
        for group, rates in enumerate(found.rates[label].values() if has_every_class else ()):
            for name in RATES:
                yield f"a class's {name} in a group", getattr(rates, name), true["by_group"][name][group, at]
