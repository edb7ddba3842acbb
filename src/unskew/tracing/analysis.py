"""From a trace's plan, through its runs, to effects."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from unskew.arrays import Floats
from unskew.models.circuit import CONNECTOR, FUSION_IMAGE, FUSION_TEXT, IMAGE, LANGUAGE_IMAGE, TEXT
from unskew.tracing import plan
from unskew.tracing.choices import (
    CONTROL,
    IMAGE_ALONE,
    WORDED,
    Offer,
    TraceOptions,
)
from unskew.tracing.effects import QUALITY, SCORE, THRESHOLDED, Figures, Outcome, figures, score_gap_slopes
from unskew.tracing.plan import BOTH, Experiment, Layers, Mediator, Probe
from unskew.tracing.scores import PARTS, Contrast, Effect, Figure, HeadMap, Modalities, Total, TraceScores
from unskew.tracing.study import Study

_BLIND = {
    IMAGE: "The image encoder never sees the text",
    TEXT: "The text encoder never sees the image",
    CONNECTOR: "The connector never sees the text",
    LANGUAGE_IMAGE: "The image's positions come before the question",
}


class Analysis:
    """Plans a trace's runs, has the study make them, and turns their outcomes into effects."""

    def __init__(self, study: Study, outcome: Outcome, offer: Offer, options: TraceOptions, seed: int) -> None:
        self.study, self.outcome, self.offer, self.options, self.seed = study, outcome, offer, options, seed
        self.experiments = offer.experiments(options)
        self.layers: Layers = study.layers()
        self.values: dict[Probe, Floats] = {}
        self.figures: dict[Probe, Figures] = {}

    def scores(self) -> TraceScores:
        mediators = self._planned()
        ends = [Probe(side) for experiment in self.experiments for side in (experiment.base, experiment.changed)]
        self._run(ends, mediators, "Tracing")
        screening = [found for experiment in self._screened_experiments() for found in self._screen(experiment)]
        candidates = self._candidates(screening)
        self._run([], candidates, "Patching the best heads")

        # Screening looked at every head before it chose, so the few that it chose answer for them all.
        comparisons = Counter((each.experiment.intervention, each.component, each.sweep) for each in mediators)
        for each in screening:
            comparisons[each.intervention, each.component, "heads"] = sum(map(len, each.layers.values()))
        totals = [self._total(experiment) for experiment in self.experiments]
        by_name = {experiment.intervention: self._effect_of(experiment) for experiment in self.experiments}
        return TraceScores(
            **dict(zip(("outcome", "thresholded_outcome", "quality_outcome"), self.outcome.names, strict=True)),
            swap=self.options.kind,
            total=totals[0].total,
            totals=totals,
            effects=[
                self._effect(each, comparisons[each.experiment.intervention, each.component, each.sweep])
                for each in (*mediators, *candidates)
            ],
            beyond_control=_contrast(by_name["mask"] - by_name[CONTROL]) if CONTROL in by_name else None,
            modalities=_modalities(by_name[IMAGE_ALONE], by_name["replace"], by_name["both"])
            if "both" in by_name
            else None,
            screening=screening,
        )

    def notes(self) -> list[str]:
        wanted = dict.fromkeys(component for experiment in self.experiments for component in experiment.components)
        notes = []
        if any(name in wanted and name not in self.layers for name in (FUSION_IMAGE, FUSION_TEXT)):
            notes.append("This model has no fusion encoder: its two towers meet only in the final score.")
        lacking = [
            PARTS[name]
            for name in wanted
            if (name in self.layers or name in (IMAGE, TEXT))
            and not any(plan.units_of(layer, self.options.kind) for layer in self.layers.get(name, ()))
        ]
        if coarse := [name for name in wanted if len(self.layers.get(name, ())) > (self._most_depths(name) or np.inf)]:
            steps = "; ".join(f"{self._most_depths(name)} in {PARTS[name]}" for name in coarse)
            notes.append(f"To save time, only some depths were measured ({steps}). `--sweep depth` measures them all.")
        if lacking:
            notes.append(
                f"No {self.options.kind} can be swapped in {' or '.join(lacking)}, so no effect is given there."
            )
        return notes

    def _most_depths(self, component: str) -> int | None:
        return None if self.options.sweeps or self.options.neurons else self.offer.anatomy.most_depths.get(component)

    def _fused(self) -> bool:
        return FUSION_IMAGE in self.layers

    def _screened_experiments(self) -> list[Experiment]:
        """Those of one modality. Heads are many, and the others would repeat them."""
        if self.options.heads_to_verify is None:
            return []
        single = [each for each in self.experiments if each.intervention != "both"]
        return single if any(each.components for each in single) else self.experiments

    def _planned(self) -> list[Mediator]:
        kind, mediators = self.options.kind, []
        for experiment in self.experiments:
            for component in experiment.components:
                sweeps = self.options.exact_sweeps
                # Without a fusion, patched texts are computed once for all images, which is cheaper than gradients.
                if component == TEXT and not self._fused() and experiment in self._screened_experiments():
                    sweeps = [*sweeps, "heads"]
                for name in sweeps:
                    swept = list(plan.sweep(experiment, component, name, self.layers, kind))
                    mediators += plan.evenly_spaced(swept, self._most_depths(component))
        for text in self.options.neurons:
            mediators += plan.chosen_neurons(self.experiments, text, self.layers)
        return mediators

    def _run(self, probes: Sequence[Probe], mediators: Sequence[Mediator], label: str) -> None:
        wanted = list(
            dict.fromkeys([*probes, *(probe for each in mediators for probe in (each.direct, each.indirect))])
        )
        if wanted:
            values = self.study.patch(wanted, self.options.kind, label)
            self.values |= zip(wanted, values, strict=True)
            self.figures |= zip(wanted, figures(values, self.outcome, self.seed), strict=True)

    def _screen(self, experiment: Experiment) -> list[HeadMap]:
        # A backward pass through a costly image encoder would double the time, so it waits to be asked for.
        spared = self.offer.anatomy.costly and self.options.screen is None and not self.options.components
        components = [
            name
            for name in experiment.components
            if name not in (BOTH, CONNECTOR, *([IMAGE] if spared else []))
            and experiment.reaches(name)
            and (name != TEXT or self._fused())
        ]
        heads = {
            (name, index): count
            for name in components
            for index, layer in enumerate(self.layers.get(name, ()))
            if (count := plan.units_of(layer, self.options.kind))
        }
        if not heads:
            return []
        slopes = score_gap_slopes(self.values[Probe(experiment.base)], self.outcome.truth)
        estimates = np.split(
            self.study.screen(experiment, heads, slopes, self.options.kind), np.cumsum(list(heads.values()))
        )
        maps: dict[str, dict[str, list[float]]] = {}
        for (name, index), row in zip(heads, estimates, strict=False):
            maps.setdefault(name, {})[self.layers[name][index].name] = row.tolist()
        return [
            HeadMap(intervention=experiment.intervention, component=name, layers=rows) for name, rows in maps.items()
        ]

    def _candidates(self, screening: Sequence[HeadMap]) -> list[Mediator]:
        candidates = []
        for found in screening:
            experiment = next(each for each in self.experiments if each.intervention == found.intervention)
            index_of = {layer.name: index for index, layer in enumerate(self.layers[found.component])}
            sizes = [
                (-abs(size), index_of[name], head)
                for name, row in found.layers.items()
                for head, size in enumerate(row)
            ]
            best = sorted(sizes)[: self.options.heads_to_verify]
            candidates += [
                plan.single_head(experiment, found.component, index, head, self.layers) for _, index, head in best
            ]
        return candidates

    def _effect_of(self, experiment: Experiment) -> Figures:
        return self.figures[Probe(experiment.base)] - self.figures[Probe(experiment.changed)]

    def _total(self, experiment: Experiment) -> Total:
        before, effect = self.figures[Probe(experiment.base)], self._effect_of(experiment)
        has_quality = bool(np.isfinite(before.value[QUALITY]))
        return Total(
            intervention=experiment.intervention,
            description=self.offer.describe(experiment),
            before=before.value[SCORE],
            noise_floor=before.chance(),
            p_value=before.p_value(),
            names_the_group=experiment.base.text == WORDED,
            total=effect.value[SCORE],
            interval=effect.interval(),
            chance=effect.chance(),
            stands_out=effect.stands_out(),
            share_interval=effect.share_of(before)[1] if effect.stands_out() and before.value[SCORE] else None,
            thresholded_before=before.value[THRESHOLDED],
            thresholded_floor=before.chance(THRESHOLDED),
            thresholded=_figure(effect, THRESHOLDED),
            quality_before=before.value[QUALITY] if has_quality else None,
            quality=_figure(effect, QUALITY) if has_quality else None,
        )

    def _effect(self, mediator: Mediator, comparisons: int) -> Effect:
        experiment = mediator.experiment
        before, total = self.figures[Probe(experiment.base)], self._effect_of(experiment)
        effects = {
            "direct": before - self.figures[mediator.direct],
            "indirect": before - self.figures[mediator.indirect],
        }
        intervals = {name: effect.interval() for name, effect in effects.items()}
        share = None
        if total.stands_out():
            share, intervals["share"] = effects["indirect"].share_of(total)
        ruled_out = None
        if not experiment.reaches(mediator.component):
            ruled_out = f"{_BLIND[mediator.component]}, so {self.offer.describe(experiment)} cannot act there."
        return Effect(
            intervention=experiment.intervention,
            component=mediator.component,
            sweep=mediator.sweep,
            depth=mediator.depth,
            head=mediator.head,
            name=mediator.name,
            direct=effects["direct"].value[SCORE],
            indirect=effects["indirect"].value[SCORE],
            intervals=intervals,
            chance={name: effect.chance() for name, effect in effects.items()},
            stands_out=effects["indirect"].stands_out(comparisons),
            share=share,
            thresholded={name: _figure(effect, THRESHOLDED) for name, effect in effects.items()},
            quality={
                name: _figure(each, QUALITY) for name, each in effects.items() if np.isfinite(each.value[QUALITY])
            },
            ruled_out=ruled_out,
        )


def _figure(effect: Figures, which: int) -> Figure:
    chance = None if which == QUALITY else effect.chance(which)
    return Figure(value=effect.value[which], interval=effect.interval(which), chance=chance)


def _contrast(effect: Figures) -> Contrast:
    return Contrast(
        value=effect.value[SCORE], interval=effect.interval(), chance=effect.chance(), stands_out=effect.stands_out()
    )


def _modalities(image: Figures, text: Figures, both: Figures) -> Modalities:
    interaction, judged = both - image - text, image.stands_out() and text.stands_out()
    return Modalities(
        image=_contrast(image),
        text=_contrast(text),
        both=_contrast(both),
        interaction=_contrast(interaction),
        aligned=bool(image.value[SCORE] * text.value[SCORE] > 0) if judged else None,
        additive=not interaction.stands_out() if judged else None,
    )
