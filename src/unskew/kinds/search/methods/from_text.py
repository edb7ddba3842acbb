"""What the default fix of a search can do with no image.

The directions between the groups' descriptions only roughly follow those between their images. Closing the whole gap
along them adds about as much skew as it removes, so only a share is closed.
"""

from collections.abc import Sequence

import numpy as np

from unskew.arrays import Arrays, Floats

# The share that is closed for an attribute with two values, and with more.
_OF_TWO, _OF_MANY = 0.4, 0.15
# Evening out one attribute makes the others' gaps stand out. A little more of "a person" in the query offsets that.
_MORE_OF_PERSON = 0.3


def shares_closed(descriptions: Sequence[Floats]) -> list[float]:
    return [_OF_TWO if len(described) == 2 else _OF_MANY for described in descriptions]


def arrays_from_text(descriptions: Sequence[Floats], person: Floats, damping: Floats) -> Arrays:
    """The arrays of a `QueryFix`. `person` is the unit embedding of "a person", and `damping` is that of `Asking`."""
    nothing = np.empty((0, len(person)))
    arrays = {
        "reweighted_from": person[None],
        "reweighted_by": _MORE_OF_PERSON * person[None],
        "differences_crossed": nothing,
        "moves_crossed": nothing,
    }
    for index, described in enumerate(descriptions):
        differences = described[1:] - described[:1]
        if len(described) == 2:
            # Playing down how ordinary texts differ brings one direction nearer to the images', but not several.
            differences = differences - differences @ damping.T @ damping
        # One group's words always lie nearer to "a person", and its images need not.
        differences = differences - np.outer(differences @ person, person)
        arrays |= {f"differences{index}": differences, f"moves{index}": differences}
    return arrays
