"""What the verbs need to know of classifiers."""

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
from unskew.kinds.classify.pick import pick
from unskew.kinds.classify.pick_labels import with_picked_labels
from unskew.kinds.classify.predict import PredictClasses
from unskew.kinds.classify.result import ClassifyAudit, ClassifyComparison, ClassifyFix
from unskew.kinds.classify.task import ClassifyTask
from unskew.kinds.classify.trace import trace
from unskew.tracing.result import Trace
from unskew.workflow.kind import Kind
from unskew.workflow.run import Run


def _trial(task: ClassifyTask, dataset: Dataset | None, run: Run) -> ClassifyTrial:
    if dataset is None and "labels" in run.options:
        raise UnskewError("--labels adds to the data that the images were picked from. Give that as --data.")
    return ClassifyTrial(task, None if dataset is None else with_picked_labels(task, dataset, run.options), run)


def _compare(task: ClassifyTask, dataset: Dataset, run: Run) -> ClassifyComparison:
    return compare(task, with_picked_labels(task, dataset, run.options), run)


KIND = Kind(
    task=ClassifyTask,
    subject=ClassifySubject,
    results={"audit": ClassifyAudit, "fix": ClassifyFix, "compare": ClassifyComparison, "trace": Trace},
    figures=FIGURES,
    methods=METHODS,
    audit=audit,
    trial=_trial,
    compare=_compare,
    predict=PredictClasses,
    trace=trace,
    describe=describe,
    draft=draft_task,
    pick=pick,
    exports=EXPORTS,
)
