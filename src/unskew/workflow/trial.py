"""Fitting a method, testing it on images that it did not see, and recording the fixed model."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from unskew.arrays import Ints
from unskew.data.account import Account
from unskew.data.dataset import Dataset
from unskew.data.images import ImageSet
from unskew.errors import UnskewError
from unskew.models.base import NotOffered
from unskew.options import Level
from unskew.results.fixed import FixedModel, Manifest, short_digests
from unskew.results.records import Provenance
from unskew.results.seeds import OverSeeds
from unskew.tasks.base import BaseTask
from unskew.workflow.decision import UNTESTED, Judgement, Tradeoff, judge, judge_best
from unskew.workflow.holdout import Guard, Holdout, Part, allows
from unskew.workflow.method import Evidence, Fit, Method, Methods, Storable, TooLittleEvidence
from unskew.workflow.provenance import provenance
from unskew.workflow.run import Run
from unskew.workflow.seeds import mean_tradeoff
from unskew.workflow.subject import FITTED_ON_EMBEDDINGS, Subject
from unskew.workflow.vetting import vetted

Features = TypeVar("Features")
Labels = TypeVar("Labels")
Fixed = TypeVar("Fixed", bound=Storable)
_HOW_TO_TEST = "To test it, run `unskew audit` with this folder as --model and labelled test images as --data."


@dataclass(frozen=True)
class Fold(Generic[Fixed]):
    """A fix, and the positions among the tested images of those that test it. Its fit saw none of them."""

    fixed: Fixed
    positions: Ints


@dataclass(frozen=True)
class Fitted(Generic[Fixed]):
    """The fit that is saved, what it saw, and the fixes that stand for it on the tested images."""

    method: str
    fit: Fit[Fixed]
    guard: Guard
    folds: list[Fold[Fixed]]
    """Empty where no image can test it. There are several where the data has no splits."""

    @property
    def fold_numbers(self) -> Ints:
        """For each tested image, the number of its fold."""
        positions = np.concatenate([fold.positions for fold in self.folds])
        return np.repeat(np.arange(len(self.folds)), [len(fold.positions) for fold in self.folds])[positions.argsort()]


@dataclass(frozen=True)
class Outcome:
    """What the tested images showed of a fix."""

    tradeoff: Tradeoff | None
    """None where they could not measure the bias."""
    notes: list[str]
    fields: dict[str, Any]
    """For the result: `scores`, `baseline`, `change`, `samples` and whatever else this kind has."""
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def judgement(self) -> Judgement:
        return judge_best({"this fix": self.tradeoff})


class Trial(ABC, Generic[Features, Labels, Fixed]):
    """A task, its data and a model, ready for any method. A kind of task fills in the abstract parts.

    Its constructor chooses the tested images, names them with `holdout.test_on`, and opens `subject`.
    """

    subject: Subject[Any]

    def __init__(self, task: BaseTask, dataset: Dataset | None, run: Run) -> None:
        self._task, self.run, self._account = task, run, Account() if dataset is None else dataset.account
        self._from_embeddings = dataset is not None and dataset.embeddings is not None
        self.holdout = Holdout(dataset, self.read_labels, run.limit, self.read_sets)
        self.method_options: Mapping[str, Any] = run.options
        """What methods are given as options. A kind may put an opened model in place of its name."""
        self.over_seeds: list[OverSeeds] = []
        """For a comparison with several seeds, what `allow_for_seeds` found of each method."""
        self._methods: dict[tuple[str, int], Method[Any, Any, Features, Labels, Fixed]] = {}

    @abstractmethod
    def read_labels(self, rows: Dataset) -> Ints:
        """Rows × columns of labels. Rows that agree form a group, and a row is unlabelled if its first is negative."""

    @abstractmethod
    def features(self, images: ImageSet, labels: Ints | None) -> Features:
        """What a method is given of these images."""

    @abstractmethod
    def labels(self, parts: Sequence[Part]) -> Labels:
        """What a method is given of these rows' labels."""

    @abstractmethod
    def test(self, fitted: Fitted[Fixed]) -> Outcome:
        """Score each fold's images with its fix, and set that against the unfixed model.

        Over several folds, means may be pooled but gaps between groups may not: see `stats.cross_fitting`.
        """

    @abstractmethod
    def about_data(self) -> dict[str, Any]:
        """The provenance's fields on the tested images, if there are any."""

    def read_sets(self, rows: Dataset) -> list[str] | None:
        """Each row's matched set, such as its scene, or "" for none. No set is divided between a fit and its test."""
        return None

    def fault(self, fixed: Fixed) -> str:
        """What is wrong with a fix that a user's own method made, to follow "The method NAME", or else ""."""
        return ""

    def next_step(self, fitted: Fitted[Fixed]) -> str:
        """Sentences without a figure, which end the verdict and say what would most cheaply improve this fix."""
        return ""

    def manifest(self, fitted: Fitted[Fixed]) -> dict[str, Any]:
        """What `predict` needs beside the arrays: the manifest's `classes`, `prompts` and `settings`."""
        return {"classes": [], "prompts": fitted.fit.prompts, "settings": dict(fitted.fit.fixed.settings)}

    def provenance(self, **fields: Any) -> Provenance:
        return provenance(self._task, self.run, self.subject.session, **fields | self.about_data())

    def fit(self, name: str, level: Level, seed: int | None = None) -> Fitted[Fixed]:
        """Fit one of `run.methods`: once to be saved, and once for each fold if it has seen the tested images."""
        if not allows(level, needs := self.run.methods[name].needs):
            what = "labelled images" if needs == "labels" else "images"
            raise UnskewError(f"The method {name} needs --uses {needs}, and {what} for it in --data.")
        if self.run.methods[name].needs_layers and (source := self.subject.session.source).access != "whole":
            raise NotOffered(f"The method {name} works on a model's layers, and {source.name} gives only its outputs.")
        seed = self.run.seed if seed is None else seed
        holdout, guard = self.holdout, self.holdout.guard(level, seed)
        fit = self.fit_once(name, guard)
        if holdout.needs_cross_fitting(guard):
            folds = [Fold(self.fit_once(name, others).fixed, at) for at, others in holdout.folds(level, seed)]
        else:
            folds = [] if holdout.tested is None else [Fold(fit.fixed, np.arange(len(holdout.tested.rows)))]
        return Fitted(name, fit, guard, folds)

    def fit_once(self, name: str, guard: Guard) -> Fit[Fixed]:
        """A user's method starts afresh each time, or what it kept of one fit's images would reach the next fit."""
        built_in = (method := self.run.methods[name]).__module__.startswith("unskew.")
        if (key := (name, guard.seed)) not in self._methods or not built_in:
            self._methods[key] = method(
                self._task, self.subject.session, guard.seed, self.method_options, self._account
            )
        fit = self._methods[key].fit(Evidence(guard, self))
        return fit if built_in else vetted(fit, name, self._methods[key], self.fault)

    def test_over_seeds(self, fitted: Fitted[Fixed]) -> Outcome:
        """For `compare`: the outcome of `test`, with a tradeoff that stands for all of the run's seeds."""
        outcome = self.test(fitted)
        return replace(
            outcome, tradeoff=self.allow_for_seeds(fitted, outcome.tradeoff, lambda again: self.test(again).tradeoff)
        )

    def allow_for_seeds(
        self, fitted: Fitted[Fixed], first: Tradeoff | None, measure: Callable[[Fitted[Fixed]], Tradeoff | None]
    ) -> Tradeoff | None:
        """Fit and `measure` a method again with the run's other seeds. `first` is the tradeoff of `fitted` itself."""
        if first is None or not self.run.more_seeds:
            return first
        name, level, tradeoffs = fitted.method, fitted.guard.level, [first]
        for seed in self.run.more_seeds:
            if (again := measure(self.fit(name, level, seed))) is None:
                return None
            tradeoffs.append(again)
        mean, values = mean_tradeoff(tradeoffs), [each.before + each.change.value for each in tradeoffs]
        self.over_seeds.append(
            OverSeeds(
                method=name,
                level=level,
                figure=mean.figure,
                seeds=[self.run.seed, *self.run.more_seeds],
                values=values,
                mean=statistics.fmean(values),
                spread=statistics.stdev(values),
                change=mean.change,
                decision=judge(mean).decision,
            )
        )
        return mean

    def fit_each(self, notes: list[str]) -> Iterator[Fitted[Fixed]]:
        """For `compare`: each method at each level where it fits differently. Those left out go into `notes`."""
        self.holdout.require_tested()
        highest, ran = self.holdout.level(self.run.uses), False
        for name, method in self.run.methods.items():
            if not allows(highest, method.needs):
                notes.append(f"{name} was not run: it needs --uses {method.needs}.")
            elif lacking := method.lacks(self.run.options):
                notes.append(f"{name} was not run: it needs {lacking}.")
            else:
                for level in (each for each in (method.needs, *method.also_uses) if allows(highest, each)):
                    try:
                        fitted, ran = self.fit(name, level), True
                    except (TooLittleEvidence, NotOffered) as reason:
                        notes.append(f"{name} was not run with --uses {level}: {reason}")
                    else:
                        notes += [f"{name}: {finding}" for finding in fitted.fit.report.findings]
                        yield fitted
        if not ran:
            raise UnskewError(f"No method can run on this data. {' '.join(notes)}")
        if others := len(self.run.more_seeds):
            notes.append(
                f"Each method was fitted with {others + 1} seeds. The verdict and the decisions go by the mean over "
                f"them, and each method's own scores are those of seed {self.run.seed}."
            )
        notes += self.holdout.account_for_fitting()

    def fix(self, methods: Methods) -> dict[str, Any]:
        """The fields of the result of fixing the model with the one method in `run.methods`."""
        ((name, method),), level, subject = self.run.methods.items(), self.holdout.level(self.run.uses), self.subject
        with subject.session:
            fitted, outcome = (
                self.fit(name, level),
                Outcome(None, [_HOW_TO_TEST], {"samples": pd.DataFrame(columns=["path"])}),
            )
            outcome = self.test(fitted) if fitted.folds else outcome
            next_step = self.next_step(fitted)
            stored, arrays = self.manifest(fitted), fitted.fit.fixed.arrays | {"signature": subject.signature()}
        judgement, report, seen = outcome.judgement if fitted.folds else UNTESTED, fitted.fit.report, fitted.guard.seen
        manifest = Manifest(
            kind=subject.kind,
            method=name,
            needs_method=methods.is_needed_later(method),
            level=level,
            base=subject.base,
            decision=judgement.decision,
            **stored,
        )
        arrays["fitted_on"] = short_digests(sorted(set[bytes]().union(*seen.values())))
        if seen and self._from_embeddings:
            arrays[FITTED_ON_EMBEDDINGS] = np.ones(1, dtype=np.int64)
        images_seen = report.images_seen | {split: len(digests) for split, digests in seen.items()}
        folds = len(fitted.folds) if len(fitted.folds) > 1 else None
        return outcome.fields | {
            "decision": judgement.decision,
            "verdict": f"{judgement.verdict} {next_step}".rstrip(),
            "notes": report.findings + outcome.notes + self.holdout.account_for_fitting(),
            "model": FixedModel(manifest, arrays, subject.live_base, method),
            "fit": report.model_copy(update={"images_seen": images_seen, "folds": folds}),
            "provenance": self.provenance(prompts=manifest.prompts, method=name, level=level, **outcome.provenance),
        }
