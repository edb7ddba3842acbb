"""Which sections each kind of result has."""

from collections.abc import Callable
from typing import Any

from unskew.report import classify, detect, search, trace
from unskew.report.account import account_sections
from unskew.report.common import provenance_section
from unskew.report.parts import Cell, Row, Section, Table
from unskew.results.base import CheckedResult, Result

_BUILDERS: dict[tuple[str, str], Callable[[Any], list[Section]]] = {
    ("audit", "classify"): classify.audit_sections,
    ("fix", "classify"): classify.fix_sections,
    ("compare", "classify"): classify.comparison_sections,
    ("audit", "search"): search.audit_sections,
    ("fix", "search"): search.fix_sections,
    ("compare", "search"): search.comparison_sections,
    ("audit", "detect"): detect.audit_sections,
    ("fix", "detect"): detect.fix_sections,
    ("compare", "detect"): detect.comparison_sections,
    ("trace", "classify"): trace.sections,
    ("trace", "detect"): trace.sections,
}


def sections(result: Result) -> list[Section]:
    checks = result.checks if isinstance(result, CheckedResult) else []
    rows = [Row([Cell(str(check))], strong=not check.passed) for check in checks]
    bounds = [Section("Release checks", parts=[Table([""], rows, in_terminal=0)])] * bool(rows)
    return [
        *bounds,
        *_BUILDERS[result.verb, result.kind](result),
        *account_sections(result.account),
        provenance_section(result.provenance),
    ]
