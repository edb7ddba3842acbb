"""Multi-label verdicts where there is nothing to find, and the default fix on all of CelebA's attributes."""

import numpy as np
import pandas as pd
from common import arguments

import unskew
from unskew.data import load_data
from unskew.stats.intervals import ALPHA, proportion

IMAGES, LABELS = 400, 10
options = arguments(__doc__, trials=200)


def row(name, hits, count):
    low, high = proportion(hits, count).interval()
    print(f"| {name} | {hits} of {count} | {100 * low:.1f} to {100 * high:.1f} |")


def simulated(seed):
    """Whether two equally good, fair classifiers are found biased, also without the correction, and their decision."""
    rng, labels = np.random.default_rng(seed), [f"label {number}" for number in range(LABELS)]
    truth = rng.random((IMAGES, LABELS)) < np.linspace(0.1, 0.5, LABELS)
    data = pd.DataFrame(truth, columns=labels).assign(path=range(IMAGES), group=rng.choice(["a", "b"], IMAGES))
    guesses = [
        pd.DataFrame(truth ^ (rng.random(truth.shape) < 0.2), columns=labels).assign(path=range(IMAGES))
        for _ in range(2)
    ]
    found = unskew.compare({"target": labels, "columns": {"group": {"a": [], "b": []}}}, data, predictions=guesses)
    lowest = min(each.methods[0].scores.p_values["group"] for each in found.labels.values())
    return lowest < ALPHA, lowest / LABELS < ALPHA, found.decision == "better", found.decision == "worse"


print(f"| {LABELS} fair labels, {IMAGES} images | Runs | 95% interval, % |\n|---|---|---|")
names = "Bias is found", "The same without the correction", "An equal model is `better`", "An equal model is `worse`"
for name, hits in zip(names, np.sum([simulated(seed) for seed in range(options.trials)], axis=0), strict=True):
    row(name, hits, options.trials)

celeba = options.data / "celeba"
task = {
    "target": [column for column in load_data(celeba).table.columns if column not in ("path", "split", "Male")],
    "columns": {"gender": {"female": [], "male": []}},
    "data": {"gender": {"column": "Male", "codes": {"-1": "female", "1": "male"}}},
}
print(f"\n| CelebA, {len(task['target'])} labels | Mean worst group | Mean average | Better | Worse | Decision |")
print("|---" * 6 + "|")
for entry in unskew.compare(task, celeba, method="anchored").methods:
    counts = [[*entry.decisions.values()].count(each) if entry.decisions else "" for each in ("better", "worse")]
    rates = [f"{100 * each.value:.1f}" for each in (entry.worst_group, entry.average)]
    print(f"| {entry.level or entry.method} | {' | '.join(map(str, [*rates, *counts, entry.decision or '']))} |")
