"""Each image's group: from a column where the data has one, and otherwise from the words of its captions."""

from unskew.arrays import UNKNOWN, Ints
from unskew.data import captions
from unskew.data.dataset import Dataset
from unskew.errors import UnskewError
from unskew.tasks.base import BaseTask
from unskew.text import spoken


def group_words(task: BaseTask, attribute: str) -> list[list[str]]:
    """For each group, the words that mark it in a caption."""
    return [words or [spoken(group)] for group, words in task.columns[attribute].items()]


def groups_of(task: BaseTask, rows: Dataset, attribute: str) -> Ints:
    """Each image's group, or a negative number that `reasons_for_no_group` explains."""
    if _by_captions(task, rows, attribute):
        return captions.groups_from_captions(
            [each.captions for each in rows.scenes or ()], group_words(task, attribute)
        )
    if rows.scenes is not None and not _has_column(task, rows, attribute) and not task.source(attribute).column:
        raise UnskewError(
            f"{rows.table.origin} has neither captions nor a column {attribute!r}. Put a table in "
            f"{rows.root} with the columns 'path' and either 'caption' or {attribute!r}."
        )
    return rows.labels(task, attribute)


def reasons_for_no_group(task: BaseTask, rows: Dataset, attribute: str) -> dict[str, int]:
    """Each reason, to follow "because", with the number that stands for it among the groups."""
    unknown = "no caption has a group's word" if _by_captions(task, rows, attribute) else f"no {attribute} is given"
    return {
        unknown: UNKNOWN,
        "the captions have words of several groups": captions.SEVERAL_GROUPS,
        "there is no caption": captions.NO_CAPTION,
    }


def _by_captions(task: BaseTask, rows: Dataset, attribute: str) -> bool:
    return not _has_column(task, rows, attribute) and any(scene.captions for scene in rows.scenes or ())


def _has_column(task: BaseTask, rows: Dataset, attribute: str) -> bool:
    source = task.source(attribute)
    return source.labelled and bool(source.column or rows.table.find(attribute))
