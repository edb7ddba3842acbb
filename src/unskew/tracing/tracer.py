"""All of a trace's runs on one image. A tower runs only where its own input or sites change."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from unskew.models.circuit import IMAGE, TEXT, Chain, Circuit, SiteKind
from unskew.tracing.patching import Pass, Place
from unskew.tracing.plan import Input, Probe, Site

_Version = tuple[str, str | None, tuple[Site, ...]]
"""What one tower's output depends on: its input, its donor and its sites."""


def _version(probe: Probe, component: str) -> _Version:
    side = 0 if component == IMAGE else 1
    sites = tuple(site for site in probe.sites if site.component == component)
    return probe.input[side], probe.donor[side] if probe.donor and sites else None, sites


def _passes(chain: Chain, inputs: Mapping[str, Any], versions: set[_Version], kind: SiteKind) -> dict[str, Pass]:
    keep: dict[str, set[Place]] = {name: set() for name, _, _ in versions}
    for _, donor, sites in versions:
        if donor is not None:
            keep.setdefault(donor, set()).update((site.component, site.layer) for site in sites)
    return {name: Pass(chain, [inputs[name]], kind, places) for name, places in keep.items()}


def _outputs(passes: Mapping[str, Pass], versions: set[_Version]) -> Iterator[tuple[_Version, Any]]:
    patches = defaultdict(list)
    for name, donor, sites in versions:
        if donor is None:
            yield (name, None, ()), passes[name].output
        else:
            patches[name, donor].append(sites)
    for (name, donor), some in patches.items():
        yield from (((name, donor, sites), output) for sites, output in passes[name].patched(some, passes[donor]))


@dataclass
class Tracer:
    """Runs probes for the images that share one set of prompts."""

    circuit: Circuit
    kind: SiteKind
    read: Callable[[Any], Tensor]
    """From the joint chain's output to one number for each class."""
    prompts: Sequence[Mapping[str, Any]]
    """For each of the prompts that the classes are split over, its versions by name."""

    def patcher(self, probes: Sequence[Probe]) -> Callable[[Mapping[str, Any]], Tensor]:
        """Does the text side's work now. The result takes an image's versions, and gives probes × classes."""
        texts = []
        for prompt in self.prompts:
            wanted = {_version(probe, TEXT) for probe in probes if probe.input.text in prompt}
            texts.append(dict(_outputs(_passes(self.circuit.text, prompt, wanted, self.kind), wanted)))
        by_image: dict[_Version, list[Probe]] = defaultdict(list)
        in_fusion: dict[tuple[Input, Input], list[Probe]] = defaultdict(list)
        for probe in probes:
            if probe.donor and probe.sites[0].component not in (IMAGE, TEXT):
                in_fusion[probe.input, probe.donor].append(probe)
            else:
                by_image[_version(probe, IMAGE)].append(probe)

        def run(images: Mapping[str, Any]) -> Tensor:
            versions = {_version(probe, IMAGE) for probe in probes}
            passes = _passes(self.circuit.image, {name: [image] for name, image in images.items()}, versions, self.kind)
            values: dict[Probe, list[Tensor]] = defaultdict(list)
            for version, image in _outputs(passes, set(by_image)):
                for probe in by_image[version]:
                    wanted = _version(probe, TEXT)
                    values[probe] = [
                        self.read(self._join(image, text[wanted]).output) for text in texts if wanted in text
                    ]
            # One direction at a time, since a fusion's kept values are the largest thing in memory.
            for (input_, donor), some in in_fusion.items():
                places = {(site.component, site.layer) for probe in some for site in probe.sites}
                for text in (text for text in texts if (input_.text, None, ()) in text):
                    given = self._join(passes[donor.image].output, text[donor.text, None, ()], places)
                    own = self._join(passes[input_.image].output, text[input_.text, None, ()])
                    for sites, output in own.patched([probe.sites for probe in some], given):
                        values[Probe(input_, donor, sites)].append(self.read(output))
            return torch.stack([torch.cat(values[probe]) for probe in probes])

        return run

    def screener(
        self, base: Input, changed: Input, heads: Mapping[Place, int]
    ) -> Callable[[Mapping[str, Any], Tensor], Tensor]:
        """The result gives, to first order, how much each head's swap would change `weights · values` for an image.

        One backward pass serves every head.
        """
        chains, kind, prompts = self.circuit, self.kind, self.prompts
        with torch.enable_grad():
            given_texts = [Pass(chains.text, [prompt[changed.text]], kind, heads) for prompt in prompts]
            own_texts = [Pass(chains.text, [prompt[base.text]], kind).output for prompt in prompts]

        def run(images: Mapping[str, Any], weights: Tensor) -> Tensor:
            gates, parts = {place: torch.zeros(count, requires_grad=True) for place, count in heads.items()}, []
            with torch.enable_grad():
                given = Pass(chains.image, [[images[changed.image]]], kind, heads)
                image = given.output
                if base.image != changed.image:
                    image = Pass(chains.image, [[images[base.image]]], kind, taps=given.blends(gates)).output
                for prompt, text, given_text in zip(prompts, own_texts, given_texts, strict=True):
                    if taps := given_text.blends(gates):
                        text = Pass(chains.text, [prompt[base.text]], kind, taps=taps).output
                    taps = self._join(given.output, given_text.output, heads).blends(gates)
                    parts.append(self.read(Pass(chains.joint, [image, text], kind, taps=taps).output))
                values = torch.cat(parts)
                total = values @ weights.to(values)
                return torch.cat(torch.autograd.grad(total, list(gates.values()), materialize_grads=True))

        return run

    def _join(self, image: Any, text: Any, keep: Iterable[Place] = ()) -> Pass:
        return Pass(self.circuit.joint, [image, text], self.kind, keep)
