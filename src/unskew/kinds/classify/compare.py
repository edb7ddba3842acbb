"""Every way of fixing a classifier, or two models, on the same images."""

from contextlib import ExitStack

import numpy as np

from unskew.arrays import Ints
from unskew.data.dataset import Dataset
from unskew.kinds.classify import measures as groups
from unskew.kinds.classify.close_calls import Answers, decide
from unskew.kinds.classify.fix import ClassifyTrial, tradeoff
from unskew.kinds.classify.methods import METHODS
from unskew.kinds.classify.model import ClassifySubject
from unskew.kinds.classify.report import ClassifyEntry
from unskew.kinds.classify.result import ClassifyComparison
from unskew.kinds.classify.task import ClassifyTask
from unskew.options import Level
from unskew.results.measured import Measured
from unskew.workflow.decision import Tradeoff, judge, judge_best
from unskew.workflow.holdout import LEVELS
from unskew.workflow.measuring import measure_change
from unskew.workflow.run import Run
from unskew.workflow.subject import seen_by_fits


def compare(task: ClassifyTask, dataset: Dataset, run: Run) -> ClassifyComparison:
    trial, notes, against = ClassifyTrial(task, dataset, run), list[str](), run.against
    trial.holdout.require_tested()
    samples = trial.samples
    assert samples is not None
    found: list[tuple[str, Level | None, Ints]] = []
    subjects = [trial.subject, *([] if against is None else [ClassifySubject(against, run.hardware)])]
    measured: list[Measured] = []

    def measure(before: Answers, after: Answers, folds: Ints | None, name: str) -> None:
        measured.extend(measure_change(task, run, lambda: (trial.table(before), trial.table(after)), folds, name))

    with ExitStack() as sessions:
        # The teacher serves the fit at `unlabelled` even where every image has a label.
        highest = trial.holdout.level(run.uses)
        sessions.enter_context(trial.with_teacher("text" if highest == "text" else "unlabelled"))
        as_given, next_step = [], ""
        for subject in subjects:
            sessions.enter_context(subject.session)
            (answers,) = decide(subject.session, samples.images, [subject.classifier(task)]).answers
            zero_shot = subject.fixed is None and against is None and not subject.session.head
            found.append(("zero-shot" if zero_shot else subject.name, None, answers.classes))
            as_given.append(answers)
        if against is not None:
            measure(as_given[0], as_given[1], None, "the second model")
        for fitted in trial.fit_each(notes) if against is None else ():
            before, after, _ = trial.answers(fitted)
            found.append((fitted.method, fitted.guard.level, after.classes))
            next_step = trial.next_step(fitted) if fitted.method == METHODS.default or not next_step else next_step
            measure(before, after, fitted.fold_numbers, f"{fitted.method} with --uses {fitted.guard.level}")
        prompts = trial.subject.prompts(task)

    tod = {level: predictions for name, level, predictions in found if name == "tod"}
    entries: list[ClassifyEntry] = []
    tradeoffs: dict[str, Tradeoff] = {}
    for name, level, predictions in sorted(found, key=lambda each: -1 if each[1] is None else LEVELS.index(each[1])):
        rival = None if level is None or name == "tod" else tod.get(level, tod.get("text"))
        scores, change, decision = groups.score(samples.labels, predictions, samples.train), None, None
        if entries:
            change = groups.compare(samples.labels, found[0][2], predictions, samples.train)
            spoken = f"{name} with --uses {level}" if level else "the second model"
            tradeoffs[spoken] = tradeoff(entries[0].scores, scores, change)
            decision = judge(tradeoffs[spoken]).decision
        entries.append(
            ClassifyEntry(
                method=name,
                level=level,
                default=name == METHODS.default,
                decision=decision,
                scores=scores,
                change=change,
                against_tod=None if rival is None else groups.compare(samples.labels, rival, predictions).worst_group,
            )
        )
    classes, digests, best = np.array(task.classes, dtype=object), samples.images.digests, judge_best(tradeoffs)
    columns = {f"prediction_{name}_{level or 'model'}": classes[predictions] for name, level, predictions in found[1:]}
    notes += seen_by_fits(subjects, digests)
    return ClassifyComparison(
        decision=best.decision,
        verdict=f"{best.verdict} {next_step}".rstrip(),
        notes=samples.notes(entries[0].scores, digests) + notes,
        methods=entries,
        measures=measured,
        samples=samples.table(found[0][2], **columns),
        provenance=trial.provenance(level=highest if against is None else None, prompts=prompts),
    )
