"""Embeddings of images and texts from a dual encoder."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from PIL import Image
from safetensors.numpy import load

from unskew.arrays import Arrays, Floats, Ints
from unskew.data.dataset import Dataset
from unskew.data.embedded.rows import EmbeddedImages
from unskew.data.images import ImageRef, ImageSet
from unskew.engine.progress import progress
from unskew.engine.reading import read_images
from unskew.engine.runtime import MAX_THREADS, inference
from unskew.engine.session import Session
from unskew.engine.worker import ImageWork, Worker, in_batches
from unskew.errors import UnskewError
from unskew.models.base import DualEncoder, ModelSource, changed_under_fingerprint, fixed_image
from unskew.models.closed_set import Head
from unskew.models.encoders import find_encoder
from unskew.options import BEST_AT_HAND, Hardware

if TYPE_CHECKING:
    import torch

# On a CPU, small batches keep the activations in its caches.
_IMAGE_BATCH = {"cpu": 4, "accelerator": 128}
_TEXT_BATCH = {"cpu": 64, "accelerator": 1024}
# So few run on the file's own weights. For more, a tower lays out a second copy of them.
_TEXTS_IN_LITTLE_MEMORY = 6
# In reduced precision a large JPEG is decoded at this many times the model's resolution or more. Close calls are
# redone in float32, which decodes every pixel.
_OVERSAMPLING = 3
_OWN_IMAGE_BATCH = 32
_SAME_MODEL = 0.03
# A model puts all images in one narrow cone, and another model's cone points elsewhere. So the mean cosine of its own
# embeddings with that of any one image is many times the chance level, which is one over the root of the width.
_CLEARLY_ALIKE, _LEAST_WIDTH_TO_TELL, _SAMPLED = 3, 256, 256


class EmbeddingRows(Protocol):
    """Images × width embeddings that may stay on disk until some of them are asked for. An array is one."""

    def __len__(self) -> int: ...

    def __getitem__(self, positions: Ints | slice, /) -> Floats: ...


@dataclass(frozen=True)
class SomeRows:
    """Those of some `EmbeddingRows` that are at these positions, without a copy of them."""

    whole: EmbeddingRows
    positions: Ints

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, positions: Ints | slice, /) -> Floats:
        return self.whole[self.positions[positions]]


class Embeddings(Protocol):
    """Where methods and measures get embeddings from. They are float32, and have unit length.

    An ordinary classifier's image embeddings are only about that long, and its `texts` raises `NotOffered`.
    """

    @property
    def logit_scale(self) -> float:
        """What a cosine is multiplied by to give a logit."""

    @property
    def is_rounded(self) -> bool:
        """Whether embeddings that are not asked for as `exact` come from reduced precision."""

    def images(self, images: ImageSet, *, exact: bool = False, label: str = ...) -> Floats:
        """Images × width. `label` names the progress bar."""

    def on_demand(self, images: ImageSet, *, label: str = ...) -> EmbeddingRows:
        """The same for a method that takes a few rows at a time, and so can fit on a file larger than memory."""

    def stream(self, images: ImageSet, *, exact: bool = False, label: str = ...) -> Iterator[tuple[Ints, Floats]]:
        """The same a block at a time, each with its positions and in any order, for more images than fit in memory."""

    def texts(self, texts: Sequence[str], *, exact: bool = True) -> Floats:
        """Texts × width."""


class Embedder(Session[DualEncoder]):
    """`Embeddings` from a model, through the cache."""

    def __init__(self, source: ModelSource[DualEncoder], hardware: Hardware = BEST_AT_HAND) -> None:
        super().__init__(source, source.runs_on(hardware))
        if source.access == "outputs":
            # This also settles that images and texts have one width, before either comes from the cache.
            now, cached = self.worker.call(_probe, exact=True), self.remember("probe", _probe, exact=True)
            if not same_outputs(cached["rows"], now["rows"]):
                raise changed_under_fingerprint(source.name)

    @cached_property
    def head(self) -> Head | None:
        """The labels and the last layer of an ordinary classifier. None for a model that reads text."""
        if self.source.access != "labels":
            return None

        def layer(model: Any, _: torch.dtype) -> Arrays:
            return {"weight": model.head.weight, "bias": model.head.bias}

        def labels(model: Any) -> Any:
            return model.head.labels

        return Head(self.remember_json("labels", labels), **self.remember("last layer", layer, exact=True))

    @property
    def is_rounded(self) -> bool:
        return self.runtime.precision != "float32"

    @staticmethod
    def find(address: str) -> ModelSource[DualEncoder]:
        return find_encoder(address)

    @property
    def logit_scale(self) -> float:
        return float(self.remember_json("logit scale as json", lambda model: model.logit_scale))

    def images(self, images: ImageSet, *, exact: bool = False, label: str = "Encoding images") -> Floats:
        embeddings = np.empty((0, 0), dtype=np.float32)
        for positions, some in self.stream(images, exact=exact, label=label):
            if not embeddings.size:
                embeddings = np.empty((len(images), some.shape[1]), dtype=np.float32)
            embeddings[positions] = some
        return embeddings

    def on_demand(self, images: ImageSet, *, label: str = "Encoding images") -> EmbeddingRows:
        return self._accepted(images) if isinstance(images, EmbeddedImages) else self.images(images, label=label)

    def map_images(self, images: ImageSet, *how: Any, **more: Any) -> Iterator[Arrays]:
        """Nothing can be computed from the pixels of an image that is known only by its embedding."""
        if isinstance(images, EmbeddedImages):
            return ({} for _ in range(len(images)))
        return super().map_images(images, *how, **more)

    @cached_property
    def of_fixed_image(self) -> Floats:
        """1 × width: the embedding of a made-up image that never changes."""
        embedding = self.images(signature_image(), exact=True)
        self._make_room()
        return embedding

    def _accepted(self, images: EmbeddedImages) -> EmbeddedImages:
        """Refuse given embeddings that cannot be this model's, and raise a doubt about those that seem not to be."""
        given, name = images.given, self.source.name
        if self.head:
            raise UnskewError(
                f"{name} has a fixed list of labels, and no embeddings that other programs make alike. Leave out "
                "--embeddings, or audit its answers with --predictions."
            )
        if given.matrix.width != (width := self.of_fixed_image.shape[1]):
            raise UnskewError(
                f"{given.matrix.origin} has the width {given.matrix.width}, but the embeddings of {name} have the "
                f"width {width}. Name the model that made them with --model, and give its projected image embeddings."
            )
        if given.model_signature is None:
            given.model_signature = self.of_fixed_image
            if self.source.access == "whole" and width >= _LEAST_WIDTH_TO_TELL and len(images):
                some = images[np.linspace(0, len(images) - 1, _SAMPLED, dtype=int)]
                if (some @ self.of_fixed_image.T).mean() < _CLEARLY_ALIKE / np.sqrt(width):
                    given.doubt(
                        f"The embeddings do not look like those of {name}, so nothing that comes from them may hold "
                        "for it. Name the model that made them with --model."
                    )
        elif not same_outputs(given.model_signature, self.of_fixed_image):
            raise UnskewError(
                f"{given.matrix.origin} can be only one model's, and this run also uses {name}. Leave out "
                "--embeddings, or audit each model with its own and compare their predictions."
            )
        return images

    def remember(self, recipe: object, compute: Callable[[DualEncoder, torch.dtype], Arrays], *, exact: bool) -> Arrays:
        arrays = super().remember(recipe, compute, exact=exact)
        self._make_room()
        return arrays

    def _make_room(self) -> None:
        """Unload the model where the run asks for that. It loads again if it is needed."""
        if self._hardware.unloads and isinstance(self._worker, Worker) and not self.source.in_memory:
            self._worker = None
            gc.collect()

    def stream(
        self, images: ImageSet, *, exact: bool = False, label: str = "Encoding images"
    ) -> Iterator[tuple[Ints, Floats]]:
        if isinstance(images, EmbeddedImages):
            yield from self._accepted(images).blocks()
            return
        done = 0
        for block in self._blocks(images, images.digests, "embedding", self._plan, exact, label):
            # Each entry ends in its one array. Parsing a million headers would take longer than all the scoring.
            first = load(block[0])["embedding"]
            joined = np.frombuffer(b"".join([stored[-first.nbytes :] for stored in block]), first.dtype)
            embeddings = joined.reshape(len(block), -1).astype(np.float32)
            positions, done = done + np.arange(len(block)), done + len(block)
            # float16 can overflow where float32 does not.
            if len(broken := np.flatnonzero(~np.isfinite(embeddings.sum(axis=1)))):
                if exact:
                    raise self._not_finite(images.refs[positions[broken[0]]].name)
                embeddings[broken] = self.images(images.take(positions[broken]), exact=True)
            yield positions, embeddings

    def _plan(self, model: DualEncoder, dtype: torch.dtype) -> ImageWork:
        import torch

        encode, on_cuda = model.image_encoder(dtype), self.runtime.device.startswith("cuda")
        # Half the bytes, where the model has already rounded more than this does.
        kept = torch.float32 if dtype == torch.float32 else torch.float16

        def compute(pixels: Any) -> list[Arrays]:
            return [{"embedding": row} for row in encode(pixels).to(kept).cpu().numpy()]

        if self.source.access == "outputs":
            return ImageWork(lambda image, _: image, compute, _OWN_IMAGE_BATCH, self._most_threads)
        rounded, prepare = dtype != torch.float32, model.prepare
        if rounded and on_cuda:  # which waits for the cores that prepare its images
            prepare = getattr(model, "prepare_roughly", prepare)
        like, other = (prepare(Image.new("RGB", size)) for size in ((64, 64), (96, 48)))

        def collate(rows: list[torch.Tensor]) -> torch.Tensor:
            stacked = torch.empty((len(rows), *rows[0].shape), dtype=rows[0].dtype, pin_memory=on_cuda)
            return torch.stack(rows, out=stacked)

        return ImageWork(
            prepare=lambda image, _: prepare(image),
            collate=collate,
            compute=compute,
            batch_size=_IMAGE_BATCH[self._kind],
            enough_pixels=_OVERSAMPLING * max(like.shape[-2:]) if rounded else None,
            like=like if like.shape == other.shape else None,
        )

    def texts(self, texts: Sequence[str], *, exact: bool = True) -> Floats:
        distinct = sorted(set(texts))  # neighbours in this order share their first words

        def compute(model: DualEncoder, dtype: torch.dtype) -> Arrays:
            encode, sparing = model.text_encoder(dtype), self._hardware.unloads and self.runtime.on_cpu
            batches = in_batches(distinct, _TEXTS_IN_LITTLE_MEMORY if sparing else _TEXT_BATCH[self._kind])
            parts = []
            with progress("Encoding texts", len(distinct)) as advance:
                for part in self.runtime.run(
                    batches, list, lambda some: encode(some).cpu().numpy(), self._most_threads
                ):
                    parts.append(part)
                    advance(len(part))
            return {"embeddings": np.concatenate(parts)}

        row_of = {text: row for row, text in enumerate(distinct)}
        stored = self.remember(["texts", distinct], compute, exact=exact)
        embeddings: Floats = stored["embeddings"][[row_of[text] for text in texts]]
        if not np.isfinite(embeddings).all():
            if exact:
                raise self._not_finite("the task's texts")
            return self.texts(texts, exact=True)
        return embeddings

    @property
    def _most_threads(self) -> int:
        """A user's own model need not be safe to call from several threads."""
        return 1 if self.source.access == "outputs" else MAX_THREADS

    @property
    def _kind(self) -> str:
        return "cpu" if self.runtime.on_cpu else "accelerator"

    def _not_finite(self, what: str) -> UnskewError:
        return UnskewError(f"The model {self.source.name} gives no finite embedding for {what}. Check its weights.")


def images_of(rows: Dataset) -> ImageSet:
    """The rows' images, or in their place the embeddings that the user gave."""
    return read_images(rows.images()) if rows.embeddings is None else rows.embedded_images()


def signature_image() -> ImageSet:
    return read_images([ImageRef("signature", fixed_image())])


def same_outputs(first: Floats, second: Floats) -> bool:
    """Whether two models' rows of outputs for the same inputs differ by no more than rounding."""
    allowed = _SAME_MODEL * np.linalg.norm(first, axis=1)
    return first.shape == second.shape and bool((np.linalg.norm(first - second, axis=1) <= allowed).all())


def _probe(model: DualEncoder, dtype: torch.dtype) -> Arrays:
    with inference():
        rows = model.image_encoder(dtype)([model.prepare(fixed_image())]), model.text_encoder(dtype)(["a photo"])
    return {"rows": np.concatenate(rows)}
