"""What the verbs need to know of searches."""

from unskew.kinds.search.audit import audit
from unskew.kinds.search.compare import compare
from unskew.kinds.search.draft import draft_task
from unskew.kinds.search.export import EXPORTS
from unskew.kinds.search.fix import SearchTrial
from unskew.kinds.search.methods import METHODS
from unskew.kinds.search.model import SearchSubject
from unskew.kinds.search.predict import PredictRanks
from unskew.kinds.search.result import SearchAudit, SearchComparison, SearchFix
from unskew.kinds.search.task import SearchTask
from unskew.workflow.checks import Figures
from unskew.workflow.kind import Kind

KIND = Kind(
    task=SearchTask,
    subject=SearchSubject,
    results={"audit": SearchAudit, "fix": SearchFix, "compare": SearchComparison},
    figures=Figures(under=("recall_at_5",), over=("max_skew", "ndkl"), not_rates=("max_skew", "ndkl")),
    methods=METHODS,
    audit=audit,
    trial=SearchTrial,
    compare=compare,
    predict=PredictRanks,
    draft=draft_task,
    exports=EXPORTS,
)
