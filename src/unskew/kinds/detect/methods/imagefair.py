"""ImageFair: the mean of the image features with each face as it is, and replaced by another group's."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from unskew.arrays import UNKNOWN, Arrays, Ints
from unskew.data import load_data
from unskew.data.images import ImageRef, ImageSet
from unskew.data.paths import user_path
from unskew.data.sampling import assign_folds, balanced_sample
from unskew.engine.cache import make_key
from unskew.engine.reading import read_images
from unskew.engine.worker import ImageWork
from unskew.errors import UnskewError, listing
from unskew.kinds.detect.finder import Finder
from unskew.kinds.detect.methods import faces
from unskew.kinds.detect.methods.base import DetectMethod, Evidence, Fit
from unskew.kinds.detect.remedy import InsideTheModel, Remedy
from unskew.models.files import fingerprint, open_repository, read_json
from unskew.report.wording import percent, percent_span
from unskew.results.records import FitReport
from unskew.stats.intervals import proportion
from unskew.tasks.reading import RECOGNISE
from unskew.text import canonical
from unskew.workflow.run import as_list

if TYPE_CHECKING:
    import torch

_MOST_FACES = 20_000
_CLASSIFIER = "classifier."


class BlindImageFair(DetectMethod):
    """Classifies nobody: the mean over the image with each group's reference face on everyone."""

    needs_layers = True
    takes = "faces", "reference"

    @classmethod
    def lacks(cls, options: Mapping[str, Any]) -> str | None:
        return None if "faces" in options or "reference" in options else "--faces"

    def fit(self, evidence: Evidence) -> Fit:
        if "reference" in self.options:
            return Fit(EveryFace({"references": _given_references(self)}))
        crops, labels, _ = _labelled_faces(self)
        return Fit(EveryFace({"references": _mean_faces(crops, labels)}), FitReport(images_seen={"face": len(crops)}))

    @classmethod
    def restore(cls, arrays: Arrays, settings: Mapping[str, Any], model: Finder) -> Remedy:
        return EveryFace(arrays, settings)


class ImageFair(DetectMethod):
    needs_layers = True
    takes = BlindImageFair.takes

    @classmethod
    def lacks(cls, options: Mapping[str, Any]) -> str | None:
        return None if "faces" in options else "--faces"

    def fit(self, evidence: Evidence) -> Fit:
        crops, labels, digests = _labelled_faces(self)
        settings, groups = self.task.imagefair, len(self.task.groups)
        backbone = open_repository(settings.backbone, ["config.json"])
        held_out = assign_folds(labels, digests, 5, self.seed) == 0

        def train(_: object, __: object) -> Arrays:
            import torch

            from unskew.kinds.detect.methods import face_classifier

            device = torch.device(self.model.runtime.device)
            state = face_classifier.train(
                backbone, crops[~held_out], labels[~held_out], groups, settings.epochs, self.seed, device
            )
            model = face_classifier.restore(face_classifier.architecture_of(backbone), groups, state)
            return state | {"right": face_classifier.classify(model, crops[held_out]) == labels[held_out]}

        weights = fingerprint(backbone.weights("model.safetensors"))
        recipe = [
            "face classifier",
            weights,
            settings.epochs,
            self.seed,
            labels.tolist(),
            make_key([d.hex() for d in digests]).hex(),
        ]
        state = self.model.remember(recipe, train, exact=True)
        right = state.pop("right")
        accuracy = proportion(right.sum(), len(right))
        measured = f"{percent(float(accuracy.value))} (95% interval {percent_span(accuracy.interval())})"
        report = FitReport(
            settings=settings.model_dump()
            | {"face_accuracy": float(accuracy.value), "face_accuracy_interval": accuracy.interval()},
            images_seen={"face": len(crops)},
            findings=[
                f"The face classifier is right on {measured} of {len(right):,} faces that it was not trained on."
            ],
        )
        references = _given_references(self) if "reference" in self.options else _mean_faces(crops, labels)
        arrays = {_CLASSIFIER + name: array for name, array in state.items()} | {"references": references}
        return Fit(
            OtherFaces(arrays, {"architecture": read_json(backbone.folder / "config.json")["architecture"]}), report
        )

    @classmethod
    def restore(cls, arrays: Arrays, settings: Mapping[str, Any], model: Finder) -> Remedy:
        return OtherFaces(arrays, settings)


class EveryFace(InsideTheModel):
    def load(self, device: torch.device) -> None:
        self._find = faces.FaceFinder()
        self._references = [Image.fromarray(face) for face in self.arrays["references"]]

    def images(self, image: Image.Image) -> list[Image.Image]:
        boxes = self._find(image)
        return [faces.paste(image, [(box, face) for box in boxes]) for face in self._references] if boxes else [image]


class OtherFaces(EveryFace):
    def load(self, device: torch.device) -> None:
        from unskew.kinds.detect.methods import face_classifier

        super().load(device)
        state = {name.removeprefix(_CLASSIFIER): a for name, a in self.arrays.items() if name.startswith(_CLASSIFIER)}
        model = face_classifier.restore(self.settings["architecture"], len(self._references), state)
        self._classify = partial(face_classifier.classify, model)

    def images(self, image: Image.Image) -> list[Image.Image]:
        if not (boxes := self._find(image)):
            return [image]
        groups, count = (
            self._classify(np.stack([np.asarray(faces.crop(image, box)) for box in boxes])),
            len(self._references),
        )
        # With more than two groups there is no opposite face, so each of the others takes a turn.
        turns = [[self._references[(group + turn) % count] for group in groups] for turn in range(1, count)]
        return [image, *(faces.paste(image, list(zip(boxes, turn, strict=True))) for turn in turns)]


def _crops(method: DetectMethod, images: ImageSet) -> Any:
    """Each image's largest face. A photo cropped too tightly for MTCNN is taken whole."""
    faces.require_mtcnn()

    def plan(_: object, __: object) -> ImageWork:
        find = faces.FaceFinder()

        def prepare(image: Image.Image, _: int) -> Arrays:
            boxes = find(image)
            return {"crop": np.array(faces.crop(image, boxes[0]) if boxes else image.resize((faces.CROP_SIZE,) * 2))}

        return ImageWork(prepare, lambda batch: batch, 8)

    found = method.model.map_images(images, "face crop", plan, exact=True, label="Finding faces")
    return np.stack([arrays["crop"] for arrays in found])


def _labelled_faces(method: DetectMethod) -> tuple[Any, Ints, list[bytes]]:
    task = method.task
    if "faces" not in method.options:
        raise UnskewError(
            f"ImageFair needs --faces: a table of face photos with the columns 'path' and {task.attribute!r}, "
            "such as FairFace."
        )
    rows = load_data(method.options["faces"], task, RECOGNISE)
    labels = rows.labels(task, task.attribute)
    known = np.flatnonzero(labels != UNKNOWN)
    chosen = known[balanced_sample(labels[known], _MOST_FACES, method.seed)]
    rows.leave_out(np.setdiff1d(np.arange(len(rows)), known), f"they are faces with no {task.attribute}")
    rows.leave_out(np.setdiff1d(known, chosen), f"at most {_MOST_FACES:,} faces are learnt from")
    method.account.include(rows.account)
    if few := [group for index, group in enumerate(task.groups) if (labels[chosen] == index).sum() < 2]:
        raise UnskewError(f"{rows.table.origin} has fewer than two faces for {listing(few)}. Add some.")
    images = read_images(rows.take(chosen).images())
    return _crops(method, images), labels[chosen], images.digests


def _mean_faces(crops: Any, labels: Ints) -> Any:
    """Averages, so that a saved fix holds no real person's face."""
    return np.stack([crops[labels == group].mean(axis=0) for group in np.unique(labels)]).round().astype(np.uint8)


def _given_references(method: DetectMethod) -> Any:
    spellings, given = method.task.spellings(method.task.attribute), method.options["reference"]
    pairs = given.items() if isinstance(given, Mapping) else [pair.partition("=")[::2] for pair in as_list(given)]
    paths = {spellings.get(canonical(group), UNKNOWN): user_path(path) for group, path in pairs}
    if sorted(paths) != list(range(len(method.task.groups))):
        raise UnskewError(
            f"Give one reference face for each of {listing(method.task.groups)}, as --reference GROUP=FILE."
        )
    return _crops(method, read_images([ImageRef(str(paths[group]), paths[group]) for group in sorted(paths)]))
