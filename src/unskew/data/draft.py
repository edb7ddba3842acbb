"""A first task file, drafted from the columns of the user's data."""

from dataclasses import replace

import tomlkit

from unskew.data.annotated import objects_to_draft
from unskew.data.dataset import Dataset
from unskew.data.images import Packed
from unskew.data.table import PATH_COLUMNS
from unskew.errors import UnskewError, listing
from unskew.tasks.classify import MAX_COMBINATIONS
from unskew.text import canonical

_MAX_ATTRIBUTE_VALUES = 20
_MAX_ATTRIBUTES = 3
_FEWEST_TO_TELL = 50
_TARGET_NAMES = ("label", "class", "target", "category")
_EXAMPLE = {"bird": ["landbird", "waterbird"], "background": ["landscape", "waterscape"]}


def draft_task(dataset: Dataset | None, target: str | None) -> str:
    if dataset is not None and dataset.scenes is not None:
        return _draft_detection(dataset)
    dataset = dataset and replace(dataset, table=dataset.table.named())
    columns = _EXAMPLE if dataset is None else _label_columns(dataset)
    if target is not None:
        matches = [column for column in columns if canonical(column) == canonical(target)]
        if not matches:
            raise UnskewError(f"The target {target!r} is none of the columns of labels: {listing(columns)}.")
        target = matches[0]
    else:
        target = next((column for column in columns if canonical(column) in _TARGET_NAMES), next(iter(columns)))

    chosen, combinations = [target], len(columns[target])
    for column, values in columns.items():
        fits = len(values) <= _MAX_ATTRIBUTE_VALUES and combinations * len(values) <= MAX_COMBINATIONS
        if column != target and fits and len(chosen) <= _MAX_ATTRIBUTES and not _repeats(dataset, column, chosen):
            chosen.append(column)
            combinations *= len(values)

    lines = [
        'prompt = "A photo of a"  # the class name is added to its end',
        f"target = {_quoted(target)}  # the column to predict; the others are bias attributes",
        "",
        '# Give each value a few true examples or descriptions, such as ["a duck", "a swan"].',
        "# An empty list stands for the name alone.",
    ]
    for column in chosen:
        lines += _section(column, columns[column])
    if left_out := [column for column in columns if column not in chosen]:
        lines += ["", f"# Other columns that could be attributes: {listing(left_out, most=50)}"]
    return "\n".join(lines) + "\n"


def _draft_detection(dataset: Dataset) -> str:
    objects = "".join(f"  {_quoted(name)},\n" for name in objects_to_draft(dataset))
    return (
        f'kind = "detect"\nobjects = [\n{objects}]\nmask = "person"  # the category that shows the attribute\n\n'
        "# The groups come from the data's column of this name, or else from these words in its captions.\n"
        '[columns.gender]\nman = ["man"]\nwoman = ["woman"]\n'
    )


def _repeats(dataset: Dataset | None, column: str, others: list[str]) -> bool:
    """Whether a column says the same as one of the others, as a class's number does beside its name."""
    if dataset is None:
        return False
    codes = [dataset.table.text(name).factorize()[0] for name in (column, *others)]
    return len(dataset) >= _FEWEST_TO_TELL and any((codes[0] == other).all() for other in codes[1:])


def _label_columns(dataset: Dataset) -> dict[str, list[str]]:
    table = dataset.table
    not_labels = {canonical(name) for name in (*PATH_COLUMNS, "split", "partition", dataset.image_column or "")}
    columns = {}
    for column in table.columns:
        if canonical(column) not in not_labels and not isinstance(table.frame[column].iloc[0], Packed):
            cells = table.text(table.require(column)).unique()
            values = {canonical(cell): cell for cell in reversed(cells) if cell}
            # A column with a new value in every row is an identifier, unless the table is tiny.
            if 2 <= len(values) <= min(MAX_COMBINATIONS, max(len(dataset) - 1, 4)):
                columns[column] = sorted(values.values())
    if not columns:
        raise UnskewError(f"{table.origin} has no column with two or more labels. Add one for the class.")
    # Names make better prompts than codes, and a column of very many values is seldom the class.
    return dict(sorted(columns.items(), key=lambda item: (len(item[1]) > len(dataset) / 4 + 2, _coded(item[1]))))


def _coded(values: list[str]) -> bool:
    return all(canonical(value).lstrip("+-").isdigit() or canonical(value) in ("true", "false") for value in values)


def _section(column: str, values: list[str]) -> list[str]:
    header = ["", f"[columns.{_key(column)}]"]
    if not _coded(values):
        return header + [f"{_key(value)} = []" for value in values]
    names = {value: f"{column} {canonical(value)}" for value in values}
    codes = ", ".join(f"{_quoted(code)} = {_quoted(name)}" for code, name in names.items())
    return [
        *header,
        "# The data has only codes here. Write what each one shows, here and below: the model reads the names.",
        *(f"{_key(name)} = []" for name in names.values()),
        "",
        f"[data.{_key(column)}]",
        f"codes = {{ {codes} }}",
    ]


def _key(name: str) -> str:
    return tomlkit.key(name).as_string()


def _quoted(text: str) -> str:
    return tomlkit.string(text).as_string()
