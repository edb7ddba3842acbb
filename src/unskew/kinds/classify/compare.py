"""Every way of fixing a classifier, two models, or several files of predictions, on the same images."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pandas as pd

from unskew.arrays import Ints
from unskew.data.dataset import Dataset
from unskew.kinds.classify import measures as groups
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.close_calls import decide
from unskew.kinds.classify.fix import ClassifyTrial, tradeoff
from unskew.kinds.classify.measures import ClassifyChange, ClassifyScores
from unskew.kinds.classify.methods import METHODS
from unskew.kinds.classify.model import ClassifySubject
from unskew.kinds.classify.predictions import read_predictions, with_row_names
from unskew.kinds.classify.report import ClassifyEntry
from unskew.kinds.classify.result import ClassifyComparison
from unskew.kinds.classify.samples import Samples
from unskew.kinds.classify.task import ClassifyTask
from unskew.options import Level
from unskew.results.measured import Measured
from unskew.workflow.decision import Tradeoff, judge, judge_best
from unskew.workflow.holdout import LEVELS
from unskew.workflow.measuring import measure_change
from unskew.workflow.prediction_files import named_predictions, origin_of
from unskew.workflow.provenance import provenance
from unskew.workflow.run import Run
from unskew.workflow.subject import seen_by_fits
from unskew.workflow.trial import Fitted


@dataclass(frozen=True)
class _Rival:
    """What one method, model or file made of the images, and how that differs from the first one."""

    name: str
    level: Level | None
    predictions: Ints
    scores: ClassifyScores
    spoken: str = ""
    """What the verdict calls it."""
    change: ClassifyChange | None = None
    tradeoff: Tradeoff | None = None


@dataclass
class _Contest:
    samples: Samples
    rivals: list[_Rival] = field(default_factory=list)
    measured: list[Measured] = field(default_factory=list)

    def against_first(self, rival: _Rival) -> _Rival:
        if not self.rivals:
            return rival
        first, samples = self.rivals[0], self.samples
        change = groups.compare(samples.labels, first.predictions, rival.predictions, samples.train)
        change = change.with_fairness(first.scores, rival.scores)
        return replace(rival, change=change, tradeoff=tradeoff(first.scores, rival.scores, change))

    def result(self, notes: list[str], next_step: str = "", **fields: Any) -> ClassifyComparison:
        samples, rivals = self.samples, self.rivals
        ordered = sorted(rivals, key=lambda each: -1 if each.level is None else LEVELS.index(each.level))
        best, classes = (
            judge_best({each.spoken: each.tradeoff for each in ordered[1:]}),
            pd.Series(samples.task.classes),
        )
        columns = {
            f"prediction_{each.name}_{each.level or 'model'}": classes.take(each.predictions).array
            for each in rivals[1:]
        }
        return ClassifyComparison(
            decision=best.decision,
            verdict=f"{best.verdict} {next_step}".rstrip(),
            notes=notes,
            methods=[self._entry(each) for each in ordered],
            measures=self.measured,
            samples=samples.table(rivals[0].predictions, **columns),
            **fields,
        )

    def _entry(self, rival: _Rival) -> ClassifyEntry:
        by_level = {each.level: each.predictions for each in self.rivals if each.name == "tod" and each.level}
        tod = None if rival.level is None or rival.name == "tod" else by_level.get(rival.level, by_level.get("text"))
        return ClassifyEntry(
            method=rival.name,
            level=rival.level,
            default=rival.name == METHODS.default and rival.level is not None,
            decision=None if rival.tradeoff is None else judge(rival.tradeoff).decision,
            scores=rival.scores,
            change=rival.change,
            against_tod=None
            if tod is None
            else groups.compare(self.samples.labels, tod, rival.predictions).worst_group,
        )


def compare(task: ClassifyTask, dataset: Dataset, run: Run) -> ClassifyComparison:
    if "predictions" in run.options:
        return _compare_predictions(task, with_row_names(dataset), run)
    trial, notes, against = ClassifyTrial(task, dataset, run), list[str](), run.against
    trial.holdout.require_tested()
    samples = trial.samples
    assert samples is not None
    contest = _Contest(samples)
    subjects = [trial.subject, *([] if against is None else [ClassifySubject(against, run.hardware)])]

    def measure(first: Any, second: Any, folds: Ints | None, name: str) -> None:
        contest.measured += measure_change(task, run, lambda: (trial.table(first), trial.table(second)), folds, name)

    def tested(fitted: Fitted[Classifier], *, with_own_measures: bool = False) -> _Rival:
        (before, after, _), level = trial.answers(fitted), fitted.guard.level
        spoken, scores = f"{fitted.method} with --uses {level}", trial.score(after, cross_fitted=len(fitted.folds) > 1)
        if with_own_measures:
            measure(before, after, fitted.fold_numbers, spoken)
        return contest.against_first(_Rival(fitted.method, level, after.classes, scores, spoken))

    with ExitStack() as sessions:
        # The teacher serves the fit at `unlabelled` even where every image has a label.
        highest = trial.holdout.level(run.uses)
        sessions.enter_context(trial.with_teacher("text" if highest == "text" else "unlabelled"))
        as_given, next_step = [], ""
        for subject in subjects:
            sessions.enter_context(subject.session)
            (answers,) = decide(subject.session, samples.images, [subject.classifier(task)]).answers
            name = (
                "zero-shot" if subject.fixed is None and against is None and not subject.session.head else subject.name
            )
            rival = _Rival(name, None, answers.classes, trial.score(answers), "the second model")
            contest.rivals.append(contest.against_first(rival))
            as_given.append(answers)
        if against is not None:
            measure(as_given[0], as_given[1], None, "the second model")
        for fitted in trial.fit_each(notes) if against is None else ():
            rival = tested(fitted, with_own_measures=True)
            over_seeds = trial.allow_for_seeds(fitted, rival.tradeoff, lambda again: tested(again).tradeoff)
            contest.rivals.append(replace(rival, tradeoff=over_seeds))
            next_step = trial.next_step(fitted) if fitted.method == METHODS.default or not next_step else next_step
        prompts = trial.subject.prompts(task)

    digests = samples.images.digests
    return contest.result(
        samples.notes(contest.rivals[0].scores, digests) + notes + seen_by_fits(subjects, digests),
        next_step,
        seeds=trial.over_seeds,
        provenance=trial.provenance(level=highest if against is None else None, prompts=prompts),
    )


def _compare_predictions(task: ClassifyTask, dataset: Dataset, run: Run) -> ClassifyComparison:
    """Needs no model and reads no image. Every file must predict every scored image, so that they are paired."""
    sources = named_predictions(run.options["predictions"])
    contest = _Contest(samples := Samples.select(task, dataset, run))
    for name, source in sources.items():
        predictions, sure = read_predictions(source, samples.rows, dataset, task, name)
        scores = groups.score(
            samples.labels, predictions, samples.train, confidence=sure.confidence, scores=sure.scores
        )
        contest.rivals.append(contest.against_first(_Rival(name, None, predictions, scores, name)))
    first, *others = contest.rivals
    for rival in others:
        pair = first.predictions, rival.predictions
        contest.measured += measure_change(task, run, partial(_tables, samples, *pair), of=rival.name)
    names = samples.names_as_digests()
    return contest.result(
        samples.notes(first.scores, names),
        f"It is set against {first.name}.",
        provenance=provenance(task, run, None, model=origin_of(sources[first.name]), **samples.provenance(names)),
    )


def _tables(samples: Samples, first: Ints, second: Ints) -> tuple[pd.DataFrame, pd.DataFrame]:
    return samples.table(first), samples.table(second)
