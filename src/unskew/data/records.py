"""Tables that are kept as JSON: JSON Lines, a list of records, and Label Studio's export of choices."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

from unskew.errors import UnskewError

_GLANCE_LINES = 30


def from_json(text: str, origin: str, *, glance: bool = False) -> pd.DataFrame:
    """Parse records into a table. Values keep their JSON types, so that the id "007" stays apart from the number 7."""
    if text.lstrip().startswith("["):
        records = dict(enumerate(_parse(text, origin, 1), start=1))
    else:
        lines = text.split("\n", _GLANCE_LINES)[:_GLANCE_LINES] if glance else text.split("\n")
        records = {number: _parse(line, origin, number) for number, line in enumerate(lines, start=1) if line.strip()}
    if odd := next((number for number, record in records.items() if not isinstance(record, dict)), None):
        raise UnskewError(f'{origin}, row {odd} is not a record such as {{"path": "a.jpg", "label": "cat"}}.')
    if records and all(isinstance(each.get("data"), dict) and "annotations" in each for each in records.values()):
        try:
            rows = [(number, row) for number, record in records.items() for row in _label_studio_rows(record)]
        except (TypeError, AttributeError, KeyError) as error:
            raise UnskewError(f"{origin} is not a whole Label Studio export ({error!r}). Export it again.") from error
        return pd.DataFrame([row for _, row in rows], index=[number for number, _ in rows], dtype=object)
    return pd.DataFrame(list(records.values()), index=list(records), dtype=object)


def _parse(text: str, origin: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UnskewError(
            f"{origin}, line {first_line + error.lineno - 1} is not valid JSON ({error.msg}). A table in JSON is a "
            "list of records, or has one record on each line."
        ) from error


def _label_studio_rows(task: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A row for each annotation, so that annotations which disagree are found like any other conflicting rows."""
    for annotation in [each for each in task["annotations"] or () if not each.get("was_cancelled")] or [{}]:
        answers = [each for each in annotation.get("result", ()) if each.get("type") == "choices"]
        yield task["data"] | {each["from_name"]: " / ".join(each["value"]["choices"]) for each in answers}
