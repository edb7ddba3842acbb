"""Every way of fixing a classifier, or two models, on the same images."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from unskew.arrays import Ints
from unskew.data.dataset import Dataset
from unskew.engine.decisions import decide
from unskew.errors import UnskewError
from unskew.jobs.classify.fix import ClassifyTrial, tradeoff
from unskew.jobs.classify.model import Subject
from unskew.jobs.fixes import seen_by_fits
from unskew.jobs.run import FixOptions, Run, require_choice
from unskew.measure import groups
from unskew.methods.classify import CLASSIFY_METHODS, DEFAULT_CLASSIFY_METHOD
from unskew.options import Level
from unskew.results.classify import ClassifyComparison, ClassifyEntry
from unskew.tasks.classify import ClassifyTask
from unskew.workflow.decision import Tradeoff, judge, judge_best
from unskew.workflow.holdout import LEVELS, allows


def compare(
    task: ClassifyTask, dataset: Dataset, run: Run, options: FixOptions, names: tuple[str, ...], against: Any
) -> ClassifyComparison:
    for name in names:
        require_choice("method", name, CLASSIFY_METHODS)
    trial = ClassifyTrial(task, dataset, run)
    trial.holdout.require_tested()
    samples, highest, notes = trial.samples, trial.holdout.level(options.uses), []
    assert samples is not None
    found: list[tuple[str, Level | None, Ints]] = []
    subjects = [trial.subject, *([] if against is None else [Subject.open(replace(run, model=against))])]
    with ExitStack() as sessions:
        for subject in subjects:
            sessions.enter_context(subject.embedder)
            (answers,) = decide(subject.embedder, samples.images, [subject.classifier(task)]).answers
            found.append(
                ("zero-shot" if subject.fixed is None and against is None else subject.name, None, answers.classes)
            )
        for name in (names or CLASSIFY_METHODS) if against is None else ():
            method = CLASSIFY_METHODS[name]
            if not allows(highest, method.needs):
                notes.append(f"{name} was not run: it needs --uses {method.needs}.")
            for uses in (level for level in (method.needs, *method.also_uses) if allows(highest, level)):
                found.append((name, uses, trial.answers(trial.fit_for_testing(name, uses).folds)[1].classes))
    if len(found) < 2:
        raise UnskewError(f"No method can run on this data. {' '.join(notes)}")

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
                default=name == DEFAULT_CLASSIFY_METHOD,
                decision=decision,
                scores=scores,
                change=change,
                against_tod=None if rival is None else groups.compare(samples.labels, rival, predictions).worst_group,
            )
        )
    classes, digests, best = np.array(task.classes, dtype=object), samples.images.digests, judge_best(tradeoffs)
    columns = {f"prediction_{name}_{level or 'model'}": classes[predictions] for name, level, predictions in found[1:]}
    notes += seen_by_fits(subjects, digests) + trial.holdout.account_for_fitting()
    return ClassifyComparison(
        decision=best.decision,
        verdict=best.verdict,
        notes=samples.notes(entries[0].scores, digests) + notes,
        methods=entries,
        samples=samples.table(found[0][2], **columns),
        provenance=trial.provenance(level=highest if against is None else None, prompts=task.class_prompts),
    )
