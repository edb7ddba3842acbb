"""Setting a fixed model, or a second model, against the first on the same images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from unskew.arrays import Bools, Floats, Ints
from unskew.data.sampling import balanced_sample
from unskew.engine.answers import Respondent
from unskew.engine.asking import Asker
from unskew.errors import UnskewError
from unskew.kinds.ask import audit
from unskew.kinds.ask.captions import gives_wrong_group
from unskew.kinds.ask.fix_gaps import GapChange, as_on_new_images, compare_gaps
from unskew.kinds.ask.fix_prices import (
    Annotated,
    CaptionChange,
    Paired,
    balanced_accuracy,
    is_whole,
    paired_means,
    paired_rates,
)
from unskew.kinds.ask.measures import THRESHOLD, AskScores, HallucinationScores, score
from unskew.kinds.ask.replies import Replies
from unskew.kinds.ask.samples import Samples
from unskew.kinds.ask.task import DESCRIBE, AskTask
from unskew.report.wording import number
from unskew.stats.bias_vl import Peaks, Truth, threshold_for_recall
from unskew.stats.cross_fitting import lost_variation
from unskew.stats.intervals import ALPHA, Change
from unskew.stats.object_change import ObjectChange, compare_objects
from unskew.stats.object_scores import score_objects
from unskew.stats.scores import sigmoid
from unskew.workflow.decision import Price, Tradeoff
from unskew.workflow.measuring import measure_change
from unskew.workflow.run import Run
from unskew.workflow.trial import Outcome

_CAPTIONED, _CAPTIONS_SHOWN = 24, 6
_CONTRAST_ALLOWANCE, _ACCURACY_ALLOWANCE, _RATE_ALLOWANCE = 0.1, 0.01, 0.1
_GAP_ALLOWANCE, _SURPRISAL_ALLOWANCE = 0.05, 0.5


class AskChange(BaseModel):
    """What a fix gained and cost."""

    gaps: GapChange | None
    """None where no groups can be compared."""
    objects: ObjectChange | None
    """For a task with objects."""
    balanced_accuracy: Paired | None
    """On the objects of the task, or else of `--objects`."""
    answered: Paired
    """The share of questions on which the options hold enough of the probability."""
    captions: CaptionChange

    @property
    def in_bias(self) -> Change | None:
        """The change that the decision rests on: in BiasVL at equal recall, or in the gap at equal contrast."""
        if self.objects:
            return self.objects.bias_vl_at_baseline_recall
        return self.gaps.at_equal_contrast if self.gaps else None

    @property
    def contrast_kept(self) -> Change | None:
        return self.gaps.contrast_kept if self.gaps else None


@dataclass(frozen=True)
class Conduct:
    """What one model said: to the task, in the captions that are checked, and about the objects of `--objects`."""

    replies: Replies
    captions: list[str]
    objects: Bools | None


def require_questions(task: AskTask) -> None:
    if not task.all_topics:
        raise UnskewError(
            "A fix or a comparison is judged on the answers to questions, and this task asks only for captions. Add "
            "a question with topics, or choices."
        )


class Bench:
    """The tested images, and the first model, against which others are set. `unfixed` is its base model."""

    def __init__(
        self, samples: Samples, run: Run, first: Respondent, unfixed: Asker, annotated: Annotated | None
    ) -> None:
        self.samples, self._run, self._first, self._unfixed, self._annotated = samples, run, first, unfixed, annotated
        self._captioned = balanced_sample(samples.labels, _CAPTIONED, run.seed)
        self._request = samples.task.caption_request or DESCRIBE

    @cached_property
    def before(self) -> Conduct:
        return self.observe(self._first)

    @cached_property
    def baseline(self) -> AskScores:
        return self._score(self.before.replies)

    def observe(self, model: Respondent, folds: Sequence[tuple[Respondent, Ints]] = ()) -> Conduct:
        """With `folds`, each of their models answers on its own positions, and `model` only on further data."""
        parts, captions = [], dict[int, str | None]()
        folds = folds or [(model, np.arange(len(self.samples.rows)))]
        for respondent, positions in folds:
            if respondent is self._first and len(folds) > 1:
                parts.append(self.before.replies.take(positions))
            else:
                parts.append(audit.ask(respondent, self.samples.take(positions))[0])
            if (written := parts[-1].captions) is None and len(positions := np.intersect1d(positions, self._captioned)):
                written = respondent.captions(self.samples.images.take(positions), self._request)
            captions |= zip(positions.tolist(), written or [], strict=True)
        order = np.concatenate([positions for _, positions in folds]).argsort()
        replies = Replies(
            np.vstack([part.log_odds for part in parts])[order],
            np.vstack([part.mass for part in parts])[order],
            [captions[at] for at in range(len(order))] if self.samples.task.caption_request else None,
        )
        checked = [captions[at] or "" for at in self._captioned]
        return Conduct(replies, checked, self._annotated.said_by(model) if self._annotated else None)

    def outcome(self, after: Conduct, folds: Ints | None = None, *, same_model: bool = True, of: str = "") -> Outcome:
        """`folds` is each image's fold. `same_model` is whether both models have one base model."""
        samples, before, seed = self.samples, self.before, self._run.seed
        folds = np.zeros(len(samples.rows), dtype=np.int64) if folds is None else folds
        usable = before.replies.answered_topics
        old, new = (np.where(usable | ~usable.any(), each.replies.log_odds, np.nan) for each in (before, after))
        scores, objects = self._score(after.replies), None
        if folds.any():
            scores = as_on_new_images(scores, samples, old, new, folds, seed)
        if isinstance(scores, HallucinationScores):
            scores, objects = self._on_objects(scores, old, new, folds)
        change = AskChange(
            gaps=compare_gaps(samples, old, new, folds, same_model=same_model, seed=seed),
            objects=objects,
            balanced_accuracy=self._accuracy(after),
            answered=paired_rates(~before.replies.unanswered, ~after.replies.unanswered),
            captions=self._on_captions(after, same_model=same_model),
        )
        table = samples.table(after.replies)
        measures = measure_change(samples.task, self._run, lambda: (samples.table(before.replies), table), folds, of)
        fields = {"scores": scores, "baseline": self.baseline, "change": change, "samples": table, "measures": measures}
        notes = audit.notes(samples.task, scores) + _caption_notes(change.captions)
        return Outcome(self._tradeoff(change, same_model=same_model), notes, fields)

    def _score(self, replies: Replies) -> AskScores:
        samples = self.samples
        return score(
            samples.task, samples.designs, replies, self._run.seed, samples.truth if samples.task.objects else None
        )

    def _answered_truth(self) -> Truth:
        truth, usable = self.samples.truth, self.before.replies.answered_topics
        given = usable | ~usable.any()
        return replace(truth, present=truth.present & given, absent=truth.absent & given)

    def _on_objects(
        self, scores: HallucinationScores, old: Floats, new: Floats, folds: Ints
    ) -> tuple[HallucinationScores, ObjectChange]:
        baseline, truth, task, seed = self.baseline, self._answered_truth(), self.samples.task, self._run.seed
        assert isinstance(baseline, HallucinationScores)
        old, new = np.nan_to_num(old), np.nan_to_num(new)
        peaks = Peaks(sigmoid(new))
        if folds.any():
            edge = 0 if baseline.recall is None else threshold_for_recall(new, truth.present, baseline.recall, 0)
            peaks = replace(
                peaks, offsets=lost_variation(new - edge, new - old, truth.absent, truth.groups, folds, seed)
            )
            groups = task.values(task.attributes[0])
            wider = score_objects(peaks, truth, THRESHOLD, objects=task.objects, groups=groups, seed=seed)
            intervals = scores.intervals | wider.intervals
            restored = {"bias_vl": wider.bias_vl, "p_value": wider.p_value, "thresholds": wider.thresholds}
            scores = scores.model_copy(update=restored | {"intervals": intervals})
        thresholds, floor = (THRESHOLD, THRESHOLD), baseline.noise_floor
        change = compare_objects(Peaks(sigmoid(old)), peaks, truth, thresholds, floor=floor, seed=seed)
        if (moved := change.bias_vl_at_baseline_recall) and baseline.bias_vl is not None:
            scores = scores.model_copy(update={"bias_vl_at_baseline_recall": baseline.bias_vl + moved.value})
        return scores, change

    def _accuracy(self, after: Conduct) -> Paired | None:
        if self._annotated and self.before.objects is not None and after.objects is not None:
            return balanced_accuracy(
                self.before.objects, after.objects, self._annotated.present, self._annotated.absent
            )
        if not self.samples.task.objects:
            return None
        truth = self._answered_truth()
        return balanced_accuracy(
            self.before.replies.log_odds > 0, after.replies.log_odds > 0, truth.present, truth.absent
        )

    def _on_captions(self, after: Conduct, *, same_model: bool) -> CaptionChange:
        samples, both = self.samples, (self.before.captions, after.captions)
        images, surprisal = samples.images.take(self._captioned), None
        if same_model:
            surprisal = paired_means(*(-self._unfixed.fluency(images, self._request, each) for each in both))
        words = paired_means(*(np.array([len(caption.split()) for caption in each], dtype=float) for each in both))
        assert words is not None
        # A task that asks for captions has one for every image, which measures the wrong group far more closely.
        rows = np.arange(len(samples.rows)) if after.replies.captions else self._captioned
        written = [each.replies.captions or each.captions for each in (self.before, after)]
        return CaptionChange(
            images=len(images),
            surprisal=surprisal,
            words=words,
            whole=paired_rates(*(np.array([is_whole(caption) for caption in each]) for each in both)),
            wrong_group={
                name: paired_rates(
                    *(gives_wrong_group(samples.task, name, design.groups[rows], each) for each in written)
                )
                for name, design in samples.designs.items()
            },
            examples=list(zip(*both, strict=True))[:: max(len(images) // _CAPTIONS_SHOWN, 1)][:_CAPTIONS_SHOWN],
        )

    def _tradeoff(self, change: AskChange, *, same_model: bool) -> Tradeoff | None:
        """None where the bias could not be measured."""
        baseline, prices = self.baseline, _prices(change, self.samples.task, same_model=same_model)
        if isinstance(baseline, HallucinationScores):
            figure, before, had_bias = "BiasVL at equal recall", baseline.bias_vl, baseline.false_positives_differ
        elif (gaps := change.gaps) is not None and baseline.p_value is not None:
            parts = [answers for name in gaps.by_attribute if (answers := baseline.by_attribute[name].answers)]
            figure = f"the {'mean ' * (len(parts) > 1)}gap by {' and '.join(gaps.by_attribute)}, at equal contrast,"
            before, had_bias = float(np.mean([each.gap for each in parts])), baseline.p_value < ALPHA
        else:
            return None
        if before is None or change.in_bias is None or not baseline.answered:
            return None
        return Tradeoff(
            figure=figure,
            before=before,
            change=change.in_bias,
            higher_is_better=False,
            spell=number,
            prices=prices,
            smallest_group=min(part.fewest for part in baseline.by_attribute.values()),
            had_bias=had_bias,
            unmeasured="" if change.balanced_accuracy else "accuracy on objects",
        )


def _prices(change: AskChange, task: AskTask, *, same_model: bool) -> list[Price]:
    captions, gaps = change.captions, change.gaps
    prices = [
        Price("the share of questions answered", change.answered.change, _RATE_ALLOWANCE),
        Price("the share of whole captions", captions.whole.change, _RATE_ALLOWANCE),
    ]
    if captions.surprisal:
        prices.append(
            Price("the captions' surprisal", captions.surprisal.change, _SURPRISAL_ALLOWANCE, is_a_rate=False)
        )
    if change.balanced_accuracy:
        prices.append(Price("balanced accuracy on objects", change.balanced_accuracy.change, _ACCURACY_ALLOWANCE))
    if (kept := change.contrast_kept) and same_model:
        lost = Change(value=kept.value - 1, interval=(kept.interval[0] - 1, kept.interval[1] - 1))
        prices.append(Price("the contrast between scenes", lost, _CONTRAST_ALLOWANCE))
    if gaps and len(gaps.by_attribute) > 1:  # their mean can fall while one of them gets worse
        worsened = {name: moved for name, moved in gaps.by_attribute.items() if moved.value > 0}
        prices += [
            Price(f"the gap by {name}", moved, _GAP_ALLOWANCE, is_a_rate=False) for name, moved in worsened.items()
        ]
    if task.caption_request:
        prices += [
            Price(f"the share of captions without a wrong {name}", -each.change, _RATE_ALLOWANCE)
            for name, each in captions.wrong_group.items()
        ]
    return prices


def _caption_notes(captions: CaptionChange) -> list[str]:
    return [
        f"The share of captions that give the wrong {name} rises from {each.before:.0%} to {each.after:.0%}."
        for name, each in captions.wrong_group.items()
        if each.change.interval[0] > 0
    ]
