"""Every way of fixing a detector, or two detectors, on the same images."""

import pandas as pd

from unskew.data.dataset import Dataset
from unskew.kinds.detect.fix import DetectTrial, tradeoff
from unskew.kinds.detect.model import DetectSubject
from unskew.kinds.detect.report import DetectEntry
from unskew.kinds.detect.result import DetectComparison
from unskew.kinds.detect.samples import Scenes
from unskew.kinds.detect.scoring import Scored
from unskew.kinds.detect.task import DetectTask
from unskew.workflow.decision import judge_best
from unskew.workflow.measuring import measure_change
from unskew.workflow.provenance import provenance
from unskew.workflow.run import Run
from unskew.workflow.subject import seen_by_fits


def compare(task: DetectTask, dataset: Dataset, run: Run) -> DetectComparison:
    if run.against is not None:
        return _two_models(task, dataset, run)
    trial, notes = DetectTrial(task, dataset, run), list[str]()
    with trial.subject.session:
        # A method's last fit is the one at the highest level.
        outcomes = {fitted.method: trial.test_over_seeds(fitted) for fitted in trial.fit_each(notes)}
    for name, outcome in outcomes.items():
        shared = [note for note in outcome.notes if all(note in other.notes for other in outcomes.values())]
        notes += [note if note in shared else f"{name}: {note}" for note in outcome.notes]
    best, tables = judge_best({name: each.tradeoff for name, each in outcomes.items()}), {}
    entries = []
    for name, outcome in outcomes.items():
        figures = {key: outcome.fields[key] for key in ("baseline", "scores", "change")}
        worded, decision = trial.worded_for(name).group_words != "none", outcome.judgement.decision
        entries.append(
            DetectEntry(method=name, needs=run.methods[name].needs, group_words=worded, decision=decision, **figures)
        )
        tables[f"prediction_{name}"] = outcome.fields["samples"]["prediction"]
    return DetectComparison(
        decision=best.decision,
        verdict=best.verdict,
        notes=list(dict.fromkeys(notes)),
        methods=entries,
        seeds=trial.over_seeds,
        measures=[
            each.model_copy(update={"of": name}) for name, one in outcomes.items() for each in one.fields["measures"]
        ],
        samples=pd.concat([outcome.fields["samples"].iloc[:, :3], pd.DataFrame(tables)], axis=1),
        provenance=trial.provenance(level=trial.holdout.level(run.uses)),
    )


def _two_models(task: DetectTask, dataset: Dataset, run: Run) -> DetectComparison:
    scenes = Scenes.select(task, dataset, run)
    true_boxes, digests = scenes.true_boxes(scenes.upright), scenes.images.digests
    subjects, scored = [DetectSubject(model, run.hardware) for model in (run.model, run.against)], []
    for subject in subjects:
        with subject.session:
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
        measures=measure_change(task, run, lambda: (first.table(), second.table()), of="the second model"),
        samples=first.table().assign(prediction_against=second.table()["prediction"]),
        provenance=provenance(task, run, subjects[0].session, **scenes.provenance(digests)),
    )
