"""What a kind of task gives a trace, and running a plan over its images through the engine."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from unskew.arrays import Arrays, Floats, Ints
from unskew.data.images import ImageSet
from unskew.engine.cache import make_key
from unskew.engine.runtime import inference
from unskew.engine.session import Session
from unskew.engine.worker import ImageWork
from unskew.errors import UnskewError
from unskew.models.circuit import Circuit, Layer, SiteKind
from unskew.tracing.plan import Experiment, Input, Layers, Probe

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image

    from unskew.tracing.patching import Rows
    from unskew.tracing.tracer import Tracer

# Each holds two passes' states and kept values: under a gigabyte without a fusion, and several with one.
_MOST_THREADS, _MOST_WITH_FUSION = 4, 1

_Work = Callable[[Mapping[str, Any], dict[str, Any], int], "torch.Tensor"]
"""Takes an image's versions, the image chain's outputs that are known for them, and the image's position."""


@dataclass(frozen=True)
class Edit:
    """One version of the images."""

    apply: Callable[[Image, int], Image]
    """From the image at a position."""
    salts: Sequence[bytes] = ()
    """For each image, whatever else its version depends on."""
    spares: frozenset[int] = frozenset()
    """The positions of the images that it leaves as they are, for which nothing need be patched."""


UNCHANGED = Edit(lambda image, _: image)


@dataclass
class KeptOutputs:
    """The image chain's outputs, held from one round of a trace to the next where they are small and costly."""

    size_of: Callable[[Any], int]
    bytes_left: int = 500_000_000
    outputs: dict[int, dict[str, Any]] = field(default_factory=dict)

    def keep(self, position: int, outputs: dict[str, Any]) -> None:
        if position not in self.outputs and self.bytes_left > 0:
            self.bytes_left -= sum(map(self.size_of, outputs.values()))
            self.outputs[position] = outputs


@dataclass(frozen=True)
class Study:
    """Runs a trace's probes on every image, through the engine and its cache."""

    session: Session[Any]
    images: ImageSet
    edits: Mapping[str, Edit]
    texts: Sequence[Mapping[str, Any]]
    """Sets of the text's versions, each version being plain data."""
    text_of_image: Ints
    """Which set each image gets."""
    circuit: Callable[[Any, torch.dtype], Circuit]
    prompts: Callable[[Any, Any], list[tuple[Any, list[int]]]]
    """From the model and a version to the text chain's inputs, each with the layout of its tokens."""
    read: Callable[[Any], torch.Tensor]
    recipe: object = None
    """Anything else that the circuit depends on."""
    line_up: Callable[[Any, Any], Rows | None] | None = None
    """Pairs the positions of two prompts. Without it, prompts that differ in layout are refused."""
    kept: KeptOutputs | None = None

    def layers(self) -> Layers:
        def compute(model: Any) -> list[tuple[Any, ...]]:
            circuit = self.circuit(model, self.session.runtime.dtype())
            chains = circuit.image, circuit.text, circuit.joint
            return [astuple(layer) for chain in chains for stage in chain.stages for layer in stage.layers]

        layers: dict[str, list[Layer]] = {}
        for fields in self.session.remember_json(["layers", self.recipe], compute):
            layers.setdefault(fields[0], []).append(Layer(*fields))
        return layers

    def patch(self, probes: Sequence[Probe], kind: SiteKind, label: str) -> Floats:
        """Probes × images × classes, in a temporary file so that memory does not limit the images."""

        def patcher(tracer: Tracer, unchanged: frozenset[str]) -> Callable[..., torch.Tensor]:
            distinct: dict[Probe, int] = {}
            order = [distinct.setdefault(probe.simplified(unchanged), len(distinct)) for probe in probes]
            run = tracer.patcher(list(distinct))
            return lambda images, known: run(images, known)[order]

        def work(tracer: Tracer) -> _Work:
            runs = {each: patcher(tracer, each) for each in set(map(self._unchanged, range(len(self.images))))}
            return lambda images, known, position: runs[self._unchanged(position)](images, known)

        pairs = [(probe.input, probe.donor or probe.input) for probe in probes]
        values: Floats = np.empty(0)
        for position, found in self._map(["patch", kind, probes], pairs, kind, work, label):
            if not values.size:
                with tempfile.TemporaryFile() as file:
                    values = np.memmap(file, np.float32, "w+", shape=(len(probes), len(self.images), found.shape[1]))
            values[:, position] = found
        return values

    def screen(
        self, experiment: Experiment, heads: Mapping[tuple[str, int], int], weights: Floats, kind: SiteKind
    ) -> Floats:
        """Each head's estimated indirect effect on the outcome Σ weights · values."""

        def work(tracer: Tracer) -> _Work:
            import torch

            screener = tracer.screener(experiment.base, experiment.changed, heads)

            def run(images: Mapping[str, Any], known: dict[str, Any], position: int) -> torch.Tensor:
                if Probe(*pair).simplified(self._unchanged(position)).donor is None:
                    return torch.zeros(sum(heads.values()))
                # Scaled up, or the gradients would underflow in float16.
                return screener(images, known, torch.tensor(weights[position] * scale)) / scale

            return run

        scale = 1 / (float(np.abs(weights).max()) or 1)
        pair = experiment.base, experiment.changed
        recipe = ["screen", kind, pair, list(heads.items())]
        slopes = np.zeros(sum(heads.values()))
        for _, found in self._map(recipe, [pair], kind, work, "Screening heads", [row.tobytes() for row in weights]):
            slopes += found
        return -slopes

    def _unchanged(self, position: int) -> frozenset[str]:
        """The versions of an image that are the original itself."""
        return frozenset(name for name, edit in self.edits.items() if position in edit.spares)

    def _map(
        self,
        recipe: list[Any],
        pairs: Sequence[tuple[Input, Input]],
        kind: SiteKind,
        work: Callable[[Tracer], _Work],
        label: str,
        more_salts: Sequence[bytes] = (),
    ) -> Iterator[tuple[int, Floats]]:
        edits = {name: self.edits[name] for name in sorted({side.image for pair in pairs for side in pair})}
        texts = [{name: each[name] for name in sorted({s.text for pair in pairs for s in pair})} for each in self.texts]

        def plan(model: Any, dtype: torch.dtype) -> ImageWork:
            from unskew.tracing.tracer import Tracer, has_fusion

            circuit, runs = self.circuit(model, dtype), {}
            with inference():
                for versions in texts:
                    if (key := make_key(versions)) not in runs:
                        prompts = self._aligned(model, versions, pairs)
                        runs[key] = work(Tracer(circuit, kind, self.read, prompts, self.line_up))

            def prepare(image: Image, position: int) -> tuple[dict[str, Any], int]:
                return {name: model.prepare(edit.apply(image, position)) for name, edit in edits.items()}, position

            def compute(batch: list[Any]) -> list[Arrays]:
                ((images, position),) = batch
                known = self.kept.outputs.get(position, {}) if self.kept else {}
                values = runs[text_keys[self.text_of_image[position]]](images, known, position)
                if self.kept:
                    self.kept.keep(position, known)
                return [{"values": values.float().cpu().numpy()}]

            return ImageWork(prepare, compute, 1, _MOST_WITH_FUSION if has_fusion(circuit) else _MOST_THREADS)

        text_keys = [make_key(versions) for versions in texts]
        columns = [
            [text_keys[index] for index in self.text_of_image],
            *(edit.salts for edit in edits.values()),
            more_salts,
        ]
        salts = [hashlib.sha256(b"|".join(row)).digest() for row in zip(*filter(len, columns), strict=True)]
        found = self.session.map_images(
            self.images, [*recipe, self.recipe], plan, exact=False, label=label, salts=salts
        )
        for position, arrays in enumerate(found):
            if not np.isfinite(arrays["values"]).all():
                raise UnskewError(
                    f"The model gives no finite score for {self.images.refs[position].name}. Use --precision float32."
                )
            yield position, arrays["values"]

    def _aligned(
        self, model: Any, versions: Mapping[str, Any], pairs: Sequence[tuple[Input, Input]]
    ) -> list[dict[str, Any]]:
        prompts = {name: self.prompts(model, version) for name, version in versions.items()}
        for first, second in {(one.text, other.text) for one, other in pairs}:
            layouts = [[layout for _, layout in prompts[name]] for name in (first, second)]
            if self.line_up is None and layouts[0] != layouts[1]:
                raise UnskewError(
                    "A replaced word and its replacement have different numbers of tokens for this model, so the two "
                    "texts' positions do not line up. In the task, choose a replacement of the same length."
                )
        # Extra words can push one version's list over more prompts than another's.
        count = max(map(len, prompts.values()))
        return [{name: some[index][0] for name, some in prompts.items() if index < len(some)} for index in range(count)]
