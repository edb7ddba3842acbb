"""A fixed search as matrices that multiply a query's embedding."""

import itertools
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from unskew.arrays import unit
from unskew.data.captions import whole_words
from unskew.errors import UnskewError
from unskew.kinds.search.methods import asking_rule
from unskew.kinds.search.methods.base import QueryMap
from unskew.kinds.search.methods.query_fix import QueryFix
from unskew.kinds.search.model import SearchSubject
from unskew.options import Format
from unskew.results.card import Exported
from unskew.workflow.example import example_source

# Each attribute doubles the number of matrices.
_MOST_ATTRIBUTES = 6
_TRIAL_QUERIES = "a plumber", "a bride", "an old man", "a red car", "a photo of a Syrian woman"

_ONE_MATRIX = '''\
fix = dict(np.load(folder / "fix.npz"))


def fixed_query(query, embed):
    """`embed` takes a list of texts, and returns the base model's embeddings of them with unit length."""
    vector = embed([query])[0] @ fix["matrix"]
    return vector / np.linalg.norm(vector)
'''
_SPARING = '''\
fix = dict(np.load(folder / "fix.npz"))
settings = json.loads((folder / "settings.json").read_text(encoding="utf-8"))
{load}

def fixed_query(query, embed):
    """`embed` takes a list of texts, and returns the base model's embeddings of them with unit length."""
    embedding = embed([query])
    asks = np.array([bool(words and re.search(words, query, re.IGNORECASE)) for words in settings["words"]])
{judge}    vector = embedding[0] @ fix["matrix" + "".join(f"_{{index}}" for index in np.flatnonzero(asks))]
    return vector / np.linalg.norm(vector)
'''
_LOAD_RULE = 'AskingRule = runpy.run_path(str(folder / "asking_rule.py"))["AskingRule"]\n'
_JUDGE = '    asks |= AskingRule(fix, settings["group_names"], embed)([query], embedding)[0]\n'
_ABOUT = (
    "The fix changes only queries, so an index of the base model's image embeddings stays as it is. "
    '`embedding @ np.load("fix.npz")["matrix"]` is the fixed embedding of a query'
)
_ABOUT_SPARING = (
    ' that asks for no group. One that does, such as "a bride", must keep what it asks for: `matrix_0` spares the '
    "first attribute in `settings.json`, `matrix_0_1` the first two, and so on. `fixed_query` chooses as unskew does."
)


def to_numpy(subject: SearchSubject, folder: Path) -> Exported:
    fix, embed = subject.rewrite, subject.session.texts
    embeddings = embed(_TRIAL_QUERIES)
    arrays: dict[str, Any]
    if isinstance(fix, QueryFix):
        arrays = _matrices(fix, embeddings.shape[1])
        settings = {"words": [whole_words(words).pattern if words else "" for words in fix.settings["explicit"]]}
        settings |= {key: fix.settings[key] for key in ("attributes", "group_names") if key in fix.settings}
        (folder / "settings.json").write_text(json.dumps(settings, indent=1, ensure_ascii=False), encoding="utf-8")
        if judges := "group_names" in settings:
            arrays |= {name: array for name, array in fix.arrays.items() if asking_rule.reads(name)}
            shutil.copyfile(asking_rule.__file__, folder / "asking_rule.py")
        about, source = _ABOUT + _ABOUT_SPARING, _SPARING.format(load=_LOAD_RULE * judges, judge=_JUDGE * judges)
    elif type(fix) is QueryMap:
        arrays, about, source = {"matrix": fix.arrays["matrix"]}, f"{_ABOUT}.", _ONE_MATRIX
    else:
        raise UnskewError("Only its method's own code can apply this fix. Use `Predictor.embed_queries` with it.")
    np.savez(folder / "fix.npz", **arrays)

    def difference(example: dict[str, Any]) -> float:
        theirs = np.array([example["fixed_query"](query, embed) for query in _TRIAL_QUERIES])
        return float(np.linalg.norm(theirs - unit(fix(_TRIAL_QUERIES, embeddings)), axis=1).max())

    return Exported(about, example_source(source), "numpy", difference)


def _matrices(fix: QueryFix, width: int) -> dict[str, Any]:
    """One for each set of attributes that a query may ask about. With those settled, the fix is linear."""
    if (count := len(fix.settings["explicit"])) > _MOST_ATTRIBUTES:
        raise UnskewError(
            f"This fix has {count} attributes, and one with up to {_MOST_ATTRIBUTES} can be exported. Fix fewer, or "
            "use `Predictor.embed_queries`."
        )
    matrices, identity = {}, np.eye(width)
    for asks in map(np.array, itertools.product([False, True], repeat=count)):
        name = "matrix" + "".join(f"_{index}" for index in np.flatnonzero(asks))
        matrices[name] = (identity if asks.all() else fix.evened(identity, ~asks)).astype(np.float32)
    return matrices


EXPORTS: dict[Format, Callable[[Any, Path], Exported]] = {"numpy": to_numpy}
