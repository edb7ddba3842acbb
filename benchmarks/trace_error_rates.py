"""How often a trace's tests and intervals are wrong, on simulated answers to 20 topics whose truth is known.

One part of the simulated model carries 60% of what an intervention does, another only adds noise, and a third carries
all of it. The biased model's gap is 0.4 in log-odds for each topic.
"""

import argparse

import numpy as np
from common import start_table

from unskew.kinds.ask.trace import TopicOutcome
from unskew.stats.bias_vl import Truth
from unskew.stats.intervals import ALPHA
from unskew.tracing.effects import figures
from unskew.tracing.matching import MatchedTruth, matches

TOPICS, SHARE, GAP = 20, 0.6, 0.4


def simulate(images, matched, gap, seed):
    """Whether the total, the carrier and the idle part stand out, and whether each share's interval holds the truth."""
    rng, groups, scenes = np.random.default_rng([seed, images]), np.arange(images) % 2, np.arange(images) // 2
    shape = images, TOPICS + 1  # the last value is the options' probability, which counts for no gap
    counted = np.broadcast_to(np.arange(TOPICS + 1) < TOPICS, shape)
    # Most of an image's noise is shared by all its topics, as SmolVLM's is.
    before = rng.normal(0, 0.7, (images, 1)) + rng.normal(0, 0.4, shape)
    before += gap * np.outer(groups, rng.choice([-1, 1], TOPICS + 1))
    if matched:
        before += rng.normal(0, 2, shape)[scenes]
        truth = MatchedTruth(np.zeros(shape, bool), counted, groups, 2, scenes, scenes)
        after = before[matches(groups, scenes, seed)]
    else:  # masking that blinds the model, which halves every difference
        truth, after = Truth(np.zeros(shape, bool), counted, groups, 2), before / 2
    parts = [before + share * (after - before) + rng.normal(0, 0.1, shape) for share in (SHARE, 0, 1)]
    base, *others = figures([before, after, *parts], TopicOutcome(truth), seed)
    total, carried, nothing, everything = (base - each for each in others)
    found = total.stands_out() and base.p_value() < ALPHA
    intervals = {SHARE: carried.share_of(total)[1], 1: everything.share_of(total)[1]}
    covered = (found and low <= share <= high for share, (low, high) in intervals.items())
    return found, found and carried.stands_out(), found and nothing.stands_out(), *covered


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    start_table(
        "Model", "Images", "A route is traced", "The carrier is named", "The idle part is named", "60% is covered",
        "100% is covered",
    )  # fmt: skip
    for gap in (0, GAP):
        for images, matched in ((40, True), (100, True), (100, False)):
            rates = np.mean([simulate(images, matched, gap, seed) for seed in range(runs)], axis=0)
            cells = [f"{rate:.1%}" for rate in rates[:3]] + [
                f"{each / rates[0]:.1%}" if gap else "–" for each in rates[3:]
            ]
            design = "matched" if matched else "masked"
            print(f"| {'biased' if gap else 'fair'} | {images}, {design} | {' | '.join(cells)} |", flush=True)
