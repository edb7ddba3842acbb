"""Writing a fix in a form that runs without unskew, and checking that form before it is handed over."""

import logging
import runpy
from itertools import chain
from pathlib import Path
from typing import Any, get_args

from unskew import registry
from unskew.data.paths import user_path
from unskew.errors import UnskewError
from unskew.options import Format, Hardware, PathInput
from unskew.results.base import Result
from unskew.results.card import CARD, EXAMPLE, model_card
from unskew.results.export_folder import export_folder
from unskew.results.output import RESULT
from unskew.stored import load
from unskew.workflow.run import require_choice
from unskew.workflow.subject import as_fixed, fix_files, model_files

_log = logging.getLogger("unskew")

# Scores are compared as logarithms, where two libraries' float32 sums differ by about a thousandth.
_MOST_DIFFERENCE = 0.02


def export_fix(fixed: Any, to: Format | None, output: PathInput, base: Any, *, overwrite: bool) -> Path:
    if to is not None:
        require_choice("format", to, get_args(Format))
    if (stored := as_fixed(fixed)) is None:
        what = "This result" if isinstance(fixed, Result) else str(fixed)
        raise UnskewError(f"{what} is not a fixed model. Give a folder that `unskew fix` wrote.")
    kind, folder = registry.kind(stored.manifest.kind), user_path(output)
    title, forms = registry.title(stored.manifest.kind), " or ".join(f"--to {form}" for form in kind.exports)
    if not forms:
        raise UnskewError(f"Fixes of {title} cannot be exported. Apply this one with `unskew predict`.")
    if to is not None and to not in kind.exports:
        raise UnskewError(f"Fixes of {title} cannot be exported to {to}. Use {forms}.")
    if stored.manifest.decision == "worse":
        _log.warning("This fix tested worse than the unfixed model. Its model card says so.")
    saved = stored.folder is not None and (stored.folder / RESULT).is_file()
    result = fixed if isinstance(fixed, Result) else load(fixed) if saved else None

    subject = kind.subject(stored, Hardware("cpu", "float32"), base)
    inputs = chain(fix_files(stored), model_files(subject.session.source))
    with subject.session, export_folder(folder, inputs, overwrite=overwrite) as staging:
        exported = kind.exports[to or next(iter(kind.exports))](subject, staging)
        (staging / EXAMPLE).write_text(exported.example, encoding="utf-8")
        difference = exported.difference(runpy.run_path(str(staging / EXAMPLE)))
        if not difference <= _MOST_DIFFERENCE:
            raise UnskewError(
                f"The exported model's results differ from the fix's by {difference:.2g}, so nothing was written. "
                "Its base model has a layer or a preprocessing step that this form lacks. Try another --to."
            )
        (staging / CARD).write_text(model_card(stored.manifest, result, exported, difference), encoding="utf-8")
    return folder
