"""The model card of an exported fix."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Exported:
    """What a kind says of the files that it has written."""

    about: str
    """What they hold, in Markdown."""
    example: str
    """Python that uses them from the current folder, and that does not import unskew."""
