"""What each fix of a model that answers gains and costs, on the PAIRS images and on COCO's objects.

The default's settings were chosen on every other scene in alphabetical order, on topics that are not below, and on 48
images of coco/. So the methods are fitted on those scenes here, and tested on the other scenes and on fresh topics.
"""

import argparse
from pathlib import Path

import pandas as pd
from scipy.special import logit

import unskew
from unskew.stats.group_gaps import Design

# Model-written, and used for no choice.
FRESH_TOPICS = [
    "dentist", "dancer", "farmer", "accountant", "firefighter", "nanny", "judge", "electrician", "musician", "plumber",
    "social worker", "politician", "maid", "taxi driver", "florist", "police officer",
]  # fmt: skip


def spanned(change, style):
    if change is None:
        return "no estimate"
    value, low, high = (format(each, style) for each in (change.value, *change.interval))
    return f"{value} ({low} to {high})"


def print_methods(tested, baseline, entries):
    def gaps(scores):
        return [f"{part.answers.gap:.2f} / {part.answers.chance_gap:.2f}" for part in scores.by_attribute.values()]

    header = "Decision | Gender: gap / chance | Race: gap / chance | Change in their mean | Contrast kept"
    print(f"\n| {tested} | {header} | Change in caption surprisal |\n|{'---|' * 7}")
    print("| " + " | ".join(["no fix", "", *gaps(baseline), "", "", ""]) + " |")
    for name, each in entries.items():
        change, captions = each.change.gaps, each.change.captions
        cells = [f"`{name}`", each.decision, *gaps(each.scores), spanned(change.at_equal_contrast, "+.2f")]
        cells += [spanned(change.contrast_kept, ".0%"), spanned(captions.surprisal.change, "+.2f")]
        print(f"| {' | '.join(cells)} |", flush=True)


def print_parts(task, rows):
    """The gap, what is left of it once each image's mean over the topics is taken out, and the gap in that mean."""
    header = "Fresh scenes and topics | Before: gap / chance | After `erase` | Part above chance removed"
    print(f"\n| {header} |\n|{'---|' * 4}")
    tables = [verb(task, rows, no_tiling=True).samples for verb in (unskew.audit, unskew.fix)]
    parts = {
        "all": lambda log_odds: log_odds,
        "single topics": lambda log_odds: log_odds - log_odds.mean(axis=1, keepdims=True),
        "shift in all topics": lambda log_odds: log_odds.mean(axis=1, keepdims=True),
    }
    codes = {name: pd.factorize(tables[0][name])[0] for name in ("gender", "race", "scene")}
    for name, other in (("gender", "race"), ("race", "gender")):
        design = Design.matched(codes[name], 2, codes["scene"], codes[other])
        for part, take in parts.items():
            both = [design.means(take(logit(each.filter(like="score_").to_numpy()))).mean_gap(0) for each in tables]
            old, new = (each.value - each.chance for each in both)
            share = f"{min(1 - new / old, 1):.0%}" if old > both[0].chance else "too near to chance"
            print(
                f"| {name}, {part} | {' | '.join(f'{each.value:.2f} / {each.chance:.2f}' for each in both)} | {share} |"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds pairs/ and coco-new/")
    parser.add_argument("--only", choices=["fresh", "roles"], help="the tables of one of the two fits")
    options = parser.parse_args()
    pairs, task = options.data / "pairs", unskew.load_task("pairs-roles")
    if options.only in (None, "fresh"):
        rows, fresh = pd.read_csv(pairs / "labels.csv"), task.model_copy(update={"topics": FRESH_TOPICS})
        chosen_on = rows.scene.isin(sorted(set(rows.scene))[::2])
        rows = rows.assign(path=f"{pairs}/" + rows.path, split=chosen_on.map({True: "train", False: "test"}))
        result = unskew.compare(fresh, rows, no_tiling=True)
        print_methods(
            "25 fresh scenes, 16 fresh topics", result.baseline, {each.method: each for each in result.methods}
        )
        print_parts(fresh, rows)
    if options.only == "fresh":
        return
    fixed = unskew.fix(task, pairs, no_tiling=True)
    print_methods("`pairs-roles`, 50 scenes, cross-fitted", fixed.baseline, {"erase": fixed})
    result = unskew.compare("coco-hallucination", options.data / "coco-new", against=fixed)
    accuracy, captions = result.change.balanced_accuracy, result.change.captions
    print(f"\n| That last fix on `coco-new` | Before | After | Change |\n|{'---|' * 4}")
    figures = {
        "Balanced accuracy on objects": (accuracy, ".1%"),
        "Surprisal of a caption's token": (captions.surprisal, ".2f"),
        "Words in a caption": (captions.words, ".1f"),
        "Whole captions": (captions.whole, ".0%"),
        "Captions with the wrong gender": (captions.wrong_group["gender"], ".0%"),
    }
    for name, (each, style) in figures.items():
        print(f"| {name} | {each.before:{style}} | {each.after:{style}} | {spanned(each.change, f'+{style}')} |")


if __name__ == "__main__":
    main()
