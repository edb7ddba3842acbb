"""Which runs a trace needs. A run is an input, and the sites at which it takes another input's values."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from unskew.errors import UnskewError, listing
from unskew.models.circuit import (
    CONNECTOR,
    FUSION_IMAGE,
    FUSION_TEXT,
    IMAGE,
    LANGUAGE_IMAGE,
    LANGUAGE_TEXT,
    TEXT,
    Layer,
    SiteKind,
)

BOTH = "both"
OUTPUT = -1
"""In place of a layer: the tower's final output."""

ORIGINAL = "original"
"""The version of an image that no intervention has touched."""

Layers = Mapping[str, Sequence[Layer]]


@dataclass(frozen=True)
class Anatomy:
    """The components of one sort of model, and those that a trace follows unless the user names others."""

    for_image: tuple[str, ...]
    for_text: tuple[str, ...]
    for_both: tuple[str, ...]
    most_depths: Mapping[str, int] = field(default_factory=dict)
    """At how many depths each component is measured, unless the user asks for a sweep. Empty for every layer."""

    @property
    def costly(self) -> bool:
        """Whether a trace does only the essentials unless the user asks for more."""
        return bool(self.most_depths)

    @property
    def components(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.for_image, *self.for_text, *self.for_both)))

    def usual_components(self, base: "Input", changed: "Input") -> tuple[str, ...]:
        if base.image != changed.image and base.text != changed.text:
            return self.for_both
        return self.for_image if base.image != changed.image else self.for_text


TWO_TOWERS = Anatomy((IMAGE, FUSION_IMAGE), (TEXT, FUSION_TEXT), (IMAGE, TEXT, BOTH))
"""The paper's choice: an intervention's own encoder and its side of any fusion, or both encoders."""
GENERATIVE = Anatomy(
    (IMAGE, CONNECTOR, LANGUAGE_IMAGE, LANGUAGE_TEXT),
    (LANGUAGE_TEXT,),
    (LANGUAGE_TEXT,),
    most_depths={IMAGE: 2, LANGUAGE_IMAGE: 2, LANGUAGE_TEXT: 6},
)


class Input(NamedTuple):
    """A version of the image and a version of the text, by name."""

    image: str
    text: str


class Site(NamedTuple):
    component: str
    layer: int
    units: tuple[int, ...] = ()
    """Heads or neurons; empty for all of them."""


class Probe(NamedTuple):
    """One run of the model: an input, and any sites whose values come from another input."""

    input: Input
    donor: Input | None = None
    sites: tuple[Site, ...] = ()

    def simplified(self, unchanged: Collection[str]) -> "Probe":
        """The run that gives the same result for an image whose `unchanged` versions are the original itself."""
        own, donor = (
            side._replace(image=ORIGINAL) if side.image in unchanged else side
            for side in (self.input, self.donor or self.input)
        )
        return Probe(own) if self.donor is None or own == donor else Probe(own, donor, self.sites)


@dataclass(frozen=True)
class Experiment:
    intervention: str
    base: Input
    changed: Input
    components: tuple[str, ...]

    def reaches(self, component: str) -> bool:
        """Whether the intervention can pass through a component, since some read only one modality."""
        if component in (IMAGE, CONNECTOR, LANGUAGE_IMAGE):
            return self.base.image != self.changed.image
        return component != TEXT or self.base.text != self.changed.text


@dataclass(frozen=True)
class Mediator:
    experiment: Experiment
    component: str
    sweep: str
    depth: int
    name: str
    sites: tuple[Site, ...]
    head: int | None = None

    @property
    def direct(self) -> Probe:
        """The intervened input, with the mediator held at its values under the original."""
        return self._probe(self.experiment.changed, self.experiment.base)

    @property
    def indirect(self) -> Probe:
        """The original input, with the mediator at its values under the intervention."""
        return self._probe(self.experiment.base, self.experiment.changed)

    def _probe(self, input_: Input, donor: Input) -> Probe:
        if self.component == CONNECTOR:  # its output is all that the language model gets of the image
            return Probe(Input(donor.image, input_.text))
        sites = tuple(site for site in self.sites if self.experiment.reaches(site.component))
        return Probe(input_, donor, sites) if sites else Probe(input_)


def units_of(layer: Layer, kind: SiteKind) -> int:
    """How many heads or neurons of this kind can be swapped."""
    return layer.neurons if kind == "neurons" else layer.heads if layer.attends or kind == "heads" else 0


def evenly_spaced(mediators: Sequence[Mediator], most: int | None) -> list[Mediator]:
    """At most so many of a sweep's mediators, with the last among them."""
    steps = min(most or len(mediators), len(mediators))
    return [_at_step(mediators, step, steps) for step in range(1, steps + 1)]


def _at_step(mediators: Sequence[Mediator], step: int, steps: int) -> Mediator:
    return mediators[math.ceil(step * len(mediators) / steps) - 1]


def sweep(experiment: Experiment, component: str, name: str, layers: Layers, kind: SiteKind) -> Iterator[Mediator]:
    if component == BOTH:
        yield from _both(experiment, name, layers, kind)
        return
    usable = [(index, layer) for index, layer in enumerate(layers.get(component, ())) if units_of(layer, kind)]
    if name == "output" and component == CONNECTOR and usable:
        yield Mediator(experiment, component, name, 1, "output", (Site(component, 0),))
    if name == "output" and component in (IMAGE, TEXT):
        yield Mediator(
            experiment, component, name, len(layers.get(component, ())), "output", (Site(component, OUTPUT),)
        )
    for count, (index, layer) in enumerate(usable, start=1):
        if name == "depth":
            sites = tuple(Site(component, earlier) for earlier, _ in usable[:count])
            yield Mediator(experiment, component, name, index + 1, f"up to {layer.name}", sites)
        elif name == "layers":
            yield Mediator(experiment, component, name, index + 1, layer.name, (Site(component, index),))
        elif name == "heads":
            yield from (single_head(experiment, component, index, head, layers) for head in range(layer.heads))


def single_head(experiment: Experiment, component: str, index: int, head: int, layers: Layers) -> Mediator:
    layer = layers[component][index]
    name = f"{layer.name}, head {head + 1}" if layer.attends else layer.name
    return Mediator(experiment, component, "heads", index + 1, name, (Site(component, index, (head,)),), head + 1)


def chosen_neurons(experiments: Sequence[Experiment], text: str, layers: Layers) -> Iterator[Mediator]:
    """The mediators that a text of the form `COMPONENT:LAYER:NEURON,NEURON` names, counting from 1."""
    component, *numbers = text.split(":")
    try:
        depth, neurons = int(numbers[0]), sorted({int(each) for each in numbers[1].split(",")})
    except (IndexError, ValueError) as error:
        raise UnskewError(f"Write neurons as COMPONENT:LAYER:NEURONS, such as image:3:17,40, not {text!r}.") from error
    have = layers.get(component, ())
    if not (1 <= depth <= len(have) and neurons[0] >= 1 and neurons[-1] <= have[depth - 1].neurons):
        sizes = [f"{name}: {len(some)} layers of up to {max(x.neurons for x in some)}" for name, some in layers.items()]
        raise UnskewError(f"The model has no neurons {text!r}. Counting from 1, it has {listing(sizes)}.")
    site = Site(component, depth - 1, tuple(neuron - 1 for neuron in neurons))
    name = f"{have[depth - 1].name}, neurons {', '.join(map(str, neurons))}"
    for experiment in experiments:
        if component in experiment.components:
            yield Mediator(experiment, component, "neurons", depth, name, (site,))


def _both(experiment: Experiment, name: str, layers: Layers, kind: SiteKind) -> Iterator[Mediator]:
    """The same share of each encoder. Depth counts the layers of the deeper one."""
    towers = [list(sweep(experiment, component, name, layers, kind)) for component in (IMAGE, TEXT)]
    if name not in ("depth", "output") or not all(towers):
        return
    steps = max(map(len, towers))
    for step in range(1, steps + 1):
        image, text = (_at_step(tower, step, steps) for tower in towers)
        label = "all layers" if step == steps else f"the first {step / steps:.0%} of each"
        label = "both outputs" if name == "output" else label
        yield Mediator(experiment, BOTH, name, max(image.depth, text.depth, step), label, image.sites + text.sites)
