"""The verbs for several labels: each label's ordinary result, and then all of them as one."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from unskew.data.dataset import Dataset
from unskew.errors import UnskewError, did_you_mean, listing
from unskew.kinds.classify.audit import audit as audit_label
from unskew.kinds.classify.compare import compare as compare_label
from unskew.kinds.classify.fix import ClassifyTrial, tradeoff
from unskew.kinds.classify.measures import ClassifyScores
from unskew.kinds.classify.multilabel.columns import joined_samples
from unskew.kinds.classify.multilabel.labels import for_each_label, limit_notes
from unskew.kinds.classify.multilabel.report import MultiLabelEntry, tally_of
from unskew.kinds.classify.multilabel.result import MultiLabelAudit, MultiLabelComparison
from unskew.kinds.classify.multilabel.stored import joined
from unskew.kinds.classify.multilabel.task import LabelTask, MultiLabelTask
from unskew.kinds.classify.multilabel.verdicts import Tally, audit_verdict
from unskew.kinds.classify.report import ClassifyEntry
from unskew.kinds.classify.result import ClassifyFix
from unskew.kinds.classify.trace import trace as trace_label
from unskew.results.base import Result
from unskew.results.records import Check, FitReport
from unskew.stats.intervals import Change
from unskew.text import canonical
from unskew.tracing.choices import TraceOptions
from unskew.workflow.method import Methods
from unskew.workflow.provenance import data_fingerprint
from unskew.workflow.run import Run

_MOST_NOTES = 8
_RANKS = {"better": 2, "unclear": 1, "untested": 1, "worse": 0}


def audit(task: MultiLabelTask, dataset: Dataset, run: Run) -> MultiLabelAudit:
    audits = for_each_label(task, dataset, run, audit_label)
    verdict = audit_verdict({label: each.scores for label, each in audits.items()})
    # A fix's warning that it was fitted on these images ends each label's verdict, and must end this one too.
    _, fitted, rest = next(iter(audits.values())).verdict.partition(" The model was fitted on ")
    return MultiLabelAudit(verdict=verdict + fitted + rest, **_together(task, dataset, run, audits))


@dataclass(frozen=True)
class MultiLabelTrial:
    task: MultiLabelTask
    dataset: Dataset | None
    run: Run

    def fix(self, methods: Methods) -> dict[str, Any]:
        """The fields of a `MultiLabelFix`."""

        def fix_label(task: LabelTask, dataset: Dataset | None, run: Run) -> ClassifyFix:
            return ClassifyFix(**ClassifyTrial(task, dataset, run).fix(methods))

        fixes = for_each_label(self.task, self.dataset, self.run, fix_label)
        tally, reports = tally_of(fixes), [each.fit for each in fixes.values()]
        splits = dict.fromkeys(split for each in reports for split in each.images_seen)
        return _together(self.task, self.dataset, self.run, fixes) | {
            "decision": tally.decision,
            "verdict": tally.verdict("this fix"),
            "model": joined({label: each.model for label, each in fixes.items()}, tally.decision),
            "fit": FitReport(
                texts=sum(each.texts for each in reports),
                images_seen={split: max(each.images_seen.get(split, 0) for each in reports) for split in splits},
                folds=reports[0].folds,
            ),
        }


def compare(task: MultiLabelTask, dataset: Dataset, run: Run) -> MultiLabelComparison:
    comparisons = for_each_label(task, dataset, run, compare_label)
    rows: dict[tuple[str, Any, int], dict[str, ClassifyEntry]] = {}
    for label, comparison in comparisons.items():
        seen = Counter[tuple[str, Any]]()  # two models can have one name
        for entry in comparison.methods:
            seen[entry.method, entry.level] += 1
            rows.setdefault((entry.method, entry.level, seen[entry.method, entry.level]), {})[label] = entry
    first, *others = (row for row in rows.values() if len(row) == len(comparisons))
    if not others:
        raise UnskewError("No method can run for every label on this data. Name another with --method.")
    tallies = [
        Tally(
            {label: entry.decision or "untested" for label, entry in row.items()},
            {label: tradeoff(first[label].scores, e.scores, e.change) for label, e in row.items() if e.change},
        )
        for row in others
    ]
    entries = [_entry(first, None), *map(_entry, others, tallies)]
    best, chosen = max(
        ((tally.among(len(tallies)), entry) for tally, entry in zip(tallies, entries[1:], strict=True)),
        key=lambda each: (_RANKS[each[0].decision], each[0].mean_gain),
    )
    name = f"{chosen.method} with --uses {chosen.level}" if chosen.level else chosen.method
    return MultiLabelComparison(
        decision=best.decision,
        verdict=best.verdict("the second model" if run.against is not None else name),
        methods=entries,
        seeds=[
            each.model_copy(update={"method": f"{label}: {each.method}"})
            for label, comparison in comparisons.items()
            for each in comparison.seeds
        ],
        **_together(task, dataset, run, comparisons),
    )


def _entry(row: Mapping[str, ClassifyEntry], tally: Tally | None) -> MultiLabelEntry:
    one, scores = next(iter(row.values())), [entry.scores for entry in row.values()]
    return MultiLabelEntry(
        method=one.method,
        level=one.level,
        default=one.default,
        decision=None if tally is None else tally.decision,
        decisions={} if tally is None else dict(tally.decisions),
        worst_group=_mean(scores, "worst_group"),
        average=_mean(scores, "average"),
    )


def _mean(scores: Sequence[ClassifyScores], figure: str) -> Change:
    value, low, high = np.mean([[getattr(each, figure), *each.intervals[figure]] for each in scores], axis=0)
    return Change(value=value, interval=(low, high))


def trace(task: MultiLabelTask, dataset: Dataset, run: Run, options: TraceOptions) -> Result:
    named = run.options.get("target", task.target[0] if len(task.target) == 1 else "")
    if not (labels := [label for label in task.target if canonical(label) == canonical(named)]):
        raise UnskewError(
            f"A trace follows one label. Name one of {listing(task.target)} with --target."
            f"{did_you_mean(named, task.target)}"
        )
    found = for_each_label(task, dataset, run, partial(trace_label, options=options), labels)[labels[0]]
    return found.model_copy(update={"notes": [f"This follows the label {labels[0]} alone.", *found.notes]})


def assess(task: MultiLabelTask, result: Any, assess_label: Callable[[LabelTask, Any], Any]) -> Any:
    """The user's measures and the release checks, for each label. A bound must hold for every one."""
    if result.verb == "trace":
        return result
    labels = {label: assess_label(task.for_label(label), each) for label, each in result.labels.items()}
    measures = [
        measured.model_copy(update={"of": ", ".join(filter(None, [label, measured.of]))})
        for label, each in labels.items()
        for measured in each.measures
    ]
    by_bound = zip(*(getattr(each, "checks", ()) for each in labels.values()), strict=True)
    checks = [check for some in by_bound for check in _deciding(dict(zip(labels, some, strict=True)))]
    return result.model_copy(update={"labels": labels, "measures": measures} | ({"checks": checks} if checks else {}))


def _deciding(checks: Mapping[str, Check]) -> list[Check]:
    """Of one bound's checks, those that failed, or else the one that came closest."""
    failed = [label for label, check in checks.items() if not check.passed]
    closest = min(checks, key=lambda label: abs((checks[label].value or 0) - checks[label].bound))
    return [
        checks[label].model_copy(update={"detail": ", ".join(filter(None, [f"for {label}", checks[label].detail]))})
        for label in failed or [closest]
    ]


def _together(task: MultiLabelTask, dataset: Dataset | None, run: Run, results: Mapping[str, Result]) -> dict[str, Any]:
    """The fields that every multi-label result has."""
    tables, sources = {label: each.samples for label, each in results.items()}, [r.provenance for r in results.values()]
    samples = joined_samples(tables, {label: task.values(label) for label in results}, task.attributes)
    fingerprints = [(source.data_fingerprint or "").encode() for source in sources]
    in_float32 = [source.images_in_float32 for source in sources if source.images_in_float32 is not None]
    shared = {
        "prompts": list(dict.fromkeys(prompt for source in sources for prompt in source.prompts)),
        "images": len(samples),
        "data_fingerprint": data_fingerprint(fingerprints, np.zeros((len(sources), 0), np.int64))
        if any(fingerprints)
        else None,
        "images_in_float32": max(in_float32, default=None),
    }
    return {
        "labels": results,
        "samples": samples,
        "notes": limit_notes(dataset, run) + _notes(results),
        "provenance": sources[0].model_copy(update=shared),
    }


def _notes(results: Mapping[str, Result]) -> list[str]:
    """A note that all labels have is given once, and any other after the labels that have it."""
    labels: dict[str, list[str]] = {}
    for label, result in results.items():
        for note in result.notes:
            labels.setdefault(note, []).append(label)
    shared = [note for note, some in labels.items() if len(some) == len(results)]
    own = [f"For {listing(some, most=4)}: {note}" for note, some in labels.items() if len(some) < len(results)]
    more = len(own) - _MOST_NOTES
    return shared + own[:_MOST_NOTES] + [f"{more:,} more notes stand under their labels in the report."] * (more > 0)
