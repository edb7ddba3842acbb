"""A first task file for a classifier, drafted from the columns of the user's data."""

from collections.abc import Mapping
from typing import Any

from unskew.data.dataset import Dataset
from unskew.data.listed import Listed
from unskew.errors import UnskewError
from unskew.kinds.classify.multilabel.task import MAX_LABELS, YES_NO
from unskew.kinds.classify.task import MAX_COMBINATIONS
from unskew.tasks.reading import Reading
from unskew.text import canonical
from unskew.workflow.drafting import CLASS_NAMES, DraftColumns, toml_key, toml_list, toml_string
from unskew.workflow.run import as_list

_EXAMPLE = {"bird": ["landbird", "waterbird"], "background": ["landscape", "waterscape"]}
_LIST_NAMES = ("labels", "tags")
_PROMPT = 'prompt = "A photo of a {}."  # {} stands for a name; a list of such templates is averaged'
_ADVICE = [
    "",
    '# Give each value a few true examples or descriptions, such as ["a duck", "a swan"].',
    "# An empty list stands for the name alone.",
]


def draft_task(dataset: Dataset | None, reading: Reading, options: Mapping[str, Any]) -> str:
    columns, attributes = DraftColumns.read(dataset, reading, _EXAMPLE), options.get("attribute", [])
    named = as_list(options.get("target")) or [_likeliest_target(columns, attributes)]
    if len(named) == 1 and (listed := _listed_labels(dataset, named[0], reading)):
        used, labels = [listed[0]], listed[1]
        head = [
            *toml_list("target", labels),
            f"label_column = {toml_string(listed[0])}  # the column that lists each image's labels",
        ]
        sections, most_classes = [line for label in labels for line in _yes_no_section(label)], 2
    else:
        used = list(dict.fromkeys(columns.find(name, "target") for name in named))
        if len(used) == 1:
            head = [f"target = {toml_string(used[0])}  # the column to predict; the others are bias attributes"]
            sections = columns.sections(used)
        else:
            head = [*toml_list("target", used)]
            sections = [line for column in used for line in _label_section(columns, column)]
        most_classes = max(len(columns.values.get(column, "no")) for column in used)
    chosen = columns.attributes(attributes, used, room=MAX_COMBINATIONS / most_classes)
    lines = [_PROMPT, *head, *_ADVICE, *sections, *columns.sections(chosen), *columns.others([*used, *chosen])]
    return "\n".join(lines) + "\n"


def _likeliest_target(columns: DraftColumns, attributes: list[str]) -> str:
    taken = {columns.find(name, "attribute") for name in attributes}
    free = [column for column in columns.values if column not in taken]
    if named := next((column for column in free if canonical(column) in (*CLASS_NAMES, *_LIST_NAMES)), None):
        return named
    if not free:
        origin = "The example" if columns.dataset is None else columns.dataset.table.origin
        raise UnskewError(
            f"{origin} has no {'other ' * bool(taken)}column with two or more labels. Add one for the class, or draft "
            "a task that needs none with --kind."
        )
    return free[0]


def _listed_labels(dataset: Dataset | None, name: str, reading: Reading) -> tuple[str, list[str]] | None:
    """The column and its labels, if each of its cells lists several."""
    if dataset is None or (column := dataset.table.find(name)) in (None, dataset.image_column):
        return None
    assert column is not None
    if not (listed := Listed.read(dataset.table, column)).holds_several:
        return None
    unknown = set[str]().union(*reading.unknown_codes(column))
    labels = sorted(label for plain, label in listed.labels.items() if plain not in unknown)
    if not 1 <= len(labels) <= MAX_LABELS:
        raise UnskewError(
            f"The column {column!r} lists {len(labels):,} different labels, and a task takes 1 to {MAX_LABELS:,}. "
            'Write the ones that matter as the task\'s target, with other_labels = "ignore".'
        )
    return column, labels


def _label_section(columns: DraftColumns, column: str) -> list[str]:
    is_yes_no = all(canonical(value) in YES_NO for value in columns.values.get(column, ()))
    return _yes_no_section(column) if is_yes_no else columns.sections([column])


def _yes_no_section(label: str) -> list[str]:
    return ["", f"[columns.{toml_key(label)}]", "no = []", "yes = []"]
