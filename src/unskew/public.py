"""Every name that `import unskew` offers, apart from the verbs. It is imported when one of them is first used."""

from unskew.kinds.ask.fix_result import AskComparison, AskFix
from unskew.kinds.ask.methods.base import AskMethod, TokenEdit
from unskew.kinds.ask.result import AskAudit
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.measures import Labels
from unskew.kinds.classify.methods.base import ClassifyMethod
from unskew.kinds.classify.multilabel.result import MultiLabelAudit, MultiLabelComparison, MultiLabelFix
from unskew.kinds.classify.result import ClassifyAudit, ClassifyComparison, ClassifyFix
from unskew.kinds.detect.methods.base import Detections, DetectMethod, Shifts
from unskew.kinds.detect.result import DetectAudit, DetectComparison, DetectFix
from unskew.kinds.search.methods.base import QueryMap, SearchMethod
from unskew.kinds.search.result import SearchAudit, SearchComparison, SearchFix
from unskew.models.own import Detector, Encoder
from unskew.predictor import Predictor
from unskew.results.base import Result
from unskew.results.measured import Figure, Measured, MeasureScores
from unskew.results.records import FitReport
from unskew.stats.bias_vl import Truth
from unskew.stored import load, load_task
from unskew.tracing.result import Trace
from unskew.workflow.method import Evidence, Fit, TooLittleEvidence

Audit = AskAudit | ClassifyAudit | DetectAudit | MultiLabelAudit | SearchAudit
Fix = AskFix | ClassifyFix | DetectFix | MultiLabelFix | SearchFix
Comparison = AskComparison | ClassifyComparison | DetectComparison | MultiLabelComparison | SearchComparison

__all__ = [
    "AskAudit", "AskComparison", "AskFix", "AskMethod",
    "Audit", "Classifier", "ClassifyAudit", "ClassifyComparison", "ClassifyFix",
    "ClassifyMethod", "Comparison", "DetectAudit", "DetectComparison", "DetectFix", "DetectMethod", "Detections",
    "Detector", "Encoder", "Evidence", "Figure", "Fit", "FitReport", "Fix", "Labels", "MeasureScores", "Measured",
    "MultiLabelAudit", "MultiLabelComparison", "MultiLabelFix", "Predictor", "QueryMap", "Result", "SearchAudit",
    "SearchComparison", "SearchFix", "SearchMethod", "Shifts", "TokenEdit", "TooLittleEvidence", "Trace", "Truth",
    "load", "load_task",
]  # fmt: skip
