"""Every name that `import unskew` offers, apart from the verbs. It is imported when one of them is first used."""

from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.methods.base import ClassifyMethod
from unskew.kinds.classify.result import ClassifyAudit, ClassifyComparison, ClassifyFix
from unskew.kinds.detect.methods.base import DetectMethod, Shifts
from unskew.kinds.detect.result import DetectAudit, DetectComparison, DetectFix
from unskew.kinds.search.methods.base import QueryMap, SearchMethod
from unskew.kinds.search.result import SearchAudit, SearchComparison, SearchFix
from unskew.predictor import Predictor
from unskew.results.base import Result
from unskew.results.records import FitReport
from unskew.stored import load, load_task
from unskew.tracing.result import Trace
from unskew.workflow.method import Evidence, Fit

Audit = ClassifyAudit | DetectAudit | SearchAudit
Fix = ClassifyFix | DetectFix | SearchFix
Comparison = ClassifyComparison | DetectComparison | SearchComparison

__all__ = [
    "Audit", "Classifier", "ClassifyAudit", "ClassifyComparison", "ClassifyFix", "ClassifyMethod", "Comparison",
    "DetectAudit", "DetectComparison", "DetectFix", "DetectMethod", "Evidence", "Fit", "FitReport", "Fix", "Predictor",
    "QueryMap", "Result", "SearchAudit", "SearchComparison", "SearchFix", "SearchMethod", "Shifts", "Trace", "load",
    "load_task",
]  # fmt: skip
