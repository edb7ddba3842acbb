"""The account of a run's inputs: in a few lines for the terminal, and in full for the report."""

from typing import Self

from unskew.data.account import Account, LeftOut, Source
from unskew.report.parts import Facts, Section
from unskew.text import counted

_LINES_OF_A_KIND = 6
_NAMES_IN_TERMINAL = 3
_NAMES_IN_REPORT = 30


class _Folded(str):
    """A line about things that were left out, which the page opens to show their names."""

    inside: str

    def __new__(cls, entry: LeftOut) -> Self:
        line = super().__new__(cls, f"{_amount(entry)}, because {entry.reason}")
        line.inside = _reported_names(entry)
        return line


def account_lines(account: Account) -> list[str]:
    kinds = (
        [f"Read {_source(source)}" for source in account.sources],
        [
            f"Left out because {entry.reason}: {_amount(entry)} ({_names(entry, _NAMES_IN_TERMINAL)})"
            for entry in account.left_out
        ],
        account.remarks,
    )
    lines = []
    for kind in kinds:
        more = len(kind) - _LINES_OF_A_KIND
        lines += kind[:_LINES_OF_A_KIND] + [f"The report has {more:,} more like this."] * (more > 0)
    return lines


def account_sections(account: Account) -> list[Section]:
    if not account.sources:  # a fix from texts alone, or a result from before accounts were kept
        return []
    facts: dict[str, str | list[str]] = {
        "Read": [_source(source) for source in account.sources],
        "Left out": [_Folded(entry) for entry in account.left_out] or "Nothing",
        "Understood": account.remarks,
    }
    return [
        Section(
            "What was read",
            parts=[Facts({name: lines for name, lines in facts.items() if lines})],
            folded=not account.left_out,
        )
    ]


def _source(source: Source) -> str:
    roles = ", ".join(role if role == column else f"{role} = {column}" for role, column in source.columns.items())
    matched = f", matched by {source.matched_by}" if source.matched_by else ""
    amount = counted(source.count, source.unit) + (f" ({roles})" if roles else "")
    return f"{source.origin} as {source.read_as}: {amount}{matched}"


def _amount(entry: LeftOut) -> str:
    return counted(entry.count, entry.unit)


def _names(entry: LeftOut, most: int) -> str:
    shown = entry.names[:most]
    return ", ".join(shown) + (f" and {entry.count - len(shown):,} more" if entry.count > len(shown) else "")


def _reported_names(entry: LeftOut) -> str:
    names = _names(entry, _NAMES_IN_REPORT)
    if entry.count <= _NAMES_IN_REPORT:
        return names
    return f"{names} (result.json names {f'the first {len(entry.names):,}' if entry.names_cut else 'them all'})"
