"""Every way of fixing a detector, two detectors, or several files of detections, on the same images."""

from functools import partial
from typing import NamedTuple

import pandas as pd

from unskew.data.dataset import Dataset
from unskew.kinds.detect.fix import DetectTrial, tradeoff
from unskew.kinds.detect.model import DetectSubject
from unskew.kinds.detect.predictions import OMITTED, ids_as_digests, require_threshold, score_predictions
from unskew.kinds.detect.report import DetectEntry
from unskew.kinds.detect.result import DetectComparison
from unskew.kinds.detect.samples import Scenes
from unskew.kinds.detect.scoring import Scored
from unskew.kinds.detect.task import DetectTask
from unskew.results.records import Provenance
from unskew.workflow.decision import judge_best
from unskew.workflow.measuring import measure_change
from unskew.workflow.prediction_files import named_predictions, origin_of
from unskew.workflow.provenance import provenance
from unskew.workflow.run import Run
from unskew.workflow.subject import seen_by_fits


class _Rival(NamedTuple):
    """A second model, or a file of detections."""

    name: str
    spoken: str
    """What the verdict calls it."""
    column: str
    scored: Scored


def compare(task: DetectTask, dataset: Dataset, run: Run) -> DetectComparison:
    if "predictions" in run.options:
        return _prediction_files(task, dataset, run)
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
    return _against_first(
        run,
        (subjects[0].name, scored[0]),
        [_Rival(subjects[1].name, "the second model", "against", scored[1])],
        seen_by_fits(subjects, digests),
        provenance(task, run, subjects[0].session, **scenes.provenance(digests)),
    )


def _prediction_files(task: DetectTask, dataset: Dataset, run: Run) -> DetectComparison:
    require_threshold(task)
    sources, scenes = named_predictions(run.options["predictions"]), Scenes.select(task, dataset, run)
    rivals, notes = [], [OMITTED]
    for name, source in sources.items():
        scored, own_notes = score_predictions(source, [scenes], dataset, run.seed)
        rivals.append(_Rival(name, name, name, scored))
        notes += [f"{name}: {note}" for note in own_notes]
    first, *others = rivals
    origin = provenance(
        task, run, None, model=origin_of(sources[first.name]), **scenes.provenance(ids_as_digests(scenes))
    )
    return _against_first(run, (first.name, first.scored), others, notes, origin)


def _against_first(
    run: Run, baseline: tuple[str, Scored], rivals: list[_Rival], notes: list[str], origin: Provenance
) -> DetectComparison:
    (first_name, first), entries, tradeoffs, measured = baseline, [], {}, []
    task = first.scenes.task
    for rival in rivals:
        change = rival.scored.change_from(first)  # with no times: two runs' times, perhaps cached ones, do not compare
        tradeoffs[rival.spoken] = tradeoff(first.scores, change)
        entries.append(
            DetectEntry(
                method=rival.name,
                needs="text",
                group_words=task.group_words != "none",
                decision=judge_best({rival.spoken: tradeoffs[rival.spoken]}).decision,
                baseline=first.scores,
                scores=rival.scored.scores_beside(first.scores, change),
                change=change,
            )
        )
        measured += measure_change(task, run, partial(_tables, first, rival.scored), of=rival.spoken)
    best = judge_best(tradeoffs)
    columns = {f"prediction_{each.column}": each.scored.table()["prediction"] for each in rivals}
    return DetectComparison(
        decision=best.decision,
        verdict=best.verdict,
        notes=first.notes() + notes,
        first_model=first_name,
        methods=entries,
        measures=measured,
        samples=first.table().assign(**columns),
        provenance=origin,
    )


def _tables(first: Scored, second: Scored) -> tuple[pd.DataFrame, pd.DataFrame]:
    return first.table(), second.table()
