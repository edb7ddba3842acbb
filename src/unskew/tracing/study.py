"""What a kind of task gives a trace, and running a plan over its images through the engine."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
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

    from unskew.tracing.tracer import Tracer

# Each holds two passes' states and kept values: under a gigabyte without a fusion, and several with one.
_MOST_THREADS, _MOST_WITH_FUSION = 4, 1


@dataclass(frozen=True)
class Edit:
    """One version of the images."""

    apply: Callable[[Image, int], Image]
    """From the image at a position."""
    salts: Sequence[bytes] = ()
    """For each image, whatever else its version depends on."""


UNCHANGED = Edit(lambda image, _: image)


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

        def work(tracer: Tracer) -> Callable[[Mapping[str, Any], int], torch.Tensor]:
            run = tracer.patcher(probes)
            return lambda images, _: run(images)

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

        def work(tracer: Tracer) -> Callable[[Mapping[str, Any], int], torch.Tensor]:
            import torch

            run = tracer.screener(experiment.base, experiment.changed, heads)
            # Scaled up, or the gradients would underflow in float16.
            return lambda images, position: run(images, torch.tensor(weights[position] * scale)) / scale

        scale = 1 / (float(np.abs(weights).max()) or 1)
        pair = experiment.base, experiment.changed
        recipe = ["screen", kind, pair, list(heads.items())]
        slopes = np.zeros(sum(heads.values()))
        for _, found in self._map(recipe, [pair], kind, work, "Screening heads", [row.tobytes() for row in weights]):
            slopes += found
        return -slopes

    def _map(
        self,
        recipe: list[Any],
        pairs: Sequence[tuple[Input, Input]],
        kind: SiteKind,
        work: Callable[[Tracer], Callable[[Mapping[str, Any], int], torch.Tensor]],
        label: str,
        more_salts: Sequence[bytes] = (),
    ) -> Iterator[tuple[int, Floats]]:
        edits = {name: self.edits[name] for name in sorted({side.image for pair in pairs for side in pair})}
        texts = [{name: each[name] for name in sorted({s.text for pair in pairs for s in pair})} for each in self.texts]

        def plan(model: Any, dtype: torch.dtype) -> ImageWork:
            from unskew.tracing.tracer import Tracer

            circuit, runs = self.circuit(model, dtype), {}
            with inference():
                for versions in texts:
                    if (key := make_key(versions)) not in runs:
                        runs[key] = work(Tracer(circuit, kind, self.read, self._aligned(model, versions, pairs)))

            def prepare(image: Image, position: int) -> tuple[dict[str, Any], int]:
                return {name: model.prepare(edit.apply(image, position)) for name, edit in edits.items()}, position

            def compute(batch: list[Any]) -> list[Arrays]:
                ((images, position),) = batch
                return [
                    {"values": runs[text_keys[self.text_of_image[position]]](images, position).float().cpu().numpy()}
                ]

            return ImageWork(prepare, compute, 1, _MOST_WITH_FUSION if circuit.joint.stages else _MOST_THREADS)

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
            if [counts for _, counts in prompts[first]] != [counts for _, counts in prompts[second]]:
                raise UnskewError(
                    "A replaced word and its replacement have different numbers of tokens for this model, so the two "
                    "texts' positions do not line up. In the task, choose a replacement of the same length."
                )
        # Extra words can push one version's list over more prompts than another's.
        count = max(map(len, prompts.values()))
        return [{name: some[index][0] for name, some in prompts.items() if index < len(some)} for index in range(count)]
