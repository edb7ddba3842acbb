"""What the verbs need to know of detectors."""

from unskew.kinds.detect.audit import audit
from unskew.kinds.detect.compare import compare
from unskew.kinds.detect.draft import draft_task
from unskew.kinds.detect.export import EXPORTS
from unskew.kinds.detect.fix import DetectTrial
from unskew.kinds.detect.methods import METHODS
from unskew.kinds.detect.model import DetectSubject
from unskew.kinds.detect.predict import PredictBoxes
from unskew.kinds.detect.result import DetectAudit, DetectComparison, DetectFix
from unskew.kinds.detect.task import DetectTask
from unskew.kinds.detect.trace import trace
from unskew.tracing.result import Trace
from unskew.workflow.checks import Figures
from unskew.workflow.kind import Kind

KIND = Kind(
    task=DetectTask,
    subject=DetectSubject,
    results={"audit": DetectAudit, "fix": DetectFix, "compare": DetectComparison, "trace": Trace},
    figures=Figures(
        under=("recall", "group_recall", "ap"),
        over=("bias_vl", "recall_gap", "false_positive_rate"),
        not_rates=("bias_vl",),
    ),
    methods=METHODS,
    audit=audit,
    trial=DetectTrial,
    compare=compare,
    predict=PredictBoxes,
    trace=trace,
    exports=EXPORTS,
    draft=draft_task,
)
