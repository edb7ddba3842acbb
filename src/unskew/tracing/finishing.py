"""From a finished analysis to the trace's result, for every kind of task."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from unskew.data.images import ImageRef
from unskew.report.parts import Example
from unskew.results.records import Provenance
from unskew.tracing.analysis import Analysis
from unskew.tracing.choices import CONTROL, SAME
from unskew.tracing.finding import passages, trace_verdict
from unskew.tracing.plan import ORIGINAL, Probe
from unskew.tracing.result import Trace
from unskew.tracing.scores import TraceScores

_MOST_GALLERIES = 6
_CAPTIONS = {"mask": "masked", CONTROL: "masked elsewhere", "resample": "its stand-in", "matched": "its match"}


def finish(
    analysis: Analysis,
    scores: TraceScores,
    *,
    kind: str,
    notes: Sequence[str],
    columns: Mapping[str, Sequence[str]],
    provenance: Provenance,
    more_columns: Mapping[str, Sequence[str]] = {},
) -> Trace:
    """`columns` has each image's `group`, and any other label whose combinations with it must not be too rare."""
    smallest_group = int(pd.DataFrame(columns).value_counts().min())
    return Trace(
        kind=kind,
        verdict=trace_verdict(scores, smallest_group),
        notes=[*notes, *analysis.notes()],
        scores=scores.model_copy(update={"passages": passages(scores)}),
        samples=_table(analysis, {**columns, **more_columns}),
        examples=_examples(analysis, columns["group"]),
        provenance=provenance,
    )


def _table(analysis: Analysis, columns: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """Each image's mean value, over the classes that it counts for, before and after each intervention."""
    counted, scores = analysis.outcome.truth.absent, {}
    for experiment in analysis.experiments:
        for when, side in (("before", experiment.base), ("after", experiment.changed)):
            sums = np.where(counted, analysis.values[Probe(side)], 0).sum(axis=1)
            scores[f"{when}_{experiment.intervention.replace(' ', '_')}"] = sums / np.maximum(counted.sum(axis=1), 1)
    return pd.DataFrame({"path": [ref.name for ref in analysis.study.images.refs], **columns, **scores})


def _examples(analysis: Analysis, groups: Sequence[str]) -> dict[str, list[Example]]:
    """The versions of each group's first image, by which the user can check what an intervention does."""
    study = analysis.study
    names = dict.fromkeys(side.image for each in analysis.experiments for side in (each.base, each.changed))
    edits = {name: study.edits[name] for name in names if name not in (ORIGINAL, SAME)}
    first: dict[str, int] = {}
    for position, group in enumerate(groups):
        if any(position not in edit.spares for edit in edits.values()):
            first.setdefault(group, position)
    examples = {}
    for group, position in list(first.items())[:_MOST_GALLERIES]:
        image = (ref := study.images.refs[position]).open()
        examples[f"{group}: {ref.name}"] = [Example(ref, ORIGINAL)] + [
            Example(
                ImageRef(f"{name}: shown with --embed-images", edit.apply(image, position)), _CAPTIONS.get(name, name)
            )
            for name, edit in edits.items()
        ]
    return examples
