"""What the verbs need to know of classifiers."""

from unskew.kinds.classify.audit import audit
from unskew.kinds.classify.compare import compare
from unskew.kinds.classify.describe import describe
from unskew.kinds.classify.draft import draft_task
from unskew.kinds.classify.fix import ClassifyTrial
from unskew.kinds.classify.methods import METHODS
from unskew.kinds.classify.model import ClassifySubject
from unskew.kinds.classify.predict import PredictClasses
from unskew.kinds.classify.result import ClassifyAudit, ClassifyComparison, ClassifyFix
from unskew.kinds.classify.task import ClassifyTask
from unskew.kinds.classify.trace import trace
from unskew.tracing.result import Trace
from unskew.workflow.checks import Figures
from unskew.workflow.kind import Kind

KIND = Kind(
    task=ClassifyTask,
    subject=ClassifySubject,
    results={"audit": ClassifyAudit, "fix": ClassifyFix, "compare": ClassifyComparison, "trace": Trace},
    figures=Figures(under=("worst_group", "average", "weighted_average"), over=("gap",)),
    methods=METHODS,
    audit=audit,
    trial=ClassifyTrial,
    compare=compare,
    predict=PredictClasses,
    trace=trace,
    describe=describe,
    draft=draft_task,
)
