"""A second model, which helps to label the images of a fit. The fix does not need it afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager

from unskew.engine.embedding import Embedder
from unskew.errors import UnskewError
from unskew.kinds.classify.model import ClassifySubject
from unskew.workflow.run import Run


@contextmanager
def opened_teacher(run: Run) -> Iterator[Embedder | None]:
    """The model that `--teacher` names, or None without that option."""
    if "teacher" not in run.options:
        yield None
        return
    teacher = ClassifySubject(run.options["teacher"], run.hardware)
    with teacher.session as session:
        if teacher.fixed is not None or session.head:
            raise UnskewError(
                f"The teacher, {teacher.name}, is a classifier of fixed classes. Give --teacher a model that embeds "
                "both images and texts, such as google/siglip-base-patch16-224."
            )
        yield session
