"""Every way of fixing a classifier, or two models, on the same images."""

from contextlib import ExitStack

import numpy as np

from unskew.arrays import Ints
from unskew.data.dataset import Dataset
from unskew.kinds.classify import measures as groups
from unskew.kinds.classify.close_calls import decide
from unskew.kinds.classify.fix import ClassifyTrial, tradeoff
from unskew.kinds.classify.methods import METHODS
from unskew.kinds.classify.model import ClassifySubject
from unskew.kinds.classify.report import ClassifyEntry
from unskew.kinds.classify.result import ClassifyComparison
from unskew.kinds.classify.task import ClassifyTask
from unskew.options import Level
from unskew.workflow.decision import Tradeoff, judge, judge_best
from unskew.workflow.holdout import LEVELS
from unskew.workflow.run import Run
from unskew.workflow.subject import seen_by_fits


def compare(task: ClassifyTask, dataset: Dataset, run: Run) -> ClassifyComparison:
    trial, notes, against = ClassifyTrial(task, dataset, run), list[str](), run.against
    trial.holdout.require_tested()
    samples = trial.samples
    assert samples is not None
    found: list[tuple[str, Level | None, Ints]] = []
    subjects = [trial.subject, *([] if against is None else [ClassifySubject(against, run.hardware)])]
    with ExitStack() as sessions:
        for subject in subjects:
            sessions.enter_context(subject.session)
            (answers,) = decide(subject.session, samples.images, [subject.classifier(task)]).answers
            found.append(
                ("zero-shot" if subject.fixed is None and against is None else subject.name, None, answers.classes)
            )
        for fitted in trial.fit_each(notes) if against is None else ():
            found.append((fitted.method, fitted.guard.level, trial.answers(fitted)[1].classes))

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
        verdict=best.verdict,
        notes=samples.notes(entries[0].scores, digests) + notes,
        methods=entries,
        samples=samples.table(found[0][2], **columns),
        provenance=trial.provenance(
            level=trial.holdout.level(run.uses) if against is None else None, prompts=task.class_prompts
        ),
    )
