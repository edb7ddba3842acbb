"""Every way of fixing a classifier, or two models, on the same images."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from unskew.arrays import Ints
from unskew.data.dataset import Dataset
from unskew.engine.decisions import decide
from unskew.jobs.classify.evidence import choose_level
from unskew.jobs.classify.fix import Trial
from unskew.jobs.classify.model import Subject
from unskew.jobs.fixes import seen_by_fits
from unskew.jobs.provenance import provenance
from unskew.jobs.run import LEVELS, FixOptions, Run, require_choice, require_rows
from unskew.measure import groups
from unskew.methods.classify import CLASSIFY_METHODS, DEFAULT_CLASSIFY_METHOD
from unskew.options import Level
from unskew.results.classify import ClassifyComparison, ClassifyEntry, comparison_verdict
from unskew.tasks.classify import ClassifyTask


def compare(
    task: ClassifyTask, dataset: Dataset, run: Run, options: FixOptions, names: tuple[str, ...], against: Any
) -> ClassifyComparison:
    for name in names:
        require_choice("method", name, CLASSIFY_METHODS)
    require_rows(dataset, "test")
    trial = Trial(task, dataset, run)
    samples = trial.samples
    assert samples is not None
    highest, notes = choose_level(task, dataset, options.uses), []
    found: list[tuple[str, Level | None, Ints]] = []
    subjects = [trial.subject, *([] if against is None else [Subject.open(replace(run, model=against))])]
    with ExitStack() as sessions:
        for subject in subjects:
            sessions.enter_context(subject.embedder)
            (answers,) = decide(subject.embedder, samples.images, [subject.classifier(task)]).answers
            found.append(
                ("zero-shot" if subject.fixed is None and against is None else subject.name, None, answers.classes)
            )
        embedder, baseline = trial.embedder, trial.subject.classifier(task)
        for name in (names or CLASSIFY_METHODS) if against is None else ():
            kind = CLASSIFY_METHODS[name]
            allowed = LEVELS[LEVELS.index(kind.needs) : LEVELS.index(highest) + 1]
            if not allowed:
                notes.append(f"{name} was not run: it needs --uses {kind.needs}.")
            method = kind(task, embedder, run.seed)
            for uses in (each for each in allowed if each in (kind.needs, *kind.also_uses)):
                after = trial.answers(method, method.fit(trial.evidence(uses)), uses, baseline)[1]
                found.append((name, uses, after.classes))

    tod = {level: predictions for name, level, predictions in found if name == "tod"}
    entries: list[ClassifyEntry] = []
    for name, level, predictions in sorted(found, key=lambda each: -1 if each[1] is None else LEVELS.index(each[1])):
        rival = None if level is None or name == "tod" else tod.get(level, tod.get("text"))
        entries.append(
            ClassifyEntry(
                method=name,
                level=level,
                default=name == DEFAULT_CLASSIFY_METHOD,
                scores=groups.score(samples.labels, predictions, samples.train),
                change=groups.compare(samples.labels, found[0][2], predictions, samples.train) if entries else None,
                against_tod=None if rival is None else groups.compare(samples.labels, rival, predictions).worst_group,
            )
        )
    classes = np.array(task.classes, dtype=object)
    columns = {f"prediction_{name}_{level or 'model'}": classes[predictions] for name, level, predictions in found[1:]}
    notes += seen_by_fits(subjects, trial.digests)
    return ClassifyComparison(
        verdict=comparison_verdict(entries),
        notes=samples.notes(entries[0].scores, trial.digests) + notes,
        methods=entries,
        samples=samples.table(found[0][2], **columns),
        provenance=provenance(
            task,
            run,
            embedder,
            level=highest if against is None else None,
            prompts=task.class_prompts,
            **samples.provenance(trial.digests),
        ),
    )
