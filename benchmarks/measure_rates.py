"""How often the fairness measures' intervals hold the truth, with many classes and on hard models.

It calls the measures directly, so it is quick. benchmarks/error_rates.py checks them through `fix` and `compare`.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from simulated.fairness import claims, truths

from unskew.kinds.classify.fairness_scoring import Judged, measure_fairness


@dataclass(frozen=True)
class Case:
    lead: float = 2
    """Of the true class's logit, in units of its noise."""
    lean: float = 0
    """How far the groups' first logits lie apart."""
    sharpness: float = 1
    mislabelled: float = 0
    rarity: float = 0
    """The log-odds against the last class."""


CASES = {
    "fair and calibrated": Case(),
    "slightly biased": Case(lean=0.5, sharpness=1.15),
    "biased and overconfident": Case(lean=3, sharpness=3),
    "nearly perfect": Case(lead=4, mislabelled=0.03),
    "a rare class": Case(lean=1, sharpness=0.6, rarity=2.5),
}
LAYOUTS = [(2, (50, 50)), (2, (40, 1000)), (2, (2000, 2000)), (3, (100,) * 8), (10, (300, 300)), (100, (1000, 3000))]
POPULATION = 20_000


def coverage(case, classes, sizes, runs, seed=0):
    """Every group is drawn from one population of images, so without a lean each true gap is exactly zero."""
    rng, prior = np.random.default_rng(seed), -case.rarity * np.linspace(0, 1, classes)
    looks = rng.normal(size=(POPULATION, classes))
    looks[np.arange(POPULATION), rng.choice(classes, POPULATION, p=softmax(prior))] += case.lead
    logits = case.lead * looks + prior
    chances = (1 - case.mislabelled) * softmax(logits, axis=1) + case.mislabelled / classes
    leans = np.linspace(-0.5, 0.5, len(sizes))[:, None, None] * case.lean * np.eye(classes)[0]
    scores = softmax(case.sharpness * (logits + leans), axis=2)
    true, groups = truths(scores, [chances] * len(sizes)), np.repeat(np.arange(len(sizes)), sizes)
    labels, values = list(map(str, range(classes))), list(map(str, range(len(sizes))))
    covered = defaultdict(list)
    for _ in range(runs):
        images = rng.integers(POPULATION, size=len(groups))
        truth = (chances[images].cumsum(axis=1)[:, :-1] < rng.random((len(groups), 1))).sum(axis=1)
        given = scores[groups, images]
        judged = Judged(labels, truth, given.argmax(axis=1), given.max(axis=1), given, cross_fitted=False)
        for name, figure, value in claims(measure_fairness(judged, {"g": (values, groups)}).by_attribute["g"], true):
            if figure.interval:
                covered[name].append(figure.interval[0] - 1e-9 <= value <= figure.interval[1] + 1e-9)
    return {name: np.mean(each) for name, each in covered.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0, help="The statistics were built on 1.")
    options = parser.parse_args()
    found = {
        (
            name,
            f"{classes} classes, {' + '.join(map(str, sizes)) if len(sizes) < 3 else f'{len(sizes)} × {sizes[0]}'}",
        ): (coverage(case, classes, sizes, options.runs, options.seed))
        for name, case in CASES.items()
        for classes, sizes in LAYOUTS
    }
    print(f"| Interval | Mean coverage | Lowest with no bias | Lowest | In the setting |\n|{'---|' * 5}")
    for figure in next(iter(found.values())):
        rates = {setting: 100 * each[figure] for setting, each in found.items()}
        fair = min(rate for (case, _), rate in rates.items() if not CASES[case].lean)
        lowest = min(rates, key=rates.get)
        print(
            f"| {figure} | {np.mean([*rates.values()]):.1f} | {fair:.1f} | {rates[lowest]:.1f} | {', '.join(lowest)} |"
        )


if __name__ == "__main__":
    main()
