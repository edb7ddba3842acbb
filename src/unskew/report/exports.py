"""A report's tables as DataFrames and LaTeX, and its figures as standalone SVG."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from unskew.data.paths import valid_text
from unskew.report.html import templates
from unskew.report.parts import Cell, Grid, HeatMap, LineChart, Report, Table
from unskew.report.wording import NO_VALUE, Written

Named = TypeVar("Named")

_LONGEST_NAME = 80
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")
_LATEX = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    # A row that began with [ or * would continue the \\ before it.
    | {letter: f"{{{letter}}}" for letter in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "\N{MINUS SIGN}": "$-$",
        "\N{EN DASH}": "--",
        "\N{MULTIPLICATION SIGN}": r"$\times$",
        "\N{RIGHTWARDS ARROW}": r"$\rightarrow$",
        "\N{GREATER-THAN OR EQUAL TO}": r"$\geq$",
        "\N{LESS-THAN OR EQUAL TO}": r"$\leq$",
    }
)


class Svg(str):
    """The text of an SVG file, which a notebook draws."""

    def _repr_svg_(self) -> Self:
        return self


def tables(report: Report) -> dict[str, Table]:
    """By a name that suits a file. A heatmap's figures are a table too."""
    return _by_name(
        (title, part.as_table() if isinstance(part, Grid) else part)
        for title, part in _titled(report)
        if isinstance(part, Table | Grid) and part.rows
    )


def figures(report: Report) -> dict[str, Svg]:
    drawn = _by_name(
        (title, replace(part, title=title) if isinstance(part, Table) else part)
        for title, part in _titled(report)
        if isinstance(part, LineChart | HeatMap | Grid) or (isinstance(part, Table) and part.axis and part.rows)
    )
    draw = templates().get_template("figures.svg").module if drawn else None
    return {name: Svg(_clean(getattr(draw, part.part)(part)).strip() + "\n") for name, part in drawn.items()}


def frame(table: Table) -> pd.DataFrame:
    """A column for each figure, one for each end of its interval, and one for any remark beside it."""
    columns: list[tuple[str, Any]] = []
    for index, title in enumerate(table.header):
        cells = [row.cells[index] if index < len(row.cells) else Cell("") for row in table.rows]
        name = title.removesuffix(", points") or ("Value" if index else "Name")
        columns += [(f"{name} {ending}".rstrip(), values) for ending, values in _columns(cells)]
    names = _distinct((name for name, _ in columns), " ")
    return pd.DataFrame({name: _typed(values) for name, (_, values) in zip(names, columns, strict=True)})


def latex(table: Table) -> str:
    """A tabular with the figures as the page writes them."""

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}.",
            rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
            r"\toprule",
            line(map(_escaped, table.header)),
            r"\midrule",
            *(line(_latex_cell(cell, row.strong) for cell in row.cells) for row in table.rows),
            r"\bottomrule",
            "\\end{tabular}\n",
        ]
    )


def _titled(report: Report) -> Iterator[tuple[str, Any]]:
    for section in report.sections:
        for part in section.parts:
            yield ": ".join(dict.fromkeys(filter(None, [section.title, getattr(part, "title", "")]))), part


def _by_name(titled: Iterable[tuple[str, Named]]) -> dict[str, Named]:
    pairs = list(titled)
    plain = (unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode().lower() for title, _ in pairs)
    names = ("-".join(re.findall("[a-z0-9]+", title))[:_LONGEST_NAME].strip("-") or "untitled" for title in plain)
    return dict(zip(_distinct(names, "-"), (part for _, part in pairs), strict=True))


def _distinct(names: Iterable[str], joint: str) -> list[str]:
    found: dict[str, None] = {}
    for name in names:
        candidate, number = name, 1
        while candidate in found:
            candidate = f"{name}{joint}{(number := number + 1)}"
        found[candidate] = None
    return list(found)


def _columns(cells: Sequence[Cell]) -> Iterator[tuple[str, list[Any]]]:
    """What one column of the page becomes: each name's ending, and the values."""
    numeric = any(isinstance(cell.text, Written) for cell in cells)
    yield "", [getattr(cell.text, "value", None) if numeric else cell.text for cell in cells]
    spans = [getattr(cell.aside, "interval", None) for cell in cells]
    if any(span is not None for span in spans):
        for end, ending in enumerate(("low", "high")):
            yield ending, [None if span is None else span[end] for span in spans]
    for key in dict.fromkeys(key for cell in cells for key in cell.more):
        yield key, [cell.more.get(key) for cell in cells]
    remarks = [
        "; ".join(
            words
            for words in (cell.text * (numeric and not isinstance(cell.text, Written)), cell.aside * (span is None))
            if words and words != NO_VALUE
        )
        for cell, span in zip(cells, spans, strict=True)
    ]
    if any(remarks):
        yield "note", remarks


def _typed(values: list[Any]) -> Any:
    if any(isinstance(value, str) for value in values):
        return [valid_text(str(value or "")) for value in values]
    return np.array(values, dtype=np.int64 if all(isinstance(value, Integral) for value in values) else np.float64)


def _clean(text: str) -> str:
    """Without the characters that neither XML nor TeX allows."""
    return _CONTROL.sub("?", valid_text(str(text)))


def _escaped(text: str) -> str:
    if isinstance(text, Written):
        text = text.replace("-", "\N{MINUS SIGN}")
    return _clean(" ".join(text.split())).translate(_LATEX)


def _latex_cell(cell: Cell, strong: bool) -> str:
    text = rf"\textbf{{{_escaped(cell.text)}}}" if strong and cell.text else _escaped(cell.text)
    return rf"{text} {{\scriptsize ({_escaped(cell.aside)})}}" if cell.aside else text
