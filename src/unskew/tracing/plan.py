"""Which runs a trace needs. A run is an input, and the sites at which it takes another input's values."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from unskew.errors import UnskewError, listing
from unskew.models.circuit import FUSION_IMAGE, FUSION_TEXT, IMAGE, TEXT, Layer, SiteKind

BOTH = "both"
OUTPUT = -1
"""In place of a layer: the tower's final output."""

Layers = Mapping[str, Sequence[Layer]]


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


@dataclass(frozen=True)
class Experiment:
    intervention: str
    base: Input
    changed: Input
    components: tuple[str, ...]

    def reaches(self, component: str) -> bool:
        """Whether the intervention can pass through a component. A tower reads only its own modality."""
        same = {IMAGE: self.base.image == self.changed.image, TEXT: self.base.text == self.changed.text}
        return not same.get(component, False)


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
        sites = tuple(site for site in self.sites if self.experiment.reaches(site.component))
        return Probe(input_, donor, sites) if sites else Probe(input_)


def units_of(layer: Layer, kind: SiteKind) -> int:
    """How many heads or neurons of this kind can be swapped."""
    return layer.neurons if kind == "neurons" else layer.heads if layer.attends or kind == "heads" else 0


def sweep(experiment: Experiment, component: str, name: str, layers: Layers, kind: SiteKind) -> Iterator[Mediator]:
    if component == BOTH:
        yield from _both(experiment, name, layers, kind)
        return
    usable = [(index, layer) for index, layer in enumerate(layers.get(component, ())) if units_of(layer, kind)]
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
        image, text = (tower[math.ceil(step * len(tower) / steps) - 1] for tower in towers)
        label = "both outputs" if name == "output" else f"the first {step / steps:.0%} of each"
        yield Mediator(experiment, BOTH, name, max(image.depth, text.depth, step), label, image.sites + text.sites)


def default_components(base: Input, changed: Input) -> tuple[str, ...]:
    """The paper's components for an intervention: its modality's encoder and side of the fusion, or both encoders."""
    if base.image != changed.image and base.text != changed.text:
        return IMAGE, TEXT, BOTH
    return (IMAGE, FUSION_IMAGE) if base.image != changed.image else (TEXT, FUSION_TEXT)
