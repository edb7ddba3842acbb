"""What a fix did to the gaps between groups, and to the differences between scenes that it should keep."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel
from scipy.special import stdtrit

from unskew.arrays import Floats, Ints
from unskew.kinds.ask.measures import AskScores, AttributeScores
from unskew.kinds.ask.samples import Samples
from unskew.stats.bias_vl import spread
from unskew.stats.cross_fitting import share_cancelled_in_means
from unskew.stats.group_gaps import Design, GroupMeans, sums_by
from unskew.stats.intervals import ALPHA, Change
from unskew.stats.resampled import Resampled, share_removed

_DRAWS = 400
# In log-odds. Rounding moves a gap about this far, so a smaller change is never called clear.
_ROUNDING = 0.002
_LEAST_CONTRAST = 0.05
# The saved fit differs a little from the folds' fits, so an interval for its contrast must be this much wider.
_SAVED_FIT = 1.4


class GapChange(BaseModel):
    """After less before, as audits of as many new images would show on average.

    At equal contrast, the gap after is divided by `contrast_kept` where that is under 1, so flattening gains nothing.
    """

    gap: Change
    """In `scores.gap`, which is the widest attribute's."""
    at_equal_contrast: Change
    """In the mean of the attributes' gaps. The decision rests on this."""
    by_attribute: dict[str, Change]
    """At equal contrast."""
    share_above_chance: dict[str, Change | None]
    """For each attribute, the share of the gap above chance that was removed, at equal contrast. Each model has its own
    level of chance. None unless the gap before was clearly above it."""
    contrast_kept: Change | None
    """The slope of each scene's log-odds after on those before, so noise that a fix adds counts for nothing. Between
    two different models it is the ratio of their spreads. None with fewer than three scenes."""


@dataclass(frozen=True)
class _Gap:
    """One attribute's gap in one model."""

    figure: Resampled
    chance: float
    topics: Floats

    @classmethod
    def of(cls, means: GroupMeans, cancelled: float, seed: int) -> "_Gap":
        """`cancelled` is the share of chance gaps that cross-fitting cancels. Their variance is put back here."""
        noise = np.where(means.counts > 0, means.noise(seed, _DRAWS), np.nan)[..., means.measured]
        levels = means.means[:, means.measured]
        restored = levels + np.sqrt(2 * cancelled) * np.roll(noise, 1, axis=0)
        gaps = spread(restored)
        more_variance = gaps.mean(axis=1).var() + _ROUNDING**2
        figure = Resampled(float(gaps.mean()), spread(levels + noise).mean(axis=1), float(more_variance))
        return cls(figure, float(spread(noise).mean()), gaps.mean(axis=0))

    def at_contrast(self, kept: Change | None) -> "_Gap":
        if kept is None or kept.value >= 1:
            return self
        size, was = max(kept.value, _LEAST_CONTRAST), self.figure
        unsure = was.value * (kept.interval[1] - kept.interval[0]) / 4 / size
        figure = Resampled(was.value / size, was.resamples / size, (was.more_variance + unsure**2) / size**2)
        return _Gap(figure, self.chance / size, self.topics / size)


def contrast_kept(samples: Samples, before: Floats, after: Floats, wider: float, *, same_model: bool) -> Change | None:
    """How much is left of the differences between scenes, or between images where none are matched.

    The groups' own means are taken out first, since a fix is meant to change those. `wider` scales the interval.
    """
    cells = np.unique(samples.labels, axis=0, return_inverse=True)[1].reshape(-1)
    scenes = next(iter(samples.designs.values())).clusters
    within, sizes = Design(cells, cells.max() + 1, cells, scenes, paired=False), np.bincount(scenes)[:, None]
    old, new = (
        sums_by(scenes, within.centred(np.arange(len(cells)), each), len(sizes)) / sizes for each in (before, after)
    )
    top, bottom = (new * (old if same_model else new)).sum(axis=1), (old**2).sum(axis=1)
    if (count := len(sizes)) < 3 or (total := bottom.sum()) < 1e-12:
        return None
    ratio = top.sum() / total
    # A few scenes carry much of the spread, and the jackknife allows for that.
    left_out = (top.sum() - top) / (total - bottom).clip(1e-12)
    half = wider * stdtrit(count - 1, 1 - ALPHA / 2) * np.sqrt((count - 1) * left_out.var())
    figures = ratio + np.array([0, -half, half])
    value, low, high = figures if same_model else np.sqrt(figures.clip(0))
    return Change(value=value, interval=(low, high))


def compare_gaps(
    samples: Samples, before: Floats, after: Floats, folds: Ints, *, same_model: bool, seed: int
) -> GapChange | None:
    """From two models' log-odds on the same images and topics. None where no groups can be compared."""
    old, new = {}, {}
    for name, design in samples.designs.items():
        was, now = design.means(before), design.means(after)
        if was.measured.any() and was.counts[was.counts > 0].min() > 1:
            old[name], new[name] = _Gap.of(was, 0, seed), _Gap.of(now, _cancelled(design, was, now, folds), seed)
    if not old:
        return None
    kept = contrast_kept(samples, before, after, _SAVED_FIT if folds.any() else 1, same_model=same_model)
    level = {name: gap.at_contrast(kept) for name, gap in new.items()}
    return GapChange(
        gap=(_widest(new) - _widest(old)).estimate(),
        at_equal_contrast=(_mean(level) - _mean(old)).estimate(),
        by_attribute={name: (level[name].figure - old[name].figure).estimate() for name in old},
        share_above_chance={name: _share_above_chance(old[name], level[name]) for name in old},
        contrast_kept=kept,
    )


def as_on_new_images(
    scores: AskScores, samples: Samples, before: Floats, after: Floats, folds: Ints, seed: int
) -> AskScores:
    """Cross-fitted scores, with gaps as wide as the saved fix would leave them. The intervals hold as they are.

    The tests saw the pooled folds, which hide part of a gap. So one that found nothing shows nothing, and is dropped.
    """
    parts: dict[str, AttributeScores] = dict(scores.by_attribute)
    for name, design in samples.designs.items():
        if (answers := parts[name].answers) is None:
            continue
        was, now = design.means(before), design.means(after)
        gap = _Gap.of(now, _cancelled(design, was, now, folds), seed)
        gaps = dict(zip(np.array(samples.task.all_topics, dtype=object)[now.measured], gap.topics, strict=True))
        topics = [each.model_copy(update={"gap": float(gaps.get(each.topic, each.gap))}) for each in answers.topics]
        answers = answers.model_copy(
            update={"gap": gap.figure.value, "topics": topics, "p_value": _if_clear(answers.p_value)}
        )
        parts[name] = parts[name].model_copy(update={"answers": answers})
    if not (widest := max(filter(None, (each.answers for each in parts.values())), key=lambda a: a.gap, default=None)):
        return scores
    overall = {"gap": widest.gap, "chance_gap": widest.chance_gap, "p_value": _if_clear(scores.p_value)}
    return scores.model_copy(update=overall | {"by_attribute": parts})


def _if_clear(p_value: float | None) -> float | None:
    return p_value if p_value is not None and p_value < ALPHA else None


def _cancelled(design: Design, before: GroupMeans, after: GroupMeans, folds: Ints) -> float:
    fold_of_cluster = np.zeros(len(before.pulls), dtype=np.int64)
    fold_of_cluster[design.clusters] = folds
    compared = design.sizes > 0
    return share_cancelled_in_means(before.pulls[:, compared], after.pulls[:, compared], fold_of_cluster)


def _share_above_chance(before: _Gap, after: _Gap) -> Change | None:
    on_old_level = replace(after.figure, value=after.figure.value + before.chance - after.chance)
    return share_removed(before.figure, on_old_level, before.chance, of_part_above_chance=True)


def _widest(gaps: Mapping[str, _Gap]) -> Resampled:
    figures = [gap.figure for gap in gaps.values()]
    widest = max(figures, key=lambda each: each.value)
    return replace(widest, resamples=np.max([each.resamples for each in figures], axis=0))


def _mean(gaps: Mapping[str, _Gap]) -> Resampled:
    values, resamples, variances = zip(*(vars(gap.figure).values() for gap in gaps.values()), strict=True)
    return Resampled(float(np.mean(values)), np.mean(resamples, axis=0), float(np.mean(variances)) / len(gaps))
