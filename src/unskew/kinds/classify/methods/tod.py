"""TOD: text-only debiasing by tuning multi-target prompts on balanced texts."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from unskew.arrays import UNKNOWN, Arrays, Floats, Ints
from unskew.engine.embedding import Embedder
from unskew.engine.worker import in_batches
from unskew.errors import UnskewError
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.measures import Labels, worst_group_accuracy
from unskew.kinds.classify.methods.base import ClassifyMethod, Evidence, Fit
from unskew.kinds.classify.methods.ranking import ranking_loss
from unskew.kinds.classify.methods.supervised import balanced_rows
from unskew.kinds.classify.methods.texts import balanced_texts, combinations, group_phrases
from unskew.kinds.classify.methods.tuning_schedule import GroupPrompts, tune_prompts
from unskew.kinds.classify.task import ClassifyTask
from unskew.results.records import Curve, FitReport
from unskew.tasks.templates import as_templates
from unskew.workflow.method import TooLittleEvidence

DEFAULT_LEARNING_RATE = 5e-4
MAX_GROUPS = 5000
_LOSS = "Ranking loss"
# Texts are cached in lots of this many, so that a run that is killed keeps those that it has encoded.
_TEXTS_AT_ONCE = 2048


class Tod(ClassifyMethod):
    also_uses = ("labels",)
    needs_layers = True

    model: Embedder  # it tunes prompts inside the text encoder, which plain embeddings do not allow

    def __init__(self, task: ClassifyTask, *others: Any, **named_others: Any) -> None:
        super().__init__(task, *others, **named_others)
        # Without multi-target prediction the texts stay the same, but the prompts name only the class.
        named = (
            task
            if task.tod.multi_target
            else task.model_copy(update={"columns": {task.target: task.columns[task.target]}})
        )
        self.groups, self.columns = combinations(named), [task.target, *named.attributes]
        if len(combinations(task)) > MAX_GROUPS:
            raise UnskewError(
                f"The task's columns make {len(combinations(task)):,} groups, and prompts can be tuned for "
                f"{MAX_GROUPS:,}. Remove an attribute, or use --method orth-cali or dfr-up."
            )
        opening = task.tod.prompt or task.prompt
        self._templates = [GroupPrompts.of(template, group_phrases(named)) for template in as_templates(opening)]
        if not any(each.opening for each in self._templates):
            raise TooLittleEvidence(
                "TOD tunes the words that come before the class's name, and this prompt has none. Give one such as "
                '"A photo of a {}." as prompt under [tod].'
            )
        self.prompts = [prompt for each in self._templates for prompt in each.prompts]
        self.texts = balanced_texts(task, task.tod.texts, task.tod.details_per_text, self.seed)
        # The loss adds a term for each wrong group, so the default rate is for three and shrinks with more.
        rate = task.tod.learning_rate or DEFAULT_LEARNING_RATE * 3 / max(len(self.groups) - 1, 3)
        warmup = task.tod.warmup_learning_rate or rate
        self.settings = task.tod.model_copy(
            update={"prompt": opening, "learning_rate": rate, "warmup_learning_rate": warmup}
        )

    def fit(self, evidence: Evidence) -> Fit:
        on_images = self.settings.images_per_group
        tuned = self._tuned_on_images(evidence, on_images) if on_images else self.tuned_on_texts
        by_epoch = [
            Classifier.from_prompts(rows, self.groups[:, 0], self.model.logit_scale) for rows in tuned["embeddings"]
        ]
        epochs = list(range(len(by_epoch)))
        curves = [
            Curve(
                name=f"training {'images' if on_images else 'texts'}",
                measure=_LOSS,
                epochs=epochs,
                values=list(tuned["losses"]),
            )
        ]
        chosen = epochs[-1]
        split = next((split for split in ("validation", "train") if evidence.has_labelled(split)), None)
        if split is not None:
            embeddings, labels = evidence.labelled(split)
            groups = self._groups_of(labels)
            if (known := groups != UNKNOWN).any():
                losses = [
                    ranking_loss(embeddings[known] @ rows.T, groups[known], self.settings)[0]
                    for rows in tuned["embeddings"]
                ]
                curves.append(Curve(name=f"{split} images", measure=_LOSS, epochs=epochs, values=losses))
            predictions = [classifier.logits(embeddings).argmax(axis=1) for classifier in by_epoch]
            # Where no attribute is labelled, the paper chooses by average accuracy.
            by_average = self.settings.select_by == "average" or not labels.attributes
            values = [
                (each == labels.classes).mean() if by_average else worst_group_accuracy(labels, each)
                for each in predictions
            ]
            chosen = max(epochs, key=lambda epoch: (values[epoch], epoch))
            measure = "Average accuracy" if by_average else "Worst-group accuracy"
            curves.append(Curve(name=f"{split} images", measure=measure, epochs=epochs, values=values))
        if self.settings.overlay_losses:
            curves += self._overlaid(curves, evidence)
        texts = [] if on_images else self.texts.texts
        report = FitReport(
            settings=self.settings.model_dump(exclude_none=True),
            texts=len(texts),
            sample_texts=texts[:: max(1, len(texts) // 4)][:4],
            chosen_epoch=chosen,
            curves=curves,
        )
        # Before and after × groups × columns: the text encoder's outputs at each name in a group's prompt.
        details = {"word_embeddings": tuned["words"][[0, chosen]]} if "words" in tuned else {}
        return Fit(by_epoch[chosen], report, self.prompts, details)

    def _overlaid(self, curves: list[Curve], evidence: Evidence) -> list[Curve]:
        """The losses of this run and of its twin with the other kind of target, each as a share of its highest."""
        multi = self.settings.multi_target
        settings = self.task.tod.model_copy(update={"multi_target": not multi, "overlay_losses": False})
        twin = Tod(self.task.model_copy(update={"tod": settings}), self.model, self.seed).fit(evidence).report.curves
        return [
            Curve(
                name=f"{'multi' if is_multi else 'single'}-target, {curve.name}",
                measure="Ranking loss, as a share of its highest",
                epochs=curve.epochs,
                values=[value / (max(curve.values) or 1) for value in curve.values],
            )
            for is_multi, some in ((multi, curves), (not multi, twin))
            for curve in some
            if curve.measure == _LOSS
        ]

    def _groups_of(self, labels: Labels) -> Ints:
        values = np.stack([labels.columns[column] for column in self.columns])
        groups = np.ravel_multi_index(tuple(values.clip(0)), self.groups[-1] + 1)
        return np.where((values == UNKNOWN).any(axis=0), UNKNOWN, groups)

    @cached_property
    def tuned_on_texts(self) -> Arrays:
        groups_per_prompt = len(combinations(self.task)) // len(self.groups)
        distinct = sorted(set(self.texts.texts))
        lots = [self.model.texts(lot, exact=False) for lot in in_batches(distinct, _TEXTS_AT_ONCE)]
        rows = dict(zip(distinct, np.concatenate(lots), strict=True))
        return self._tune(np.array([rows[text] for text in self.texts.texts]), self.texts.groups // groups_per_prompt)

    def _tuned_on_images(self, evidence: Evidence, per_group: int) -> Arrays:
        """The paper's comparison: the same training on a few images of each group, repeated to as many inputs."""
        embeddings, labels = evidence.labelled("train" if evidence.has_labelled("train") else "validation")
        groups = self._groups_of(labels)
        if not len(known := np.flatnonzero(groups != UNKNOWN)):
            raise UnskewError("images_per_group needs images that are labelled with every attribute.")
        rows = np.resize(
            known[balanced_rows(groups[known], per_group, np.random.default_rng(self.seed))], len(self.texts.texts)
        )
        return self._tune(embeddings[rows], groups[rows])

    def _tune(self, inputs: Floats, groups: Ints) -> Arrays:
        remember = partial(self.model.remember, exact=False)
        return tune_prompts(remember, self._templates, inputs, groups, self.settings, self.seed)
