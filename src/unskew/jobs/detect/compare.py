"""Every way of fixing a detector, or two detectors, on the same images."""

from dataclasses import replace
from typing import Any

import pandas as pd

from unskew.data.dataset import Dataset
from unskew.jobs.detect.fix import DetectTrial, tradeoff
from unskew.jobs.detect.model import Subject
from unskew.jobs.detect.samples import Scenes
from unskew.jobs.detect.scoring import Scored
from unskew.jobs.fixes import seen_by_fits
from unskew.jobs.provenance import provenance
from unskew.jobs.run import FixOptions, Run, require_choice
from unskew.methods.detect import DETECT_METHODS
from unskew.results.detect import DetectComparison, DetectEntry
from unskew.tasks.detect import DetectTask
from unskew.workflow.decision import judge_best
from unskew.workflow.holdout import allows


def compare(
    task: DetectTask, dataset: Dataset, run: Run, options: FixOptions, names: tuple[str, ...], against: Any
) -> DetectComparison:
    if against is not None:
        return _two_models(task, dataset, run, against)
    for name in names:
        require_choice("method", name, DETECT_METHODS)
    trial, outcomes, notes = DetectTrial(task, dataset, run, options), {}, []
    trial.holdout.require_tested()
    level = trial.holdout.level(options.uses)
    with trial.finder:
        for name, method in DETECT_METHODS.items():
            if names and name not in names:
                continue
            if not names and method.needs_faces and options.faces is None:
                notes.append(f"{name} was not run: it needs --faces.")
            elif not names and not allows(level, method.needs):
                notes.append(f"{name} was not run: it needs labelled images to fit on.")
            else:
                fitted = trial.fit_for_testing(name, level)
                outcomes[name] = trial.test(name, fitted.fit, fitted.folds)
                notes += [f"{name}: {finding}" for finding in fitted.fit.report.findings]
    for name, outcome in outcomes.items():
        shared = [note for note in outcome.notes if all(note in other.notes for other in outcomes.values())]
        notes += [note if note in shared else f"{name}: {note}" for note in outcome.notes]
    best, tables = judge_best({name: each.tradeoff for name, each in outcomes.items()}), {}
    entries = []
    for name, outcome in outcomes.items():
        figures = {key: outcome.fields[key] for key in ("baseline", "scores", "change")}
        worded, decision = trial.worded_for(name).group_words != "none", outcome.judgement.decision
        entries.append(
            DetectEntry(method=name, needs=DETECT_METHODS[name].needs, group_words=worded, decision=decision, **figures)
        )
        tables[f"prediction_{name}"] = outcome.fields["samples"]["prediction"]
    return DetectComparison(
        decision=best.decision,
        verdict=best.verdict,
        notes=list(dict.fromkeys(notes)) + trial.holdout.account_for_fitting(),
        methods=entries,
        samples=pd.concat([outcome.fields["samples"].iloc[:, :3], pd.DataFrame(tables)], axis=1),
        provenance=trial.provenance(level=level),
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
    first, second = scored
    change = second.change_from(first)  # with no times: two runs' times, perhaps cached ones, do not compare
    judgement = judge_best({"the second model": tradeoff(first.scores, change)})
    entry = DetectEntry(
        method=subjects[1].name,
        needs="text",
        group_words=task.group_words != "none",
        decision=judgement.decision,
        baseline=first.scores,
        scores=second.scores_beside(first.scores, change),
        change=change,
    )
    return DetectComparison(
        decision=judgement.decision,
        verdict=judgement.verdict,
        notes=first.notes() + seen_by_fits(subjects, digests),
        first_model=subjects[0].name,
        methods=[entry],
        samples=first.table().assign(prediction_against=second.table()["prediction"]),
        provenance=provenance(task, run, subjects[0].finder, **scenes.provenance(digests)),
    )
