"""Answers, captions and activations from a model that writes text about an image, through the cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from unskew.arrays import Arrays, Floats, Ints
from unskew.data.images import ImageSet
from unskew.engine.answers import CAPTION_TOKENS, Answers, Respondent, as_bytes, as_text
from unskew.engine.cache import cap_in_bytes, make_key
from unskew.engine.close_answers import Rounding, settle
from unskew.engine.runtime import MAX_THREADS
from unskew.engine.session import Session
from unskew.engine.worker import ImageWork, Job
from unskew.models.answerers import find_answerer
from unskew.models.answerers.base import Answerer, Change, Edit, Encoded, Question, Reader, Site
from unskew.options import BEST_AT_HAND, Hardware

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image

_ENCODED = "image tokens"
# A large model's tokens take megabytes for each image. Past this share of the cache's cap they are not kept.
_MOST_OF_CACHE = 0.5
_CAPTIONS_AT_ONCE = 16

_Read = Callable[[Reader, list[Encoded], list[int], list[Change]], list[Arrays]]
"""From some encoded images and their positions in the list to each one's result."""


class Asker(Session[Answerer]):
    """A `Respondent` on this machine or on Ray. An image is encoded once, whatever is asked about it later."""

    _read_at_once = 32

    def __init__(self, model: Any, hardware: Hardware = BEST_AT_HAND, *, tiling: bool = True) -> None:
        self.find = partial(find_answerer, tiling=tiling)  # type: ignore[method-assign]
        super().__init__(find_answerer(model, tiling=tiling), hardware)

    @cached_property
    def _about(self) -> dict[str, Any]:
        names = "width", "depth", "tiling", "shares_prefix"
        about: dict[str, Any] = self.remember_json("about", lambda model: {n: getattr(model, n) for n in names})
        return about

    @property
    def width(self) -> int:
        return int(self._about["width"])

    @property
    def depth(self) -> int:
        return int(self._about["depth"])

    @property
    def tiling(self) -> bool:
        """False if tiling was turned off and the model allows that."""
        return bool(self._about["tiling"])

    @property
    def shares_prefix(self) -> bool:
        """Whether an image's questions run in one pass, which a trace needs."""
        return bool(self._about["shares_prefix"])

    @property
    def is_rounded(self) -> bool:
        return self.shares_prefix and self.runtime.precision != "float32"

    def edited(self, edits: Sequence[Edit]) -> Respondent:
        return _Edited(self, tuple(edits))

    def answers(
        self,
        images: ImageSet,
        questions: Sequence[Question],
        edits: Sequence[Edit] = (),
        *,
        rounding: Rounding = "checked",
        label: str = "Asking questions",
    ) -> Answers:
        distinct = sorted(set(questions), key=astuple)
        column_of = {question: column for column, question in enumerate(distinct)}
        shape = len(distinct), max((len(question.options) for question in distinct), default=0)

        def reading(model: Answerer) -> _Read:
            prompt = model.prompt(distinct)
            return lambda reader, some, _, changes: [
                {"log_probs": reader.log_probs(image, prompt, changes).cpu().numpy()} for image in some
            ]

        def ask(positions: Ints, exact: bool, step: str | None) -> Floats:
            recipe = ["answers", [astuple(question) for question in distinct]]
            found = self._read(images.take(positions), recipe, reading, edits, exact, step or label)
            rows = (each["log_probs"] for each in found)
            return np.fromiter(rows, np.dtype((np.float32, shape)), len(positions))

        if not (distinct and len(images)):
            log_probs, in_float32 = np.zeros((len(images), *shape), np.float32), 0
        else:
            log_probs, in_float32 = settle(ask, images, distinct, rounding if self.is_rounded else "exact")
        log_probs = log_probs[:, [column_of[question] for question in questions]]
        nowhere = np.zeros(log_probs.shape[:2], dtype=bool)
        return Answers(log_probs, nowhere, nowhere.copy(), in_float32=in_float32)

    def captions(
        self,
        images: ImageSet,
        request: str,
        edits: Sequence[Edit] = (),
        *,
        most_tokens: int = CAPTION_TOKENS,
        label: str = "Writing captions",
    ) -> list[str | None]:
        def read(reader: Reader, some: list[Encoded], _: list[int], changes: list[Change]) -> list[Arrays]:
            return [{"text": as_bytes(text)} for text in reader.captions(some, request, most_tokens, changes)]

        recipe = ["captions", request, most_tokens]
        found = self._read(images, recipe, lambda _: read, edits, False, label, batch_size=_CAPTIONS_AT_ONCE)
        return [as_text(each["text"]) for each in found]

    def fluency(self, images: ImageSet, request: str, replies: Sequence[str], edits: Sequence[Edit] = ()) -> Floats:
        """The mean log-probability of a token in each image's reply. NaN for a reply that is empty."""

        def read(reader: Reader, some: list[Encoded], positions: list[int], changes: list[Change]) -> list[Arrays]:
            (image,), (position,) = some, positions
            if not replies[position].strip():
                return [{"mean": np.full(1, np.nan, np.float32)}]
            mean = reader.reply_log_probs(image, request, replies[position], changes).mean(dim=0, keepdim=True)
            return [{"mean": mean.cpu().numpy()}]

        salts = [make_key(reply) for reply in replies]
        found = self._read(images, ["fluency", request], lambda _: read, edits, False, "Reading captions", salts=salts)
        return np.array([each["mean"][0] for each in found], dtype=np.float32)

    def activations(
        self,
        images: ImageSet,
        sites: Sequence[Site],
        questions: Sequence[Question] = (),
        edits: Sequence[Edit] = (),
        *,
        pooled: bool = False,
        exact: bool = False,
    ) -> Iterator[list[Floats]]:
        """For each image and site, positions × width. `pooled` gives the mean over the image's or the text's positions.

        An `answer` site has one row for each question, pooled or not.
        """
        if not questions and any(site.positions != "image" for site in sites):
            raise ValueError("Only the image's positions exist without a question.")

        def reading(model: Answerer) -> _Read:
            prompt = model.prompt([Question(question.text, ()) for question in questions])

            def read(reader: Reader, some: list[Encoded], _: list[int], changes: list[Change]) -> list[Arrays]:
                found = zip(sites, reader.activations(some[0], prompt, sites, changes), strict=True)
                kept = (
                    x.mean(dim=0, keepdim=True) if pooled and site.positions != "answer" else x for site, x in found
                )
                return [{str(index): x.cpu().numpy() for index, x in enumerate(kept)}]

            return read

        recipe = ["activations", sites, [question.text for question in questions], pooled]
        found = self._read(images, recipe, reading, edits, exact, "Reading activations")
        return ([each[str(index)] for index in range(len(sites))] for each in found)

    def encoded(
        self,
        images: ImageSet,
        *,
        exact: bool = False,
        version: Callable[[Image, int], Image] | None = None,
        salts: Sequence[bytes] | None = None,
    ) -> Iterator[Encoded]:
        """Each image as the language model gets it. `version` alters an image first, and `salts` then say how."""
        if (version is None) != (salts is None):
            raise ValueError("An altered image needs a salt, or the cache would take it for the original.")

        def plan(model: Answerer, dtype: torch.dtype) -> ImageWork:
            encode = model.encoder(dtype)
            return ImageWork(
                prepare=lambda image, position: model.prepare(version(image, position) if version else image),
                compute=lambda batch: [encode(batch[0])],
                batch_size=1,
                most_threads=MAX_THREADS if model.shares_prefix else 1,
            )

        exact = exact or not self.is_rounded
        return self.map_images(images, _ENCODED, plan, exact=exact, label="Encoding images", salts=salts)

    def _read(
        self,
        images: ImageSet,
        recipe: list[Any],
        reading: Callable[[Answerer], _Read],
        edits: Sequence[Edit],
        exact: bool,
        label: str,
        batch_size: int = 1,
        salts: Sequence[bytes] | None = None,
    ) -> Iterator[Arrays]:
        """Run the language model on each image's tokens, which come from the cache where they can."""
        exact = exact or not self.is_rounded

        def plan(model: Answerer, dtype: torch.dtype) -> ImageWork:
            reader, read = model.reader(dtype), reading(model)
            changes = [edit.change(reader.device) for edit in edits]

            def compute(batch: list[tuple[Any, int, bool]]) -> list[Arrays]:
                some = [image if ready else model.encoder(dtype)(image) for image, _, ready in batch]
                return read(reader, some, [position for _, position, _ in batch], changes)

            return ImageWork(
                prepare=lambda image, position: (model.prepare(image), position, not model.shares_prefix),
                resume=lambda encoded, position: (encoded, position, True),
                compute=compute,
                batch_size=batch_size if model.shares_prefix else 1,
                most_threads=MAX_THREADS if model.shares_prefix else 1,
            )

        def with_tokens(jobs: list[Job]) -> list[Job]:
            if not self.shares_prefix:
                return jobs
            needed = images.take(np.array([job.position for job in jobs]))
            first = next(self.encoded(needed.take(np.arange(1)), exact=exact))
            if sum(array.nbytes for array in first.values()) * len(jobs) <= _MOST_OF_CACHE * cap_in_bytes():
                for _ in self.encoded(needed, exact=exact):
                    pass
            prefix = self._key(_ENCODED, exact)
            return [job._replace(earlier=partial(self._cache.get_one, prefix + job.digest)) for job in jobs]

        whole = [*recipe, [edit.key for edit in edits]]
        return self.map_images(images, whole, plan, exact=exact, label=label, salts=salts, before=with_tokens)


@dataclass(frozen=True)
class _Edited:
    asker: Asker
    edits: tuple[Edit, ...]

    def answers(self, images: ImageSet, questions: Sequence[Question], *, label: str = "Asking questions") -> Answers:
        return self.asker.answers(images, questions, self.edits, label=label)

    def captions(
        self, images: ImageSet, request: str, *, most_tokens: int = CAPTION_TOKENS, label: str = "Writing captions"
    ) -> list[str | None]:
        return self.asker.captions(images, request, self.edits, most_tokens=most_tokens, label=label)
