"""Opening a saved result."""

import json
from os import PathLike

import pandas as pd

from unskew.data.paths import user_path
from unskew.errors import UnskewError, first_line
from unskew.results.base import Result
from unskew.results.classify import ClassifyAudit, ClassifyComparison, ClassifyFix
from unskew.results.detect import DetectAudit, DetectComparison, DetectFix
from unskew.results.fixed import FixedModel, require_known_format
from unskew.results.output import RESULT, SAMPLES
from unskew.results.search import SearchAudit, SearchComparison, SearchFix
from unskew.results.trace import Trace

_TYPES: dict[tuple[str, str], type[Result]] = {
    ("audit", "classify"): ClassifyAudit,
    ("fix", "classify"): ClassifyFix,
    ("compare", "classify"): ClassifyComparison,
    ("audit", "search"): SearchAudit,
    ("fix", "search"): SearchFix,
    ("compare", "search"): SearchComparison,
    ("audit", "detect"): DetectAudit,
    ("fix", "detect"): DetectFix,
    ("compare", "detect"): DetectComparison,
    ("trace", "classify"): Trace,
    ("trace", "detect"): Trace,
}


def load(folder: str | PathLike[str]) -> Result:
    """The result that a verb saved in `folder`."""
    folder = user_path(folder)
    try:
        stored = json.loads((folder / RESULT).read_bytes())
        require_known_format(stored, folder / RESULT)
        stored["samples"] = pd.read_csv(folder / SAMPLES, keep_default_na=False)
        if stored["verb"] == "fix":
            stored["model"] = FixedModel.read(folder)
        return _TYPES[stored["verb"], stored["kind"]].model_validate(stored)
    except (OSError, ValueError, KeyError) as error:
        raise UnskewError(f"{folder} holds no whole result ({first_line(error)}).") from error
