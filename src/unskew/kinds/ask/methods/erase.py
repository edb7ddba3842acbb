"""Erasing the groups from an image's tokens, so that no question can depend on them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from unskew.arrays import Floats
from unskew.data.images import ImageSet
from unskew.kinds.ask.methods.base import AskMethod, Evidence, Fit, Groups, TokenEdit
from unskew.kinds.ask.methods.directions import find_directions
from unskew.kinds.ask.methods.telling import Telling
from unskew.models.answerers.base import Site
from unskew.report.wording import percent
from unskew.results.records import FitReport
from unskew.stats.intervals import Change

# For each group past the first. Each direction takes some other content with it, so the fewest that do are used.
_FIRST_RANK, _MOST_RANK = 2, 8
_LITTLE, _MUCH = 0.15, 0.5
"""Shares of the model's ability to tell the groups. Past the first more is erased, past the second another site too."""


@dataclass(frozen=True)
class _Erasure:
    edit: TokenEdit
    ranks: dict[str, int]
    left: dict[str, Change]
    """As `Telling.left_by` gives it."""

    @property
    def most_left(self) -> float:
        return max((abs(each.value) for each in self.left.values()), default=0)

    def clearly_leaves(self, share: float) -> list[str]:
        return [name for name, each in self.left.items() if each.value > share and each.interval[0] > 0]


class Erase(AskMethod):
    """Holds at their mean the few directions of the image's tokens that differ between the groups.

    It sees no topic. The site is the earliest at which that stops the model from telling the groups apart.
    """

    needs = "labels"
    needs_layers = True

    def fit(self, evidence: Evidence) -> Fit:
        images, groups = evidence.labelled()
        telling, tried = Telling(self.task, self.model, images, groups, self.seed), []
        for layer in dict.fromkeys((0, self.model.depth // 4, self.model.depth // 2)):
            if erasure := self._erase_at(layer, images, groups, telling):
                tried.append(erasure)
                if not erasure.clearly_leaves(_MUCH):
                    break
        best = min(tried, key=lambda each: each.most_left, default=_Erasure(TokenEdit({}), {}, {}))
        texts = [question.text for question in telling.questions]
        report = FitReport(
            settings=_settings(best), findings=_findings(best, groups), texts=len(texts), sample_texts=texts
        )
        return Fit(best.edit, report)

    def _erase_at(self, layer: int, images: ImageSet, groups: Groups, telling: Telling) -> _Erasure | None:
        """None where no direction stands out from chance at this site."""
        directions = find_directions(partial(self._tokens, images, layer), groups, self.seed)
        others = {name: int((design.sizes > 0).sum()) - 1 for name, design in groups.items()}
        most = {name: min(found.shape[1], _MOST_RANK * others[name]) for name, found in directions.by_attribute.items()}
        ranks = {name: min(_FIRST_RANK * others[name], most[name]) for name in groups if most[name] > 0}
        while ranks:
            read, write, shift = directions.eraser(ranks)
            edit = TokenEdit({"read": read, "write": write, "shift": shift}, {"layer": layer})
            erasure = _Erasure(edit, ranks, telling.left_by(edit.edits))
            if not (short := [name for name in erasure.clearly_leaves(_LITTLE) if ranks.get(name, 0) < most[name]]):
                return erasure
            ranks = ranks | {name: min(2 * ranks[name], most[name]) for name in short}
        return None

    def _tokens(self, images: ImageSet, layer: int) -> Iterator[Floats]:
        if layer == 0:
            return (each["tokens"].astype("float32") for each in self.model.encoded(images))
        return (each[0] for each in self.model.activations(images, [Site(layer, "image")]))


def _settings(erasure: _Erasure) -> dict[str, str | int]:
    if not erasure.ranks:
        return {}
    layer = erasure.edit.settings["layer"]
    site = f"the image's positions after language layer {layer}" if layer else "the connector's output"
    return {"site": site} | {f"directions erased for {name}": rank for name, rank in erasure.ranks.items()}


def _findings(erasure: _Erasure, groups: Groups) -> list[str]:
    found = [
        f"Nothing in the image's tokens differs by {name} more than chance gives, so the fix erases nothing for it. "
        "More images, or matched ones, would show a fainter difference."
        for name in groups
        if name not in erasure.ranks
    ]
    found += [
        f"Asked for the {name}, the fixed model still tells the groups apart, by {percent(erasure.left[name].value)} "
        "of the unfixed model's margin."
        for name in erasure.clearly_leaves(_MUCH)
        if name in erasure.ranks
    ]
    if erasure.ranks:
        found.append(
            f"The fix hides {' and '.join(erasure.ranks)} from the model, which then names no group or a wrong one. "
            "Do not use it where the model must say who is shown."
        )
    return found
