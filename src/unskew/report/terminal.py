"""A result's tables and verdict, for the terminal."""

from pathlib import Path

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from unskew.report.parts import Answer, Cell, Report, Table
from unskew.text import printable

_WIDTH_OF_A_LOG = 120
_COLOURS = {"bad": "red", "good": "green", "plain": "default"}


def show(report: Report, page: Path) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _WIDTH_OF_A_LOG
    if lines := report.account:
        console.print(Text("\n".join(map(printable, lines)) + "\n", "dim"), soft_wrap=True)
    for section in report.sections:
        for part in section.parts:
            if isinstance(part, Table) and part.in_terminal and part.open_rows:
                console.print(_table(part.title or section.title, part), "")
    console.print(Text(printable(report.verdict), "bold"))
    for note in report.notes:
        console.print(Text(printable(f"Note: {note}"), "yellow"))
    for text, passed in report.checks:
        console.print(Text(printable(text), "green" if passed else "bold red"))
    for answer in report.answers:
        _answer(console, answer, first=answer is report.answers[0])
    console.print(Text(printable(f"Report: {page}")), soft_wrap=True)


def _answer(console: Console, answer: Answer, *, first: bool) -> None:
    headline = printable(answer.headline), f"bold {_COLOURS[answer.tone]}"
    console.print(Text.assemble("\n" * first, printable(answer.question), " ", headline))
    if answer.command:
        # A wrapped command could not be pasted.
        console.print(Text(f"  {printable(answer.command.line)}", "cyan"), soft_wrap=True)


def _table(title: str, table: Table) -> rich.table.Table:
    rows = table.open_rows[: table.in_terminal]
    more = len(table.rows) - len(rows)
    drawn = rich.table.Table(
        title=Text(printable(title), "bold"),
        title_justify="left",
        caption=f"and {more:,} more in the report" if more > 0 else None,
        box=box.SIMPLE_HEAD,
        show_edge=False,
    )
    for index, name in enumerate(table.header):
        drawn.add_column(Text(printable(name)), justify="right" if index else "left", overflow="fold")
    for row in rows:
        drawn.add_row(*map(_cell, row.cells), style="bold" if row.strong else None)
    return drawn


def _cell(cell: Cell) -> Text:
    # No-break spaces keep an interval on one line in a narrow terminal.
    aside = printable(cell.aside).replace(" ", "\N{NO-BREAK SPACE}")
    return Text.assemble(printable(cell.text), (f" ({aside})" if aside else "", "dim"))
