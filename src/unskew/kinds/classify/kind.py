"""What the verbs need to know of classifiers."""

from dataclasses import replace
from typing import Any, NoReturn, cast

from unskew.data.dataset import Dataset
from unskew.errors import UnskewError
from unskew.kinds.classify.audit import audit
from unskew.kinds.classify.compare import compare
from unskew.kinds.classify.describe import describe
from unskew.kinds.classify.draft import draft_task
from unskew.kinds.classify.export import EXPORTS
from unskew.kinds.classify.figures import FIGURES
from unskew.kinds.classify.fix import ClassifyTrial
from unskew.kinds.classify.methods import METHODS
from unskew.kinds.classify.model import ClassifySubject
from unskew.kinds.classify.multilabel import verbs as several
from unskew.kinds.classify.multilabel.predict import PredictLabels
from unskew.kinds.classify.multilabel.result import MultiLabelAudit, MultiLabelComparison, MultiLabelFix
from unskew.kinds.classify.multilabel.stored import label_fixes
from unskew.kinds.classify.multilabel.task import MultiLabelTask
from unskew.kinds.classify.pick import pick
from unskew.kinds.classify.pick_labels import with_picked_labels
from unskew.kinds.classify.predict import PredictClasses
from unskew.kinds.classify.result import ClassifyAudit, ClassifyComparison, ClassifyFix
from unskew.kinds.classify.task import ClassifyTask
from unskew.kinds.classify.trace import trace
from unskew.results.base import Result
from unskew.text import canonical
from unskew.tracing.choices import TraceOptions
from unskew.tracing.result import Trace
from unskew.workflow.kind import Kind, Predict
from unskew.workflow.run import Run


def _trial(task: ClassifyTask, dataset: Dataset | None, run: Run) -> ClassifyTrial:
    if dataset is None and "labels" in run.options:
        raise UnskewError("--labels adds to the data that the images were picked from. Give that as --data.")
    return ClassifyTrial(task, None if dataset is None else with_picked_labels(task, dataset, run.options), run)


def _compare(task: ClassifyTask, dataset: Dataset, run: Run) -> ClassifyComparison:
    return compare(task, with_picked_labels(task, dataset, run.options), run)


def _predict(subject: ClassifySubject, task: ClassifyTask | None) -> Predict:
    has_several = task is None and subject.fixed is not None and label_fixes(subject.fixed)
    return PredictLabels(subject) if has_several else PredictClasses(subject, task)


def _trace(task: ClassifyTask, dataset: Dataset, run: Run, options: TraceOptions) -> Trace:
    if canonical(named := run.options.get("target", task.target)) != canonical(task.target):
        raise UnskewError(f"--target names {named!r}, and the task's only target is {task.target!r}. Leave it out.")
    return trace(task, dataset, run, options)


def _refuse_to_pick(*_: object) -> NoReturn:
    raise UnskewError("`pick` chooses the images that settle one target. Give it a task with only that target.")


_SEVERAL_RESULTS: dict[str, type[Result]] = {
    "audit": MultiLabelAudit,
    "fix": MultiLabelFix,
    "compare": MultiLabelComparison,
}
KIND: Kind[ClassifyTask] = Kind(
    task=ClassifyTask,
    subject=ClassifySubject,
    results={
        "audit": ClassifyAudit,
        "fix": ClassifyFix,
        "compare": ClassifyComparison,
        "trace": Trace,
        **{f"{verb} of several labels": result for verb, result in _SEVERAL_RESULTS.items()},
    },
    figures=FIGURES,
    methods=METHODS,
    audit=audit,
    trial=_trial,
    compare=_compare,
    predict=_predict,
    trace=_trace,
    describe=describe,
    draft=draft_task,
    pick=pick,
    for_task=lambda task: _SEVERAL_LABELS if isinstance(task, MultiLabelTask) else None,
    exports=EXPORTS,
)
_SEVERAL_LABELS: Kind[MultiLabelTask] = replace(
    cast("Kind[Any]", KIND),
    task=MultiLabelTask,
    results=_SEVERAL_RESULTS,
    # A bound on one class must name a class that every label has, such as yes.
    figures=replace(FIGURES, classes=lambda task: task.common_classes),
    audit=several.audit,
    trial=cast("Any", several.MultiLabelTrial),
    compare=several.compare,
    predict=PredictLabels,
    trace=several.trace,
    pick=_refuse_to_pick,
    assess=several.assess,
)
