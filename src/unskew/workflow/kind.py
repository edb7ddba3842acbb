"""What a kind of task provides, so that every verb works with it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import pandas as pd

from unskew.data.dataset import Dataset
from unskew.data.images import ImageSet
from unskew.options import Format
from unskew.results.base import AuditResult, Result
from unskew.results.card import Exported
from unskew.results.output import csv_bytes
from unskew.tasks.base import BaseTask
from unskew.tasks.reading import Reading
from unskew.workflow.checks import Figures
from unskew.workflow.method import Methods
from unskew.workflow.picking import Picks
from unskew.workflow.run import Run
from unskew.workflow.subject import Subject
from unskew.workflow.trial import Trial

Task = TypeVar("Task", bound=BaseTask)


class Predict(ABC):
    """A model, ready to be applied to new images. It has a fix, or a task that says what to predict, or both."""

    starts_with: ClassVar[bytes]
    """How its files begin, by which one that unskew wrote is told from others."""

    def __init__(self, subject: Subject[Any], task: Any = None) -> None:
        assert subject.fixed is not None or task is not None
        self.subject, self.fixed, self.task = subject, subject.fixed, task

    @abstractmethod
    def __call__(self, images: ImageSet, options: Mapping[str, Any]) -> pd.DataFrame:
        """The predictions. `options` are those of the kind's own that this call set."""

    def to_bytes(self, predictions: pd.DataFrame) -> bytes:
        return csv_bytes(predictions)

    def wrote(self, start_of_file: bytes) -> bool:
        return start_of_file.startswith(self.starts_with)


@dataclass(frozen=True)
class Kind(Generic[Task]):
    """One kind of task. Its `kind.py` holds one of these as KIND."""

    task: type[Task]
    subject: type[Subject[Any]]
    """Opens the model that a user names."""
    results: Mapping[str, type[Result]]
    """The class of each verb's result."""
    figures: Figures
    """Those that a release check can bound."""
    methods: Methods
    audit: Callable[[Task, Dataset, Run], AuditResult]
    trial: Callable[[Task, Dataset | None, Run], Trial[Any, Any, Any]]
    """Fits and tests methods, for `fix`."""
    compare: Callable[[Task, Dataset, Run], Result]
    """Sets `run.methods` against the unfixed model, or else the model `run.against`."""
    predict: Callable[[Any, Task | None], Predict]
    """Takes the subject, and the task unless only a fix was given."""
    trace: Callable[[Task, Dataset, Run, Any], Result] | None = None
    """The last argument is the `TraceOptions`."""
    describe: Callable[..., Task] | None = None
    draft: Callable[[Dataset | None, Reading, Mapping[str, Any]], str | None] | None = None
    """A first task file for `init`, or None if the data is not of this kind."""
    pick: Callable[[Task, Dataset, Run, int], Picks] | None = None
    """Chooses up to so many images for a person to label."""
    exports: Mapping[Format, Callable[[Any, Path], Exported]] = field(default_factory=dict)
    """For each form, the usual one first, what writes the subject that a fix opened as into an empty folder."""
    for_task: Callable[[Task], "Kind[Any] | None"] = lambda _: None
    """Another form of this kind that serves this task, such as the one for several labels."""
    assess: Callable[[Task, Any, Callable[[Any, Any], Any]], Any] = lambda task, result, assess: assess(task, result)
    """Adds measures and release checks to a result. One that is made of several calls `assess` on each."""
