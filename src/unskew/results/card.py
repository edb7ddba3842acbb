"""The model card of an exported fix: what it is, how to run it, and what its tests found."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from unskew.report.parts import Cell, Facts, Section, Table
from unskew.results.base import Result
from unskew.results.fixed import Manifest
from unskew.results.portable import portable
from unskew.results.records import provenance_section

CARD, EXAMPLE = "README.md", "example.py"

_MARKUP = re.compile(r"[\\`*_\[\]<>|#&~$!]")
_MOST_ROWS = 60
_DECISIONS = {
    "better": "On images that it was not fitted on, it tested **better** than the unfixed model.",
    "unclear": "Its tests did **not** show it to be better than the unfixed model.",
    "worse": "It tested **worse** than the unfixed model. Do not ship it.",
    "untested": "It is **untested**: no labelled images have shown whether it is better than the unfixed model.",
    None: "The release of unskew that made it recorded no decision on it.",
}


@dataclass(frozen=True)
class Exported:
    """What a kind says of the files that it has written."""

    about: str
    """What they hold, in Markdown."""
    example: str
    """The source of example.py, which runs them without unskew. It never holds any text of the user's."""
    needs: str
    """The packages that the example imports, as pip takes them."""
    difference: Callable[[dict[str, Any]], float]
    """Given the example's names, runs it on made-up inputs and returns how far its results are from unskew's."""
    library: str | None = None
    """What the hub should offer to load it with."""


def model_card(manifest: Manifest, result: Result | None, exported: Exported, difference: float) -> str:
    base = portable(manifest.base)
    on_hub = base.revision is not None and ":" not in base.name
    metadata = {"library_name": exported.library, "base_model": base.name if on_hub else None, "tags": ["unskew"]}
    blocks = [
        f"---\n{yaml.safe_dump({key: value for key, value in metadata.items() if value})}---",
        f"# {_text(base.name)}, fixed with unskew",
        f"This model was changed to lessen its bias (method: {_text(manifest.method)}). "
        f"{_DECISIONS[manifest.decision]} The base model's licence and limits apply to it.",
        "## Use",
        exported.about,
        f"```\npip install {exported.needs}\n```",
        f"`{EXAMPLE}` is the whole of what it takes. When these files were written, its results on made-up inputs were "
        f"within {max(difference, 1e-7):.0e} of unskew's own in float32.",
        f"```python\n{exported.example}```",
        "## Audit",
        *filter(None, _audit(result)),
    ]
    return "\n\n".join(blocks) + "\n"


def _audit(result: Result | None) -> Iterator[str]:
    """The account of the inputs is left out, since it names the user's files and a card is published."""
    if result is None:
        yield "The fix's folder held no result, so there are no figures to give here."
        return
    shown = portable(result)
    yield _text(shown.verdict)
    yield "\n".join(f"- {_text(str(line))}" for line in (*getattr(shown, "checks", ()), *shown.notes))
    yield "These figures hold for images like those that were tested, and only for the groups that they label."
    for section in (*shown.own_sections(), provenance_section(shown.provenance)):
        yield from _section(section)


def _section(section: Section) -> Iterator[str]:
    parts = [_table(part) if isinstance(part, Table) else _facts(part) for part in _written(section)]
    if any(parts):
        yield from filter(None, [f"### {_text(section.title)}", _text(section.text), *parts])


def _written(section: Section) -> list[Table | Facts]:
    return [part for part in section.parts if isinstance(part, Table | Facts)]


def _table(table: Table) -> str:
    width = max([len(table.header), *(len(row.cells) for row in table.rows)])
    rows = [[_text(name) for name in table.header], ["---"] * width]
    rows += [[_cell(cell) for cell in row.cells] for row in table.rows[:_MOST_ROWS]]
    lines = "\n".join(f"| {' | '.join(row + [''] * (width - len(row)))} |" for row in rows)
    more = len(table.rows) - _MOST_ROWS
    return lines + f"\n\nThe fix's report has {more:,} more rows." * (more > 0)


def _cell(cell: Cell) -> str:
    return _text(f"{cell.text} ({cell.aside})" if cell.aside else cell.text)


def _facts(facts: Facts) -> str:
    values = ((name, value if isinstance(value, str) else "; ".join(value)) for name, value in facts.items.items())
    return "\n".join(f"- {_text(name)}: {_text(value)}" for name, value in values)


def _text(text: str) -> str:
    """Text that stays text in Markdown, on one line."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
