"""A classifier's errors in each group: the heatmap of class by attribute, and the images that its cells open."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np
import pandas as pd

from unskew.arrays import Ints
from unskew.data.dataset import Dataset
from unskew.data.images import ImageRef
from unskew.kinds.classify.measures import ClassifyScores, GroupScore, Summary
from unskew.report.parts import Cell, Example, Gallery, Grid, GridCell, Section
from unskew.report.wording import percent, percent_span
from unskew.stats.intervals import SMALL_GROUP
from unskew.text import counted

Examples = Mapping[str, Sequence[Example]]

_CLASSES_IN_PAGE = 20
# The page stays small: the worst cells share a fixed number of pictures.
_MOST_CELLS, _MOST_EXAMPLES, _MOST_IN_A_CELL = 60, 180, 12
_GALLERIES, _IN_A_GALLERY = 12, 6
_CONFUSIONS = 3


class _Errors:
    """The wrong rows of a table of samples, found by group."""

    def __init__(self, table: pd.DataFrame) -> None:
        self._table = table
        self._wrong = np.flatnonzero(~table["correct"].to_numpy(dtype=bool)) if "correct" in table else np.arange(0)
        self._indexed = cache(self._index)

    def rows(self, group: GroupScore) -> Ints:
        """Positions in the table, the most confident first."""
        key = (group.label, *group.attributes.values())
        rows = self._wrong[self._indexed(*group.attributes).get(key if group.attributes else key[0], [])]
        if "confidence" not in self._table or not len(rows):
            return rows
        confidence = pd.to_numeric(self._table["confidence"].iloc[rows], errors="coerce").to_numpy()
        return rows[np.argsort(-confidence, kind="stable")]

    def called(self, rows: Ints) -> list[str]:
        return self._table["prediction"].iloc[rows].astype(str).tolist() if len(rows) else []

    def _index(self, *attributes: str) -> Mapping[object, Ints]:
        if not len(self._wrong):
            return {}
        columns = [
            "label",
            *(f"attribute_{name}" if f"attribute_{name}" in self._table else name for name in attributes),
        ]
        wrong = self._table[columns].iloc[self._wrong].astype(str)  # a loaded table has numbers for names such as 0
        found: Mapping[object, Ints] = wrong.groupby(columns if attributes else "label").indices  # type: ignore[assignment]
        return found


def mistakes(table: pd.DataFrame, scores: ClassifyScores, rows: Dataset) -> dict[str, list[Example]]:
    """By each group's name, its most confident errors. `rows` are the images of `table`, in its order."""
    return _pick(_Errors(table), scores, lambda positions: rows.take(positions).images())


def _pick(
    errors: _Errors, scores: ClassifyScores, images: Callable[[Ints], list[ImageRef]]
) -> dict[str, list[Example]]:
    shown = [group for part in _parts(scores) for row in [*_rows(part).values()][:_CLASSES_IN_PAGE] for group in row]
    in_gallery = {group.name for group in beside_worst(scores)}
    erring = sorted(
        (group for group in shown if group.correct < group.images),
        key=lambda group: (group.name not in in_gallery, group.accuracy),
    )[:_MOST_CELLS]
    if not erring:
        return {}
    chosen = [errors.rows(group)[: min(_MOST_EXAMPLES // len(erring), _MOST_IN_A_CELL)] for group in erring]
    positions = np.unique(np.concatenate(chosen))
    found = dict(zip(positions.tolist(), images(positions) if len(positions) else [], strict=True))
    return {
        group.name: [Example(found[row], f"called {name}") for row, name in zip(rows, errors.called(rows), strict=True)]
        for group, rows in zip(erring, chosen, strict=True)
    }


def mistake_sections(
    table: pd.DataFrame, scores: ClassifyScores, examples: Examples, named: GroupScore | None, *, fixed: bool = False
) -> tuple[list[Section], list[Section]]:
    """The heatmap's section and the gallery's. `named` is the group that the report's answers name, if any."""
    errors = _Errors(table)
    # A result that an earlier release saved has no pictures, but its table still names the images.
    examples = examples or _pick(
        errors, scores, lambda at: [ImageRef(str(name), b"") for name in table["path"].iloc[at]]
    )
    lowest = min(math.floor(10 * scores.worst_group) / 10, 0.5)

    def cell(group: GroupScore, *, opens: bool) -> GridCell:
        figure = Cell(percent(group.accuracy), percent_span(group.interval), {"images": group.images})
        if not opens:
            return GridCell(figure, None)
        shade = None if group.accuracy is None else (1 - group.accuracy) / (1 - lowest)
        some = examples.get(group.name, ())
        return GridCell(figure, shade, _detail(group, errors, bool(some)), some, group.small, group == named)

    grids = []
    for part in _parts(scores):
        rows, attribute = _rows(part), next(iter(part.groups[0].attributes), None)
        columns = [group.attributes[attribute] for group in rows[part.groups[0].label]] if attribute else ["Accuracy"]
        cells = {
            label: [cell(group, opens=place < _CLASSES_IN_PAGE) for group in row]
            for place, (label, row) in enumerate(rows.items())
        }
        title, legend = f"Accuracy by {attribute or 'class'}", ("100% right", f"{lowest:.0%} right")
        grids.append(Grid(title, "True class", columns, cells, legend, _CLASSES_IN_PAGE))
    text = "Each cell has a group's accuracy and its 95% interval. Choose a cell to see its errors."
    heatmap = Section("Where it still goes wrong" if fixed else "Where it goes wrong", text, grids)
    groups = beside_worst(scores)
    galleries = [
        Gallery(f"{group.name}: {_amount(group)}", list(examples.get(group.name, ()))[:_IN_A_GALLERY])
        for group in groups
    ]
    text = "The class with the lowest accuracy in any group, in each of its groups. The most confident come first."
    gallery = Section("Errors that remain" if fixed else "Errors", text, galleries)
    return [heatmap], [gallery] * any(each.examples for each in galleries)


def _parts(scores: ClassifyScores) -> list[Summary]:
    return list(scores.by_attribute.values()) or [scores]


def _rows(part: Summary) -> dict[str, list[GroupScore]]:
    """Each class's groups. Where classes are many, those with the worst group of a fair size come first."""
    rows: dict[str, list[GroupScore]] = {}
    for group in part.groups:
        rows.setdefault(group.label, []).append(group)
    if len(rows) <= _CLASSES_IN_PAGE // 2:
        return rows

    def rank(label: str) -> tuple[bool, tuple[bool, float]]:
        measured = [(group.small, group.accuracy) for group in rows[label] if group.accuracy is not None]
        return label != worst, min(measured, default=(True, 2.0))

    worst = part.worst.label
    return {label: rows[label] for label in sorted(rows, key=rank)}


def beside_worst(scores: ClassifyScores) -> list[GroupScore]:
    """The worst group, and the others of its class and attribute, from the lowest accuracy up."""
    worst = scores.worst
    groups = [
        group
        for group in scores.groups
        if group.images and group.label == worst.label and group.attributes.keys() == worst.attributes.keys()
    ]
    return sorted(groups, key=lambda group: group.correct / group.images)[:_GALLERIES]


def _amount(group: GroupScore) -> str:
    return f"{group.images - group.correct:,} of {counted(group.images, 'image')} wrong"


def _detail(group: GroupScore, errors: _Errors, pictured: bool) -> str:
    if not group.images:
        return "No image belongs to this group, so nothing is known of the model here."
    called = Counter(errors.called(errors.rows(group)))
    commonest = ", ".join(
        f"{'all' if len(called) == 1 < times else format(times, ',')} called {name}"
        for name, times in called.most_common(_CONFUSIONS)
    )
    return (
        f"{_amount(group)}{f': {commonest}' * bool(commonest)}{', and others' * (len(called) > _CONFUSIONS)}."
        + f" Fewer than {SMALL_GROUP} images are too few to rely on." * group.small
        + " samples.csv names them all." * (bool(commonest) and not pictured)
    )
