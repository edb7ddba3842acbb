"""Fitting a method, testing it on images that it did not see, and recording the fixed model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
import pandas as pd

from unskew.arrays import Arrays, Ints
from unskew.errors import UnskewError, listing
from unskew.options import Level
from unskew.results.base import FitReport, Provenance
from unskew.results.fixed import Base, FixedModel, Manifest, short_digests
from unskew.workflow.decision import UNTESTED, Judgement, Tradeoff, judge_best
from unskew.workflow.holdout import Evidence, Holdout, allows

Fit = TypeVar("Fit")
_HOW_TO_TEST = "To test it, run `unskew audit` with this folder as --model and labelled test images as --data."


class KnownMethod(Protocol):
    @property
    def needs(self) -> Level:
        """The least that its fit must see."""


@dataclass(frozen=True)
class Fold(Generic[Fit]):
    """A fit, and the positions among the tested images of those that test it. It saw none of them."""

    fit: Fit
    positions: Ints


@dataclass(frozen=True)
class Kept:
    """What is stored of a fit, and said about it."""

    arrays: Arrays
    report: FitReport
    classes: list[str] = field(default_factory=list)
    prompts: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)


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


@dataclass(frozen=True)
class Fitted(Generic[Fit]):
    """The fit that is saved, what it saw, and the fits that stand for it on the tested images."""

    fit: Fit
    evidence: Evidence
    folds: list[Fold[Fit]]
    """Empty where no image can test it."""


class Trial(ABC, Generic[Fit]):
    """A task, its data and a model, ready for any method. A kind of task fills in the abstract parts."""

    kind: ClassVar[str]
    methods: ClassVar[Mapping[str, KnownMethod]]
    holdout: Holdout
    live_base: Any
    """The user's own object, where the base model is one."""

    @abstractmethod
    def fit(self, method: str, evidence: Evidence) -> Fit:
        """Fit a method. It must reach images through `evidence` alone."""

    @abstractmethod
    def test(self, method: str, saved: Fit, folds: Sequence[Fold[Fit]]) -> Outcome:
        """Score each fold's images with its fit, and set that against the unfixed model.

        With several folds the data had no splits. Means may then be pooled, but gaps between groups may not: see
        `measure.cross_fitting`.
        """

    @abstractmethod
    def keep(self, method: str, fit: Fit) -> Kept: ...

    @abstractmethod
    def base(self) -> Base: ...

    @abstractmethod
    def provenance(self, **fields: Any) -> Provenance: ...

    def fit_for_testing(self, method: str, level: Level) -> Fitted[Fit]:
        if not allows(level, needs := self.methods[method].needs):
            others = [name for name, each in self.methods.items() if allows(level, each.needs)]
            raise UnskewError(
                f"The method {method} needs --uses {needs}, and {'labelled ' * (needs == 'labels')}images for it in "
                f"--data.{f' These methods need less: {listing(others)}.' * bool(others)}"
            )
        holdout, evidence = self.holdout, self.holdout.evidence(level)
        fit = self.fit(method, evidence)
        if holdout.needs_cross_fitting(evidence):
            folds = [Fold(self.fit(method, others), positions) for positions, others in holdout.folds(level)]
        else:
            folds = [] if holdout.tested is None else [Fold(fit, np.arange(len(holdout.tested.rows)))]
        return Fitted(fit, evidence, folds)

    def fix(self, method: str, uses: Level | None) -> dict[str, Any]:
        """The fields of the result of fixing the model."""
        level = self.holdout.level(uses)
        fitted = self.fit_for_testing(method, level)
        if fitted.folds:
            outcome = self.test(method, fitted.fit, fitted.folds)
            judgement = outcome.judgement
        else:
            judgement, outcome = UNTESTED, Outcome(None, [_HOW_TO_TEST], {"samples": pd.DataFrame(columns=["path"])})
        kept, seen = self.keep(method, fitted.fit), fitted.evidence.seen
        manifest = Manifest(
            kind=self.kind,
            method=method,
            level=level,
            base=self.base(),
            classes=kept.classes,
            prompts=kept.prompts,
            settings=kept.settings,
            decision=judgement.decision,
        )
        arrays = kept.arrays | {"fitted_on": short_digests(sorted(set[bytes]().union(*seen.values())))}
        images_seen = kept.report.images_seen | {split: len(digests) for split, digests in seen.items()}
        folds = len(fitted.folds) if len(fitted.folds) > 1 else None
        return outcome.fields | {
            "decision": judgement.decision,
            "verdict": judgement.verdict,
            "notes": kept.report.findings + outcome.notes + self.holdout.account_for_fitting(),
            "model": FixedModel(manifest, arrays, self.live_base),
            "fit": kept.report.model_copy(update={"images_seen": images_seen, "folds": folds}),
            "provenance": self.provenance(
                **{"prompts": kept.prompts, "method": method, "level": level} | outcome.provenance
            ),
        }


def fold_numbers(folds: Sequence[Fold[Fit]]) -> Ints:
    """For each tested image, the number of its fold."""
    numbers = np.empty(sum(len(fold.positions) for fold in folds), dtype=np.int64)
    for number, fold in enumerate(folds):
        numbers[fold.positions] = number
    return numbers
