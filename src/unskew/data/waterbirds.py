"""Waterbirds' metadata.csv, whose 0 and 1 stand for names."""

from unskew.data.table import Table
from unskew.text import canonical

_NAMED = {
    "bird": ("y", {"0": "landbird", "1": "waterbird"}),
    "background": ("place", {"0": "landscape", "1": "waterscape"}),
}


def name_codes(table: Table) -> Table:
    """Add the columns `bird` and `background` to a table in Waterbirds' format; return others unchanged."""
    if not all(table.find(column) for column in ("img_filename", "y", "place")):
        return table
    added = {
        column: table.text(table.require(coded)).map(canonical).replace(names)
        for column, (coded, names) in _NAMED.items()
        if not table.find(column)
    }
    return table.assign(added)
