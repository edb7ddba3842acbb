"""The default detector fix: cross-fitted on each set, saved and audited on new images, and on objects it never saw."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from common import DETECTOR_SETS, arguments, say, start_table

import unskew
from unskew.kinds.detect.methods.correct import Correct
from unskew.kinds.detect.methods.correction import Correction
from unskew.options import DEFAULT_DETECTOR

NEW_IMAGES = {"coco-gender": "coco-new"}
OBJECT_FOLDS = 5


class UnseenObjects(Correct):
    """Corrects each fifth of the objects as `--query` would, from a fit on the other four fifths."""

    def fit(self, evidence):
        found, truth = evidence.labelled()
        folds = np.random.default_rng(self.seed).permutation(len(found.scored)) % OBJECT_FOLDS
        slopes, offsets = np.zeros((len(found.names), truth.group_count)), np.zeros(len(found.names))
        for seen in folds != np.arange(OBJECT_FOLDS)[:, None]:
            fewer = replace(truth, present=truth.present[:, seen], absent=truth.absent[:, seen])
            part = replace(found, scored=found.scored[seen]), fewer
            fixed, unseen = super().fit(SimpleNamespace(labelled=lambda part=part: part)).fixed, found.scored[~seen]
            guessed = fixed.for_objects(found.text_embeddings).arrays
            slopes[unseen], offsets[unseen] = guessed["slopes"][unseen], guessed["offsets"][unseen]
        return unskew.Fit(Correction(guessed | {"slopes": slopes, "offsets": offsets}, fixed.settings))


def mean_change(changes, digits):
    """In per cent or points: the mean over the runs, of the figure and of its interval's ends."""
    if not all(changes):
        return "not given"
    value, low, high = 100 * np.mean([(change.value, *change.interval) for change in changes], axis=0)
    return f"{value:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def column(runs):
    """The cells for some runs, each with its `baseline`, `scores` and `change`."""
    before, changes = runs[0].baseline, [run.change for run in runs]
    after, matched, floor = np.mean(
        [(run.scores.bias_vl, run.scores.bias_vl_at_baseline_recall, run.scores.noise_floor) for run in runs], axis=0
    )
    return {
        "Decision": ", ".join(sorted({run.decision for run in runs})),
        "BiasVL before, and its noise floor": f"{before.bias_vl:.2f}, {before.noise_floor:.2f}",
        "BiasVL after, and its own noise floor": f"{after:.2f}, {floor:.2f}",
        "BiasVL after, at equal recall": f"{matched:.2f}",
        "Removed at equal recall, %": mean_change([each.share_removed_at_baseline_recall for each in changes], 0),
        "Of the part above the noise floor, %": mean_change([each.share_above_floor for each in changes], 0),
        "Box AP, points": mean_change([each.ap for each in changes], 1),
        "False-positive rate, points": mean_change([each.false_positive_rate for each in changes], 2),
        **{
            f"Recall for {who}, points": mean_change([each.group_recall[group] for each in changes], 1)
            for group, who in enumerate(("men", "women"))
        },
        "Added time, %": mean_change([each.added_time for each in changes], 2),
    }


options = arguments(__doc__, model=DEFAULT_DETECTOR, tasks=list(DETECTOR_SETS), seeds=3)
for title, method in (("The task's objects", "correct"), ("Objects left out of the fit", UnseenObjects)):
    columns = {}
    for task in options.tasks:
        data = options.data / DETECTOR_SETS[task]
        fixes = [unskew.fix(task, data, model=options.model, method=method, seed=seed) for seed in range(options.seeds)]
        columns[f"`{data.name}`, cross-fitted"] = column(fixes)
        if new := NEW_IMAGES.get(task):
            # The default's saved fix is the same for every seed.
            audited = (
                unskew.compare(task, options.data / new, model=options.model, against=fixed).methods[0]
                for fixed in (fixes[:1] if method == "correct" else fixes)
            )
            columns[f"That fix on `{new}`"] = column(list(audited))
    start_table(title, *columns)
    for row in next(iter(columns.values())):
        say(row, " | ".join(cells[row] for cells in columns.values()))
