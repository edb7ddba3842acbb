"""Attributes that go with a classifier's errors, found with no labels for them."""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import BaseModel

from unskew.arrays import Bools, Floats, Ints
from unskew.stats.intervals import Interval, proportion, z_score

_FEWEST_IMAGES = 30


class Lead(BaseModel):
    """The third of a class's images that look most like a value, against the rest of the class."""

    label: str
    value: str
    images: int
    accuracy: float
    accuracy_elsewhere: float
    difference: Interval
    strength: float
    """The difference in standard errors."""


class Proposal(BaseModel):
    attribute: str
    leads: list[Lead]
    """At most one for each class, the strongest first."""


def propose(
    cosines: Mapping[str, Floats],
    values: Mapping[str, Sequence[str]],
    classes: Ints,
    names: Sequence[str],
    right: Bools,
) -> list[Proposal]:
    """`cosines` is, for each attribute, images × values. Leads must survive a correction for all the tests."""
    members = {
        label: rows for label in range(len(names)) if len(rows := np.flatnonzero(classes == label)) >= _FEWEST_IMAGES
    }
    needed = z_score(max(1, len(members) * sum(map(len, values.values()))), alpha=0.1)  # one-sided at 5%
    proposals = []
    for attribute, scores in cosines.items():
        # Against the attribute's other values, which removes how well an image matches any text at all.
        relative = scores - scores.mean(axis=1, keepdims=True)
        leads = [
            max(
                (
                    _lead(names[label], value, relative[rows, column], right[rows])
                    for column, value in enumerate(values[attribute])
                ),
                key=lambda lead: lead.strength,
            )
            for label, rows in members.items()
        ]
        if leads := sorted((lead for lead in leads if lead.strength > needed), key=lambda lead: -lead.strength):
            proposals.append(Proposal(attribute=attribute, leads=leads))
    return sorted(proposals, key=lambda proposal: -sum(lead.strength**2 for lead in proposal.leads))


def _lead(label: str, value: str, likeness: Floats, right: Bools) -> Lead:
    like, unlike = np.split(right[np.argsort(-likeness, kind="stable")], [len(right) // 3])
    inside, outside = proportion(like.sum(), len(like)), proportion(unlike.sum(), len(unlike))
    error = np.sqrt(right.var() * (1 / len(like) + 1 / len(unlike)))
    return Lead(
        label=label,
        value=value,
        images=len(like),
        accuracy=float(inside.value),
        accuracy_elsewhere=float(outside.value),
        difference=inside.minus(outside).interval(),
        strength=float((outside.value - inside.value) / error) if error else 0,
    )
