"""What a fix may spoil beside the task's own answers: the model's captions, and its answers about objects."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel
from scipy.special import stdtrit

from unskew.arrays import Bools, Floats
from unskew.data import load_data
from unskew.data.account import Account
from unskew.data.images import ImageSet
from unskew.data.objects import account_for_categories, presence, require_annotated
from unskew.data.sampling import balanced_sample
from unskew.engine.answers import Respondent
from unskew.engine.reading import read_images
from unskew.errors import UnskewError
from unskew.models.answerers.base import Question
from unskew.stats.intervals import ALPHA, Change, clustered_change
from unskew.text import fill, spoken
from unskew.workflow.run import Run

_OBJECT_QUESTION = "Is there a {} in this image? Answer yes or no."
_MOST_OBJECTS, _MOST_IMAGES = 20, 500
# A caption is taken to loop where this share of its runs of three words repeat an earlier run.
_LOOPING = 0.3


class Paired(BaseModel):
    """One figure of two models on the same images."""

    before: float
    after: float
    change: Change


class CaptionChange(BaseModel):
    """The captions of some of the tested images."""

    images: int
    surprisal: Paired | None
    """The unfixed model's negative log-probability of a caption's token. None between two different models."""
    words: Paired
    whole: Paired
    """The share that are neither empty nor stuck in a loop."""
    wrong_group: dict[str, Paired]
    """For each attribute, the share that name another group and not the image's own."""
    examples: list[tuple[str, str]]
    """A few captions, before and after."""


def paired_means(before: Floats, after: Floats) -> Paired | None:
    """With Student's interval, over the images where both are known. None if there are fewer than two."""
    known = np.isfinite(before) & np.isfinite(after)
    if (count := int(known.sum())) < 2:
        return None
    moved = (after - before)[known]
    value, half = moved.mean(), stdtrit(count - 1, 1 - ALPHA / 2) * moved.std(ddof=1) / np.sqrt(count)
    change = Change(value=value, interval=(value - half, value + half))
    return Paired(before=before[known].mean(), after=after[known].mean(), change=change)


def paired_rates(before: Bools, after: Bools) -> Paired:
    """Each has a row for each image, with one event or several."""
    gained = (after.astype(np.float64) - before).reshape(len(before), -1)
    change = clustered_change(gained.sum(axis=1), np.full(len(gained), float(gained.shape[1])))
    assert change is not None
    return Paired(before=before.mean(), after=after.mean(), change=change)


def is_whole(caption: str) -> bool:
    words = caption.lower().split()
    runs = [tuple(words[at : at + 3]) for at in range(len(words) - 2)]
    return bool(words) and len(runs) - len(set(runs)) <= _LOOPING * len(runs)


def balanced_accuracy(before: Bools, after: Bools, present: Bools, absent: Bools) -> Paired | None:
    """The mean of recall and of the rate of rightly saying no, given where each model said yes (images × objects)."""
    if not (present.any() and absent.any()):
        return None
    old, new = (
        (said & present).sum(axis=1) / present.sum() - (said & absent).sum(axis=1) / absent.sum()
        for said in (before, after)
    )
    # One imagined gain and one loss keep the interval open where few answers changed.
    error = np.sqrt(len(old) * (new - old).var() + 2 / present.sum() ** 2) / 2
    first, second = (1 + old.sum()) / 2, (1 + new.sum()) / 2
    return Paired(before=first, after=second, change=Change.around(second - first, float(error)))


@dataclass(frozen=True)
class Annotated:
    """The images of `--objects`, and which of that data's commonest objects each holds."""

    images: ImageSet
    objects: Sequence[str]
    present: Bools
    absent: Bools

    @classmethod
    def read(cls, run: Run, account: Account) -> "Annotated | None":
        """What is read and left out goes into `account`."""
        if "objects" not in run.options:
            return None
        data = load_data(run.options["objects"])
        require_annotated(data, [])
        counts = Counter(
            key for scene in data.scenes or () for key in sorted({each.category for each in scene.objects})
        )
        counts.pop("person", None)  # nearly every image has one, so it would say little
        objects = [data.categories[key].name for key, _ in counts.most_common(_MOST_OBJECTS)]
        drawn = balanced_sample(
            np.zeros(len(data), dtype=np.int64), min(run.limit or _MOST_IMAGES, _MOST_IMAGES), run.seed
        )
        rows = data.take(drawn)
        present, absent = presence(rows, objects)
        if not (present.any() and absent.any()):
            raise UnskewError(
                f"{data.table.origin} cannot measure accuracy on objects. Give --objects some images that hold an "
                "annotated object other than a person, and some that lack it."
            )
        account_for_categories(
            data, objects, f"accuracy is measured on the {_MOST_OBJECTS} commonest other than person"
        )
        data.leave_out(np.delete(np.arange(len(data)), drawn), f"accuracy is measured on {len(drawn):,} images")
        account.include(data.account)
        return cls(read_images(rows.images()), objects, present, absent)

    def said_by(self, respondent: Respondent) -> Bools:
        questions = [Question(fill(_OBJECT_QUESTION, spoken(name))) for name in self.objects]
        return np.asarray(respondent.answers(self.images, questions, label="Asking about objects").log_odds > 0)
