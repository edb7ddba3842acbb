"""Every way of fixing a detector, on the same images."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from unskew.data.dataset import Dataset
from unskew.errors import UnskewError
from unskew.jobs.detect.fix import Trial
from unskew.jobs.detect.model import Subject
from unskew.jobs.detect.samples import Scenes
from unskew.jobs.detect.scoring import Scored
from unskew.jobs.fixes import seen_by_fits
from unskew.jobs.provenance import provenance
from unskew.jobs.run import LEVELS, FixOptions, Run, require_choice, require_rows
from unskew.measure.detection_change import compare_detectors
from unskew.methods.detect import DETECT_METHODS
from unskew.results.detect import DetectComparison, DetectEntry, caution, comparison_verdict
from unskew.results.wording import two_models
from unskew.tasks.detect import DetectTask


def compare(
    task: DetectTask, dataset: Dataset, run: Run, options: FixOptions, names: tuple[str, ...], against: Any
) -> DetectComparison:
    if against is not None:
        return _two_models(task, dataset, run, against)
    for name in names:
        require_choice("method", name, DETECT_METHODS)
    require_rows(dataset, "test")
    trial, entries, notes, tables = Trial(task, dataset, run, options), [], [], []
    with trial.subject.finder as finder:
        for name, method in DETECT_METHODS.items():
            if names and name not in names:
                continue
            if not names and method.needs_faces and options.faces is None:
                notes.append(f"{name} was not run: it needs --faces.")
            elif not names and LEVELS.index(method.needs) > LEVELS.index(trial.level):
                notes.append(f"{name} was not run: it needs labelled images to fit on.")
            else:
                result = trial.fix(name)
                assert result.baseline and result.scores and result.change
                worded = method.needs_group_words or task.group_words != "none"
                entries.append(
                    DetectEntry(
                        method=name,
                        needs=method.needs,
                        group_words=worded,
                        baseline=result.baseline,
                        scores=result.scores,
                        change=result.change,
                    )
                )
                notes += [note if note.startswith("Left out") else f"{name}: {note}" for note in result.notes]
                tables.append(result.samples["prediction"].rename(f"prediction_{name}"))
    if not entries or trial.scenes is None:
        raise UnskewError("No method can run on this data.")
    return DetectComparison(
        verdict=comparison_verdict(entries),
        notes=list(dict.fromkeys(notes)),
        methods=entries,
        samples=pd.concat([result.samples.iloc[:, :3], *tables], axis=1),
        provenance=provenance(
            task, run, finder, level=trial.level, **trial.scenes.provenance(trial.scenes.images.digests)
        ),
    )


def _two_models(task: DetectTask, dataset: Dataset, run: Run, against: Any) -> DetectComparison:
    scenes = Scenes.select(task, dataset, run)
    true_boxes, digests = scenes.true_boxes(scenes.upright), scenes.images.digests
    subjects, scored = [Subject.open(each) for each in (run, replace(run, model=against))], []
    for subject in subjects:
        with subject.finder:
            wordings, threshold = subject.wordings(task, scenes.objects.names), subject.threshold(task)
            found = subject.detect(scenes.images, scenes.groups, wordings, subject.remedy, threshold)
        scored.append(Scored(scenes, found, true_boxes, threshold, run.seed))
    (first, second), names = scored, [each.name for each in subjects]
    change = compare_detectors(
        first.peaks,
        second.peaks + (first.threshold - second.threshold),  # each is held to its own threshold
        scenes.truth,
        first.threshold,
        floor=first.scores.noise_floor,
        aps=(first.ap, second.ap),
        seconds=np.full((len(digests), 2), np.nan),  # two runs' times, perhaps cached ones, do not compare
        folds=None,
        seed=run.seed,
    )
    matched = change.bias_vl_at_baseline_recall
    scores = second.scores.model_copy(update={"bias_vl_at_baseline_recall": first.scores.bias_vl + matched.value})
    entry = DetectEntry(
        method=names[1], needs="text", group_words=task.group_words != "none", baseline=first.scores, scores=scores,
        change=change,
    )  # fmt: skip
    verdict = two_models("At equal recall, BiasVL", names[0], names[1], first.scores.bias_vl, matched)
    return DetectComparison(
        verdict=f"{verdict}{caution(first.scores)}.",
        notes=first.notes() + seen_by_fits(subjects, digests),
        first_model=names[0],
        methods=[entry],
        samples=first.table().assign(prediction_against=second.table()["prediction"]),
        provenance=provenance(task, run, subjects[0].finder, **scenes.provenance(digests)),
    )
