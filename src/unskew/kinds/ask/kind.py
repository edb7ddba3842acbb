"""What the verbs need to know of models that answer questions."""

from dataclasses import replace

from unskew.kinds.ask.audit import audit
from unskew.kinds.ask.compare import compare
from unskew.kinds.ask.draft import draft_task
from unskew.kinds.ask.export import EXPORTS
from unskew.kinds.ask.fix import AskTrial
from unskew.kinds.ask.fix_result import AskComparison, AskFix
from unskew.kinds.ask.measures import FIGURES, OBJECT_FIGURES
from unskew.kinds.ask.methods import METHODS
from unskew.kinds.ask.model import AskSubject
from unskew.kinds.ask.predict import PredictAnswers
from unskew.kinds.ask.result import AskAudit
from unskew.kinds.ask.task import AskTask
from unskew.kinds.ask.trace import trace
from unskew.tracing.result import Trace
from unskew.workflow.kind import Kind

KIND: Kind[AskTask] = Kind(
    task=AskTask,
    subject=AskSubject,
    results={"audit": AskAudit, "fix": AskFix, "compare": AskComparison, "trace": Trace},
    figures=FIGURES,
    methods=METHODS,
    audit=audit,
    trial=AskTrial,
    compare=compare,
    predict=PredictAnswers,
    trace=trace,
    draft=draft_task,
    exports=EXPORTS,
    for_task=lambda task: replace(KIND, figures=OBJECT_FIGURES) if task.objects else None,
)
