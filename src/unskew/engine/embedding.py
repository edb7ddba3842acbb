"""Embeddings of images and texts from a dual encoder."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np
from PIL import Image
from safetensors.numpy import load

from unskew.arrays import Arrays, Floats, Ints
from unskew.data.images import ImageSet
from unskew.engine.progress import progress
from unskew.engine.session import Session
from unskew.engine.worker import ImageWork, in_batches
from unskew.errors import UnskewError
from unskew.models.base import DualEncoder, ModelSource
from unskew.models.encoders import find_encoder

if TYPE_CHECKING:
    import torch

# On a CPU, small batches keep the activations in its caches.
_IMAGE_BATCH = {"cpu": 4, "accelerator": 128}
_TEXT_BATCH = {"cpu": 64, "accelerator": 1024}
# In reduced precision a large JPEG is decoded at this many times the model's resolution or more. Close calls are
# redone in float32, which decodes every pixel.
_OVERSAMPLING = 3


class Embeddings(Protocol):
    """Where methods and measures get embeddings from. They have unit length, and are float32."""

    @property
    def logit_scale(self) -> float:
        """What a cosine is multiplied by to give a logit."""

    @property
    def is_rounded(self) -> bool:
        """Whether embeddings that are not asked for as `exact` come from reduced precision."""

    def images(self, images: ImageSet, *, exact: bool = False, label: str = ...) -> Floats:
        """Images × width. `label` names the progress bar."""

    def stream(self, images: ImageSet, *, exact: bool = False, label: str = ...) -> Iterator[tuple[Ints, Floats]]:
        """The same a block at a time, each with its positions, for more images than fit in memory."""

    def texts(self, texts: Sequence[str], *, exact: bool = True) -> Floats:
        """Texts × width."""


class Embedder(Session[DualEncoder]):
    """`Embeddings` from a model, through the cache."""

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

    def stream(
        self, images: ImageSet, *, exact: bool = False, label: str = "Encoding images"
    ) -> Iterator[tuple[Ints, Floats]]:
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

        encode, pins = model.image_encoder(dtype), self.runtime.device.startswith("cuda")
        side = max(model.prepare(Image.new("RGB", (64, 64))).shape[-2:])
        # Half the bytes, where the model has already rounded more than this does.
        kept = torch.float32 if dtype == torch.float32 else torch.float16
        return ImageWork(
            prepare=lambda image, _: model.prepare(image),
            collate=lambda rows: torch.stack(rows).pin_memory() if pins else torch.stack(rows),
            compute=lambda pixels: [{"embedding": row} for row in encode(pixels).to(kept).cpu().numpy()],
            batch_size=_IMAGE_BATCH[self._kind],
            enough_pixels=None if dtype == torch.float32 else _OVERSAMPLING * side,
        )

    def texts(self, texts: Sequence[str], *, exact: bool = True) -> Floats:
        distinct = sorted(set(texts))  # neighbours in this order share their first words

        def compute(model: DualEncoder, dtype: torch.dtype) -> Arrays:
            encode, size = model.text_encoder(dtype), _TEXT_BATCH[self._kind]
            batches = in_batches(distinct, size)
            parts = []
            with progress("Encoding texts", len(distinct)) as advance:
                for part in self.runtime.run(batches, lambda batch: batch, lambda batch: encode(batch).cpu().numpy()):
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
    def _kind(self) -> str:
        return "cpu" if self.runtime.on_cpu else "accelerator"

    def _not_finite(self, what: str) -> UnskewError:
        return UnskewError(f"The model {self.source.name} gives no finite embedding for {what}. Check its weights.")
