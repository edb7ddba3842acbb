"""The account of a run's inputs: what was read, and what was left out and why."""

from collections.abc import Iterable
from itertools import islice

from pydantic import BaseModel

MOST_NAMES = 1000
"""How many names one entry keeps, so that a result stays small however many rows are left out."""


class Source(BaseModel):
    """One file, folder or object that was read."""

    origin: str
    read_as: str
    """Such as "a table of labels" or "COCO annotations"."""
    count: int
    unit: str
    """What is counted, in the singular: row, image, annotation, prediction or detection."""
    columns: dict[str, str] = {}
    """For each role, such as path or split, the column or field that it was read from."""
    matched_by: str = ""
    """How its entries were matched to the data's images, where they had to be."""


class LeftOut(BaseModel):
    unit: str
    reason: str
    count: int
    names: list[str]
    names_cut: bool = False
    """Whether `names` holds only the first of the `count` things."""


class Account(BaseModel):
    """What a run read, left out and assumed. Readers add to it as they go, and a repeated entry is kept once."""

    sources: list[Source] = []
    left_out: list[LeftOut] = []
    remarks: list[str] = []
    """How something that was used was understood, where a user might not expect it."""

    def read(self, source: Source) -> None:
        if source not in self.sources:
            self.sources.append(source)

    def leave_out(self, unit: str, reason: str, names: Iterable[object], count: int | None = None) -> None:
        """Record the things that were not used. `reason` completes "left out because".

        A caller that gives their `count` need name only the first MOST_NAMES of them.
        """
        rest = iter(names)
        listed = [str(name) for name in islice(rest, MOST_NAMES)]
        count = len(listed) + sum(1 for _ in rest) if count is None else count
        entry = LeftOut(unit=unit, reason=reason, count=count, names=listed, names_cut=count > len(listed))
        if listed and entry not in self.left_out:
            self.left_out.append(entry)

    def include(self, other: "Account") -> None:
        """Add the account of further data that the run read."""
        self.sources += [source for source in other.sources if source not in self.sources]
        self.left_out += [entry for entry in other.left_out if entry not in self.left_out]
        self.remarks += [remark for remark in other.remarks if remark not in self.remarks]

    def take_back(self, unit: str, name: str) -> None:
        """Remove a name from what was left out, because another reader has used it."""
        for entry in self.left_out:
            if entry.unit == unit and name in entry.names:
                entry.names.remove(name)
                entry.count -= 1
        self.left_out = [entry for entry in self.left_out if entry.count]

    def remark(self, sentence: str) -> None:
        if sentence not in self.remarks:
            self.remarks.append(sentence)
