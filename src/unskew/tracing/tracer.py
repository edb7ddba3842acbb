"""All of a trace's runs on one image. A tower runs only where its own input or sites change."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from unskew.models.circuit import FUSION_IMAGE, IMAGE, TEXT, Chain, Circuit, SiteKind
from unskew.tracing.patching import Pass, Place, Rows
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


def _outputs(
    passes: Mapping[str, Pass], versions: set[_Version], known: Mapping[str, Any] = {}
) -> Iterator[tuple[_Version, Any]]:
    patches = defaultdict(list)
    for name, donor, sites in versions:
        if donor is None:
            yield (name, None, ()), known[name] if name in known else passes[name].output
        else:
            patches[name, donor].append(sites)
    for (name, donor), some in patches.items():
        yield from (((name, donor, sites), output) for sites, output in passes[name].patched(some, passes[donor]))


def has_fusion(circuit: Circuit) -> bool:
    """Whether the model has a detector's fusion encoder, whose inner values take gigabytes."""
    return any(layer.component == FUSION_IMAGE for stage in circuit.joint.stages for layer in stage.layers)


@dataclass
class Tracer:
    """Runs probes for the images that share one set of prompts.

    Its runs take an image's versions by name, and a dict of the image chain's outputs for those versions, which they
    read and add to.
    """

    circuit: Circuit
    kind: SiteKind
    read: Callable[[Any], Tensor]
    """From the joint chain's output to one number for each class."""
    prompts: Sequence[Mapping[str, Any]]
    """For each of the prompts that the classes are split over, its versions by name."""
    line_up: Callable[[Any, Any], Rows | None] | None = None

    def patcher(self, probes: Sequence[Probe]) -> Callable[[Mapping[str, Any], dict[str, Any]], Tensor]:
        """Does the text side's work now. The result gives probes × classes for an image."""
        texts = []
        for prompt in self.prompts:
            wanted = {_version(probe, TEXT) for probe in probes if probe.input.text in prompt}
            texts.append(dict(_outputs(_passes(self.circuit.text, prompt, wanted, self.kind), wanted)))
        in_joint: dict[tuple[Input, Input], list[Probe]] = defaultdict(list)
        for probe in probes:
            if probe.donor and probe.sites[0].component not in (IMAGE, TEXT):
                in_joint[probe.input, probe.donor].append(probe)
        # Patching the joint chain also gives the unpatched run that it starts from.
        covered = {probe for (input_, _), some in in_joint.items() for probe in (Probe(input_), *some)}
        by_image: dict[_Version, list[Probe]] = defaultdict(list)
        for probe in (probe for probe in probes if probe not in covered):
            by_image[_version(probe, IMAGE)].append(probe)

        def run(images: Mapping[str, Any], known: dict[str, Any]) -> Tensor:
            versions = {_version(probe, IMAGE) for probe in probes}
            to_run = {version for version in versions if version[2] or version[0] not in known}
            passes = _passes(self.circuit.image, {name: [image] for name, image in images.items()}, to_run, self.kind)
            known |= {name: each.output for name, each in passes.items()}
            values: dict[Probe, list[Tensor]] = defaultdict(list)
            for version, image in _outputs(passes, set(by_image), known):
                for probe in by_image[version]:
                    wanted = _version(probe, TEXT)
                    values[probe] = [
                        self.read(self._join(image, text[wanted]).output) for text in texts if wanted in text
                    ]
            for prompt, text in zip(self.prompts, texts, strict=True):
                for probe, value in self._in_joint(in_joint, known, prompt, text).items():
                    values[probe].append(value)
            return torch.stack([torch.cat(values[probe]) for probe in probes])

        return run

    def _in_joint(
        self,
        probes: Mapping[tuple[Input, Input], Sequence[Probe]],
        images: Mapping[str, Any],
        prompt: Mapping[str, Any],
        texts: Mapping[_Version, Any],
    ) -> dict[Probe, Tensor]:
        """For one prompt, the probes whose sites are in the joint chain. They come grouped by input and donor."""

        def join(side: Input, serving: Iterable[Probe] = ()) -> Pass:
            places = {(site.component, site.layer) for probe in serving for site in probe.sites}
            return self._join(images[side.image], texts[side.text, None, ()], places)

        @cache
        def shared(side: Input) -> Pass:
            return join(side, [probe for (_, donor), some in probes.items() if donor == side for probe in some])

        values = {}
        for (input_, donor), some in probes.items():
            if input_.text not in prompt:
                continue
            # A fusion goes one direction at a time, since its kept values are the largest thing in memory.
            given, own = (join(donor, some), join(input_)) if has_fusion(self.circuit) else map(shared, (donor, input_))
            values[Probe(input_)] = self.read(own.output)
            for sites, output in own.patched([probe.sites for probe in some], given, self._rows(prompt, input_, donor)):
                values[Probe(input_, donor, sites)] = self.read(output)
        return values

    def screener(
        self, base: Input, changed: Input, heads: Mapping[Place, int]
    ) -> Callable[[Mapping[str, Any], dict[str, Any], Tensor], Tensor]:
        """The result gives, to first order, how much each head's swap would change `weights · values` for an image.

        One backward pass serves every head.
        """
        chains, kind, prompts = self.circuit, self.kind, self.prompts
        with torch.enable_grad():
            given_texts = [Pass(chains.text, [prompt[changed.text]], kind, heads) for prompt in prompts]
            own_texts = [Pass(chains.text, [prompt[base.text]], kind).output for prompt in prompts]

        def encode(images: Mapping[str, Any], known: dict[str, Any], gates: Mapping[Place, Tensor]) -> tuple[Any, Any]:
            """The image chain's outputs for the base and the changed input."""
            if not any(component == IMAGE for component, _ in heads):
                for name in {base.image, changed.image} - known.keys():
                    known[name] = Pass(chains.image, [[images[name]]], kind).output
                return known[base.image], known[changed.image]
            with torch.enable_grad():
                given = Pass(chains.image, [[images[changed.image]]], kind, heads)
                return Pass(chains.image, [[images[base.image]]], kind, taps=given.blends(gates)).output, given.output

        def run(images: Mapping[str, Any], known: dict[str, Any], weights: Tensor) -> Tensor:
            gates, parts = {place: torch.zeros(count, requires_grad=True) for place, count in heads.items()}, []
            image, given_image = encode(images, known, gates)
            with torch.enable_grad():
                for prompt, text, given_text in zip(prompts, own_texts, given_texts, strict=True):
                    if taps := given_text.blends(gates):
                        text = Pass(chains.text, [prompt[base.text]], kind, taps=taps).output
                    given = self._join(given_image, given_text.output, heads)
                    taps = given.blends(gates, self._rows(prompt, base, changed))
                    parts.append(self.read(Pass(chains.joint, [image, text], kind, taps=taps).output))
                values = torch.cat(parts)
                total = values @ weights.to(values)
                return torch.cat(torch.autograd.grad(total, list(gates.values()), materialize_grads=True))

        return run

    def _rows(self, prompt: Mapping[str, Any], input_: Input, donor: Input) -> Rows | None:
        return self.line_up(prompt[input_.text], prompt[donor.text]) if self.line_up else None

    def _join(self, image: Any, text: Any, keep: Iterable[Place] = ()) -> Pass:
        return Pass(self.circuit.joint, [image, text], self.kind, keep)
