"""Audits of made-up predictions, whose every figure is known and which need no model."""

import pandas as pd

import unskew

FAIR = {("cat", "indoors"): 5, ("cat", "outdoors"): 5, ("dog", "indoors"): 20, ("dog", "outdoors"): 20}
BIASED = FAIR | {("cat", "outdoors"): 35}


def predicted(wrong, each=50):
    """A task, data and predictions with `each` images in every group, of which `wrong` says how many are errors."""
    pets, places = (list(dict.fromkeys(names)) for names in zip(*wrong, strict=True))
    task = {"target": "pet", "columns": {"pet": {pet: [] for pet in pets}, "place": {place: [] for place in places}}}
    other = dict(zip(pets, [*pets[1:], pets[0]], strict=True))
    rows = [
        (pet, place, other[pet] if at < count else pet) for (pet, place), count in wrong.items() for at in range(each)
    ]
    frame = pd.DataFrame(rows, columns=["pet", "place", "prediction"])
    frame.insert(0, "path", [f"{row}.png" for row in range(len(frame))])
    return task, frame.drop(columns="prediction"), frame[["path", "prediction"]]


def audit(wrong, each=50, **options):
    task, data, predictions = predicted(wrong, each)
    return unskew.audit(task, data, predictions=predictions, **options)
