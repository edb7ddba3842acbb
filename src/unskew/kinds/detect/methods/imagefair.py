"""ImageFair: the mean of the image features with each face as it is, and replaced by another group's."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from unskew.arrays import UNKNOWN, Arrays, Bools, Ints
from unskew.data import load_data
from unskew.data.images import ImageRef, ImageSet
from unskew.data.paths import user_path
from unskew.data.sampling import assign_folds, balanced_sample
from unskew.engine.cache import make_key
from unskew.engine.reading import read_images
from unskew.engine.worker import ImageWork, in_batches
from unskew.errors import UnskewError, listing
from unskew.kinds.detect.finder import Finder
from unskew.kinds.detect.methods import faces
from unskew.kinds.detect.methods.base import DetectMethod, Evidence, Fit
from unskew.kinds.detect.methods.face_probe import FaceEncoder
from unskew.kinds.detect.methods.group_reader import fit_group_reader
from unskew.kinds.detect.remedy import InsideTheModel, Remedy
from unskew.models.base import address_of
from unskew.models.encoders import find_encoder
from unskew.models.files import fingerprint, open_repository, read_json
from unskew.report.wording import percent, percent_span
from unskew.results.records import FitReport
from unskew.stats.intervals import proportion
from unskew.tasks.reading import RECOGNISE
from unskew.text import canonical
from unskew.workflow.run import as_list
from unskew.workflow.subject import EncoderSubject

if TYPE_CHECKING:
    import torch

_MOST_FACES = 20_000
_FACES_AT_ONCE = 4
_PROBE_PENALTY = 10.0
_BACKBONE, _EPOCHS = "timm/mobilenetv2_100.ra_in1k", 8
_CLASSIFIER = "classifier."

# A face classifier's arrays and settings, and whether it is right on each face that it was not trained on.
_Classifier = tuple[Arrays, dict[str, Any], Bools]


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
        images, labels = _labelled_faces(self)
        crops, _ = _faces(self, images)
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
        (images, labels), chosen = _labelled_faces(self), self.task.imagefair
        crops, boxes = _faces(self, images)
        if chosen.backbone or chosen.epochs:
            arrays, settings, right = self._fine_tune(crops, labels, images.digests)
        else:
            arrays, settings, right = self._probe(images, boxes, labels)
        accuracy = proportion(right.sum(), len(right))
        measured = f"{percent(float(accuracy.value))} (95% interval {percent_span(accuracy.interval())})"
        report = FitReport(
            settings=settings | {"face_accuracy": float(accuracy.value), "face_accuracy_interval": accuracy.interval()},
            images_seen={"face": len(crops)},
            findings=[
                f"The face classifier is right on {measured} of {len(right):,} faces that it was not trained on."
            ],
        )
        references = _given_references(self) if "reference" in self.options else _mean_faces(crops, labels)
        return Fit(OtherFaces(arrays | {"references": references}, settings), report)

    def _probe(self, images: ImageSet, boxes: Ints, labels: Ints) -> _Classifier:
        source = find_encoder(self.task.imagefair.encoder or EncoderSubject.default_model)
        address, weights = address_of(source.name, source.revision), source.fingerprint
        # A copy would stay in the fit when its twin is left out.
        rows = np.array(sorted({digest: row for row, digest in enumerate(images.digests)}.values()))
        if len(set(labels[rows])) < len(self.task.groups):
            raise UnskewError("One group's faces are all copies of another group's. Correct the labels in --faces.")
        device, boxes = self.model.runtime.device, boxes[rows]

        def plan(_: object, dtype: torch.dtype) -> ImageWork:
            import torch

            encode = FaceEncoder(address, weights, torch.device(device), dtype)
            return ImageWork(
                lambda image, position: faces.portrait(image, boxes[position]),
                lambda portraits: [{"embedding": row} for row in encode(portraits)],
                _FACES_AT_ONCE,
            )

        recipe = ["face embedding", weights]
        found = self.model.map_images(images.take(rows), recipe, plan, exact=False, label="Encoding faces")
        probe = fit_group_reader(np.array([each["embedding"] for each in found]), labels[rows], _PROBE_PENALTY)
        arrays = {"probe_weight": np.array(probe.weight, np.float32, order="C"), "probe_bias": probe.bias}
        return arrays, {"encoder": address, "fingerprint": weights}, probe.held_out.argmax(axis=1) == labels[rows]

    def _fine_tune(self, crops: Any, labels: Ints, digests: list[bytes]) -> _Classifier:
        name, epochs = self.task.imagefair.backbone or _BACKBONE, self.task.imagefair.epochs or _EPOCHS
        backbone, groups = open_repository(name, ["config.json"]), len(self.task.groups)
        architecture = read_json(backbone.folder / "config.json")["architecture"]
        held_out = assign_folds(labels, digests, 5, self.seed) == 0

        def train(_: object, __: object) -> Arrays:
            import torch

            from unskew.kinds.detect.methods import face_classifier

            device, kept = torch.device(self.model.runtime.device), ~held_out
            state = face_classifier.train(backbone, crops[kept], labels[kept], groups, epochs, self.seed, device)
            model = face_classifier.restore(architecture, groups, state)
            return state | {"right": face_classifier.classify(model, crops[held_out]) == labels[held_out]}

        weights, seen = fingerprint(backbone.weights("model.safetensors")), make_key([d.hex() for d in digests]).hex()
        recipe = ["face classifier", weights, epochs, self.seed, labels.tolist(), seen]
        state = self.model.remember(recipe, train, exact=True)
        right, settings = state.pop("right"), {"architecture": architecture, "backbone": name, "epochs": epochs}
        return {_CLASSIFIER + name: array for name, array in state.items()}, settings, right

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
        import torch

        super().load(device)
        if "encoder" in self.settings:
            self._encode = FaceEncoder(self.settings["encoder"], self.settings["fingerprint"], device, torch.float32)
            return
        from unskew.kinds.detect.methods import face_classifier

        state = {name.removeprefix(_CLASSIFIER): a for name, a in self.arrays.items() if name.startswith(_CLASSIFIER)}
        model = face_classifier.restore(self.settings["architecture"], len(self._references), state)
        self._classify = partial(face_classifier.classify, model)

    def _groups(self, image: Image.Image, boxes: list[faces.Box]) -> Ints:
        if "encoder" not in self.settings:
            return self._classify(np.stack([np.asarray(faces.crop(image, box)) for box in boxes]))
        batches = in_batches((faces.portrait(image, box) for box in boxes), _FACES_AT_ONCE)
        embeddings = np.concatenate([self._encode(portraits) for portraits in batches])
        return np.asarray((embeddings @ self.arrays["probe_weight"].T + self.arrays["probe_bias"]).argmax(axis=1))

    def images(self, image: Image.Image) -> list[Image.Image]:
        if not (boxes := self._find(image)):
            return [image]
        groups, count = self._groups(image, boxes), len(self._references)
        # With more than two groups there is no opposite face, so each of the others takes a turn.
        turns = [[self._references[(group + turn) % count] for group in groups] for turn in range(1, count)]
        return [image, *(faces.paste(image, list(zip(boxes, turn, strict=True))) for turn in turns)]


def _faces(method: DetectMethod, images: ImageSet) -> tuple[Any, Ints]:
    """Each image's largest face, as a crop and as a box. A photo cropped too tightly for MTCNN is taken whole."""
    faces.require_mtcnn()

    def plan(_: object, __: object) -> ImageWork:
        find = faces.FaceFinder()

        def prepare(image: Image.Image, _: int) -> Arrays:
            boxes = find(image)
            crop = faces.crop(image, boxes[0]) if boxes else image.resize((faces.CROP_SIZE,) * 2)
            return {"crop": np.array(crop), "box": np.array(boxes[0] if boxes else (0, 0, *image.size))}

        return ImageWork(prepare, lambda batch: batch, 8)

    found = list(method.model.map_images(images, "largest face", plan, exact=True, label="Finding faces"))
    return np.stack([each["crop"] for each in found]), np.stack([each["box"] for each in found])


def _labelled_faces(method: DetectMethod) -> tuple[ImageSet, Ints]:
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
    return read_images(rows.take(chosen).images()), labels[chosen]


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
    return _faces(method, read_images([ImageRef(str(paths[group]), paths[group]) for group in sorted(paths)]))[0]
