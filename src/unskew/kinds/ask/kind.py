"""What the verbs need to know of models that answer questions."""

from dataclasses import replace
from typing import NoReturn

from unskew.errors import UnskewError
from unskew.kinds.ask.audit import audit
from unskew.kinds.ask.draft import draft_task
from unskew.kinds.ask.measures import FIGURES, OBJECT_FIGURES
from unskew.kinds.ask.methods import METHODS
from unskew.kinds.ask.model import AskSubject
from unskew.kinds.ask.predict import PredictAnswers
from unskew.kinds.ask.result import AskAudit
from unskew.kinds.ask.task import AskTask
from unskew.kinds.ask.trace import trace
from unskew.tracing.result import Trace
from unskew.workflow.kind import Kind


def _no_fix(*_: object) -> NoReturn:
    raise UnskewError("A model that answers cannot be fixed or compared yet.")


KIND: Kind[AskTask] = Kind(
    task=AskTask,
    subject=AskSubject,
    results={"audit": AskAudit, "trace": Trace},
    figures=FIGURES,
    methods=METHODS,
    audit=audit,
    trial=_no_fix,
    compare=_no_fix,
    predict=PredictAnswers,
    trace=trace,
    draft=draft_task,
    for_task=lambda task: replace(KIND, figures=OBJECT_FIGURES) if task.objects else None,
)
