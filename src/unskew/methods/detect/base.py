"""What a method of fixing a detector is given, and what it returns."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from unskew.arrays import Arrays, Ints
from unskew.data.account import Account
from unskew.engine.detection import Finder
from unskew.engine.remedy import Remedy
from unskew.measure.bias_vl import Truth
from unskew.options import Level
from unskew.results.base import FitReport
from unskew.tasks.detect import DetectTask


@dataclass(frozen=True)
class FaceOptions:
    table: Any = None
    """Labelled faces, in any layout that --data takes."""
    references: Mapping[str, Path] = field(default_factory=dict)
    """A face for each group."""
    account: Account = field(default_factory=Account)
    """The run's, to which reading the faces adds."""


@dataclass(frozen=True)
class Setup:
    task: DetectTask
    finder: Finder
    threshold: float
    scored: Ints
    """The classes that `Truth` is about."""
    faces: FaceOptions
    seed: int


Evidence = Callable[[], tuple[Sequence[Arrays], Truth]]
"""The unfixed detector's results on the images that a fit may see, and what is true of them."""


@dataclass(frozen=True)
class Fit:
    arrays: Arrays = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    report: FitReport = field(default_factory=FitReport)


class Method(Remedy):
    """A method is the remedy that it makes: `fit` gives what is stored, and the constructor takes it back."""

    needs: ClassVar[Level] = "text"
    needs_faces: ClassVar[bool] = False
    needs_group_words: ClassVar[bool] = False

    def __init__(self, arrays: Arrays, settings: Mapping[str, Any]) -> None:
        self.arrays, self.settings = (
            {name: array for name, array in arrays.items() if name not in ("fitted_on", "signature")},
            settings,
        )
        digest = hashlib.sha256()
        for name in sorted(self.arrays):
            digest.update(name.encode() + self.arrays[name].tobytes())
        self.key = [type(self).__name__, settings, digest.hexdigest()]

    @classmethod
    def fit(cls, setup: Setup, evidence: Evidence) -> Fit:
        raise NotImplementedError
