"""Running one chain with values swapped in, and computing no shared prefix twice."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from unskew.errors import UnskewError
from unskew.models.circuit import LANGUAGE_TEXT, Chain, SiteKind, Tap
from unskew.tracing.plan import OUTPUT, Site, units_of

Place = tuple[str, int]
"""A component and one of its layers."""
Rows = tuple[list[int], list[int]]
"""Where two texts differ in length: some positions of one, and the positions of its donor that answer to them."""


class Watch(Tap):
    """A tap that changes nothing. Every layer of every run is tapped, so that all runs do the same arithmetic."""

    def __init__(self, kind: SiteKind, *, keep: bool = False) -> None:
        self.kind, self.records = kind, keep
        self.value: Tensor | None = None

    def __call__(self, kind: SiteKind, value: Tensor) -> Tensor:
        if kind == self.kind and self.records:
            self.value = value
        return value


class Swap(Tap):
    """A tap that takes another run's values where `shares` is 1. Shares that need a gradient blend the two."""

    replaces = True

    def __init__(self, kind: SiteKind, donor: Tensor, shares: Tensor | None, rows: Rows | None = None) -> None:
        self.kind, self._donor, self._shares, self._rows = kind, donor, shares, rows

    def whole(self, kind: SiteKind) -> Tensor | None:
        return self._donor if kind == self.kind and self._shares is None and self._rows is None else None

    def __call__(self, kind: SiteKind, value: Tensor) -> Tensor:
        if kind != self.kind:
            return value
        donor = self._lined_up(value)
        if self._shares is None:
            return donor
        shares = self._shares.to(value.device)
        if kind == "weights":
            shares = shares.view(-1, *[1] * (value.ndim - 2))
        else:
            shares = shares.repeat_interleave(value.shape[-1] // len(shares))
        if shares.requires_grad:
            return (value + shares * (donor - value.detach())).to(value.dtype)
        return torch.where(shares > 0, donor, value)

    def _lined_up(self, value: Tensor) -> Tensor:
        """The donor's values in this run's shape. A position that has no counterpart keeps its own."""
        if self._rows is None:
            if value.shape != self._donor.shape:
                raise UnskewError(
                    "The original and the intervened input differ in size, so their sites do not line up."
                )
            return self._donor
        if self.kind == "weights":
            raise UnskewError(
                "The questions with and without the group's word have different numbers of tokens, so their attention "
                "weights do not line up. Use --swap heads, or an intervention on the image."
            )
        own, donors = (torch.tensor(rows, device=value.device) for rows in self._rows)
        return value.index_copy(-2, own, self._donor.index_select(-2, donors))


def places_of(chain: Chain) -> list[list[Place]]:
    """For each stage, the place of each of its layers."""
    counts: dict[str, int] = {}
    places: list[list[Place]] = []
    for stage in chain.stages:
        places.append([])
        for layer in stage.layers:
            places[-1].append((layer.component, counts.get(layer.component, 0)))
            counts[layer.component] = places[-1][-1][1] + 1
    return places


class Pass:
    """One chain on one input, with the state before each stage and the values at the places to be given away."""

    def __init__(
        self,
        chain: Chain,
        inputs: Sequence[Any],
        kind: SiteKind,
        keep: Iterable[Place] = (),
        taps: Mapping[Place, Tap] | None = None,
    ) -> None:
        self._chain, self._kind, self._places = chain, kind, places_of(chain)
        self._units = {
            place: units_of(layer, kind)
            for places, stage in zip(self._places, chain.stages, strict=True)
            for place, layer in zip(places, stage.layers, strict=True)
        }
        self._kept = {place: Watch(kind, keep=True) for place in keep}
        self._states = [chain.start(*inputs)]
        for index in range(len(chain.stages)):
            self._states.append(self._step(index, self._states[-1], taps or self._kept))
        self.output = chain.finish(self._states[-1])

    def patched(
        self, patches: Iterable[tuple[Site, ...]], donor: "Pass", rows: Rows | None = None
    ) -> Iterator[tuple[tuple[Site, ...], Any]]:
        """The output with each patch of sites taken from the donor."""
        plans = {patch: [tuple(s for s in patch if s[:2] in places) for places in self._places] for patch in patches}
        previous: list[tuple[Site, ...]] = [()] * len(self._places)
        states = list(self._states)
        # Sorted, each plan follows the one that it agrees with for longest, and starts from that one's states.
        for patch, plan in sorted(plans.items(), key=lambda item: item[1]):
            if patch[0].layer == OUTPUT:
                yield patch, donor.output
                continue
            start = next((index for index, sites in enumerate(plan) if sites != previous[index]), len(plan))
            for index in range(start, len(plan)):
                taps = {
                    (site.component, site.layer): donor._swap(site[:2], self._shares(site), rows)
                    for site in plan[index]
                }
                states[index + 1] = self._step(index, states[index], taps)
            previous = plan
            yield patch, self._chain.finish(states[-1])

    def blends(self, gates: Mapping[Place, Tensor], rows: Rows | None = None) -> dict[Place, Tap]:
        """Taps that move each head towards this pass's value by its gate, for taking gradients at zero."""
        return {place: self._swap(place, gate, rows) for place, gate in gates.items() if place in self._units}

    def _step(self, index: int, state: Any, taps: Mapping[Place, Tap]) -> Any:
        return self._chain.stages[index].run(
            state, *(taps.get(place) or Watch(self._kind) for place in self._places[index])
        )

    def _shares(self, site: Site) -> Tensor | None:
        if not site.units:
            return None
        return torch.zeros(self._units[site.component, site.layer]).index_fill(0, torch.tensor(site.units), 1)

    def _swap(self, place: Place, shares: Tensor | None, rows: Rows | None) -> Swap:
        """A tap that gives this pass's value at a place to another run."""
        if (value := self._kept[place].value) is None:
            raise UnskewError(
                f"This model's {self._kind} cannot be reached in layer {place[1] + 1} of its {place[0]} part."
            )
        return Swap(self._kind, value, shares, rows if place[0] == LANGUAGE_TEXT else None)
