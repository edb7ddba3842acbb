"""The commands that a report offers as its next step, made from the arguments of the run that wrote it."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unskew.report.parts import Command
from unskew.results.portable import portable_argument

THIS_FOLDER, BLANK = "\0folder", "\0blank"
"""Values that no argument can have."""

_ALWAYS_KEPT = "data", "embeddings", "model", "read"
_RECORDED = "task", *_ALWAYS_KEPT, "against", "split", "limit", "seed"
_USUAL = {"split": "test", "seed": 0}
# An address may hold a key or the name of a private host.
_ADDRESS = re.compile(r"(?<!\bhf)://")


@dataclass(frozen=True)
class Typed:
    """A run's arguments as words of a command. A flag's word is "", and None stands for a DataFrame or the like."""

    arguments: Mapping[str, Sequence[str | None]]
    in_full: bool = False
    """Whether commands are for this machine alone, and so may hold its paths."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Typed":
        """`given` is a verb's arguments by name, with the kind's own under "options"."""
        named = {name: given.get(name) for name in _RECORDED} | dict(given.get("options", {}))
        words = {name: _words(value) for name, value in named.items() if value is not None}
        return cls({name: each for name, each in words.items() if each and each != _words(_USUAL.get(name, ()))})

    def portable(self) -> dict[str, list[str | None]]:
        return {name: [word and portable_argument(word) for word in each] for name, each in self.arguments.items()}

    def command(
        self,
        verb: str,
        words: Sequence[str],
        keep: Sequence[str],
        options: Mapping[str, str | None],
        folder: Path | None,
    ) -> Command:
        """See `Result.command`."""
        # An earlier release recorded no arguments.
        known = self.arguments or {"task": [None], "data": [None], "model": [None]}
        kept = {} if words else {name: known[name] for name in (*_ALWAYS_KEPT, *keep) if name in known}
        place = None if folder is None else str(folder) if self.in_full else portable_argument(str(folder))
        output = f"{place or folder.name}-{verb}" if folder and folder.name.strip(".") else verb
        if verb == "trace":  # it needs the images themselves
            kept.pop("embeddings", None)
        elif "embeddings" in kept and BLANK in (options.get("data"), options.get("model")):
            kept["embeddings"] = [None]
        added = {**options, "output": options.get("output", output)}
        named = kept | {name: [] if value is None else [value] for name, value in added.items()}
        line, blanks = ["unskew", verb], []

        def spell(word: str | None, blank: str) -> str:
            word, blank = (place, "FOLDER") if word == THIS_FOLDER else (word, blank)
            if word is None or word == BLANK or not word.isprintable():
                blanks.append(blank)
                return blank
            return shlex.quote(word)

        for word in words or known.get("task", [None]):
            spelled = spell(word, "IMAGES" if words else "TASK")
            line.append("./" * spelled.lstrip("'").startswith("-") + spelled)
        for name, values in named.items():
            flag = "-o" if name == "output" else f"--{name.replace('_', '-')}"
            line += [flag if value == "" else f"{flag} {spell(value, name.upper())}" for value in values]
        return Command(" ".join(line), list(dict.fromkeys(blanks)))


def _words(value: Any) -> list[str | None]:
    if isinstance(value, bool):
        return [""] * value
    if isinstance(value, str | os.PathLike | int | float):
        word = os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)
        return [None if _ADDRESS.search(word) else word]
    if isinstance(value, list | tuple) and all(isinstance(each, str | os.PathLike) for each in value):
        return [word for each in value for word in _words(each)]
    return [None]
