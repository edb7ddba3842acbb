"""A multi-label fix as it is stored: each label's ordinary fix, with its arrays under the label's number."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from unskew.errors import UnskewError, listing
from unskew.kinds.classify.model import ClassifySubject
from unskew.options import Decision
from unskew.results.fixed import FixedModel
from unskew.text import canonical

_LABELS = "labels"
_OWN_FIELDS = {"classes", "prompts", "settings", "decision", "level"}
_SHARED_ARRAYS = "signature", "fitted_on"


def joined(fixes: Mapping[str, FixedModel], decision: Decision) -> FixedModel:
    first = next(iter(fixes.values()))
    arrays = {
        f"{number}/{name}": array
        for number, fixed in enumerate(fixes.values())
        for name, array in fixed.arrays.items()
        if name not in _SHARED_ARRAYS
    }
    arrays["signature"] = first.arrays["signature"]
    arrays["fitted_on"] = np.unique(np.concatenate([fixed.arrays["fitted_on"] for fixed in fixes.values()]))
    manifests = {label: fixed.manifest for label, fixed in fixes.items()}
    together = {
        "classes": [f"{label}: {name}" for label, each in manifests.items() for name in each.classes],
        "prompts": list(dict.fromkeys(prompt for each in manifests.values() for prompt in each.prompts)),
        "settings": {
            _LABELS: [{"name": label} | each.model_dump(include=_OWN_FIELDS) for label, each in manifests.items()]
        },
        "decision": decision,
    }
    return replace(first, manifest=first.manifest.model_copy(update=together), arrays=arrays)


def label_fixes(fixed: FixedModel) -> dict[str, FixedModel]:
    """Each label's ordinary fix. It is empty for a fix of a task with one target."""
    own = [{name: fixed.arrays[name] for name in _SHARED_ARRAYS} for _ in fixed.manifest.settings.get(_LABELS, ())]
    for key, array in fixed.arrays.items() if own else ():
        if key not in _SHARED_ARRAYS:
            number, _, name = key.partition("/")
            own[int(number)][name] = array
    return {
        label["name"]: replace(
            fixed, manifest=fixed.manifest.model_copy(update={key: label[key] for key in _OWN_FIELDS}), arrays=arrays
        )
        for label, arrays in zip(fixed.manifest.settings.get(_LABELS, ()), own, strict=True)
    }


def subjects_by_label(subject: ClassifySubject, labels: list[str]) -> dict[str, ClassifySubject]:
    """The same opened model for each label, with only that label's part of any fix."""
    if subject.fixed is None:
        return dict.fromkeys(labels, subject)
    fixes = label_fixes(subject.fixed)
    by_name = {canonical(name): fixed for name, fixed in fixes.items()}
    if missing := [label for label in labels if canonical(label) not in by_name]:
        has = f"has the labels {listing(fixes)}" if fixes else "was made for a task with one target"
        raise UnskewError(f"The fixed model {has}, and the task asks for {listing(missing)}. Use the fix's own task.")
    subjects = {label: copy.copy(subject) for label in labels}
    for label, own in subjects.items():
        own.fixed = by_name[canonical(label)]
    return subjects
