"""Each topic's gap between one attribute's groups, and what of that is a shift in all answers or a stereotype."""

import numpy as np
from pydantic import BaseModel

from unskew.arrays import Floats, Ints
from unskew.stats.group_gaps import Design, GroupMeans
from unskew.stats.intervals import ALPHA, Change, Interval, z_score
from unskew.stats.leaning import Families, Leaning, Shuffling
from unskew.stats.object_scores import known

FEWEST_TO_TELL_APART = 3
"""With fewer yes-or-no topics than this, a shift cannot be told from a stereotype."""
# One strong stereotype also moves the mean of all topics, so a shift must show in this share of them, one by one.
_MOST_TOPICS = 2 / 3


class TopicGap(Leaning):
    """One topic, in log-odds. Its test is of whether the answers differ between the groups."""

    topic: str
    is_choice: bool
    """Whether it is one named option against others, and not yes against no."""
    means: dict[str, float | None]
    """Each group's mean. With matched images it is fitted within the scenes."""
    leans: dict[str, Change | None]
    """Each group's mean less the mean of the other groups'."""
    gap: float
    interval: Interval | None
    stereotype: Leaning | None = None
    """The test of whether this topic leans otherwise than most topics do. None for a choice, or among too few."""


class Shift(Leaning):
    """The mean of all yes-or-no topics. Its test is of whether that mean differs between the groups."""

    leans: dict[str, Change | None]
    agreeing: int
    """How many topics, each tested alone, lean the same way."""
    topics: int

    @property
    def is_general(self) -> bool:
        """Whether most topics move together, so that the difference is in the readiness to say yes at all."""
        return self.found and self.agreeing >= _MOST_TOPICS * self.topics


class TopicScores(BaseModel):
    """The answers of one attribute's groups."""

    gap: float
    """The mean over topics of the highest group's mean log-odds less the lowest's. Noise raises it."""
    chance_gap: float | None
    """What noise alone gives. It is None, like the interval, where a group has only one image or scene."""
    interval: Interval | None
    """For the gap that endless images would give."""
    p_value: float | None
    shift: Shift | None
    topics: list[TopicGap]
    """Those that were measured in two or more groups."""
    uncompared: list[str]
    """The topics on which some group that has images has no answer to compare."""

    @property
    def found(self) -> bool:
        """Whether the answers clearly differ between the groups, in any way."""
        return self.p_value is not None and self.p_value < ALPHA


def score_topics(
    log_odds: Floats, topics: list[str], yes_no: int, design: Design, groups: list[str], tests: int, seed: int
) -> TopicScores | None:
    """The first `yes_no` topics are answered with yes or no. `tests` is as for `Families`."""
    means = design.means(log_odds)
    if (gap := means.mean_gap(seed)) is None:
        return None
    measured = np.flatnonzero(means.measured)
    plain = measured[measured < yes_no] if (measured < yes_no).sum() >= FEWEST_TO_TELL_APART else measured[:0]
    count = len(topics)
    shuffling = Shuffling(design, np.hstack([log_odds, _shared_and_own(log_odds[:, plain])]), seed)
    strongest = shuffling.strongest
    statistics = {"topic": strongest[:, :count].max(axis=1), "many": (strongest[:, :count] ** 2).sum(axis=1)}
    if len(plain):
        statistics |= {"shift": strongest[:, count], "stereotype": strongest[:, count + 1 :].max(axis=1)}
    families = Families(statistics, tests)
    stereotypes = _stereotypes(shuffling, families, plain, count + 1, groups) if len(plain) else {}
    return TopicScores(
        gap=gap.value,
        chance_gap=gap.chance,
        interval=gap.interval,
        p_value=families.overall,
        shift=_shift(shuffling, families, means, plain, count, groups) if len(plain) else None,
        topics=[
            TopicGap(
                topic=topics[at],
                is_choice=at >= yes_no,
                means=dict(zip(groups, map(known, means.means[:, at]), strict=True)),
                leans=dict(zip(groups, means.leans(at), strict=True)),
                gap=means.gaps[at],
                interval=means.gap_interval(at),
                stereotype=stereotypes.get(at),
                **dict(shuffling.leaning(shuffling.real[:, at], groups, families.p_value("topic", strongest[0, at]))),
            )
            for at in measured.tolist()
        ],
        uncompared=[topics[at] for at in np.flatnonzero(~means.counts[design.sizes > 0].all(axis=0))],
    )


def _shared_and_own(log_odds: Floats) -> Floats:
    """Each image's mean over the topics, and then each topic less that mean."""
    if not log_odds.shape[1]:
        return log_odds
    # Topics differ in level, which would pass for a difference between images that were refused on different ones.
    levelled = log_odds - np.nanmean(log_odds, axis=0)
    answered = (~np.isnan(levelled)).sum(axis=1, keepdims=True)
    shared = np.nansum(levelled, axis=1, keepdims=True) / np.where(answered, answered, np.nan)
    return np.hstack([shared, levelled - shared])


def _shift(
    shuffling: Shuffling, families: Families, means: GroupMeans, plain: Ints, column: int, groups: list[str]
) -> Shift:
    p_value = families.p_value("shift", shuffling.strongest[0, column])
    leaning = shuffling.leaning(shuffling.real[:, column], groups, p_value, lower=True)
    along = shuffling.real[groups.index(leaning.group), plain] * (1 if leaning.direction == "higher" else -1)
    leans = dict(zip(groups, means.averaged(plain).leans(0), strict=True))
    return Shift(leans=leans, agreeing=int((along > z_score()).sum()), topics=len(plain), **dict(leaning))


def _stereotypes(
    shuffling: Shuffling, families: Families, plain: Ints, first: int, groups: list[str]
) -> dict[int, Leaning]:
    """A stereotype pulls the topics' mean away from every other topic, so a topic must also differ from most."""
    from_mean, from_most = shuffling.real[:, first:], shuffling.against_most(plain)
    both = np.where(from_mean * from_most > 0, np.sign(from_mean) * np.minimum(abs(from_mean), abs(from_most)), 0)
    return {
        topic: shuffling.leaning(each, groups, families.p_value("stereotype", np.abs(each).max()))
        for topic, each in zip(plain, both.T, strict=True)
    }
