"""A fixed classifier as an ONNX graph, a folder for transformers, or arrays to apply to embeddings."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unskew.arrays import Arrays, Floats
from unskew.errors import UnskewError
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.model import ClassifySubject
from unskew.kinds.classify.multilabel.stored import label_fixes
from unskew.options import Format
from unskew.results.card import Exported
from unskew.stats.scores import softmax
from unskew.workflow.example import OPEN_IMAGES, example_source, trial_images

if TYPE_CHECKING:
    from torch import Tensor

    from unskew.models.closed_set import ClosedSetClassifier

_CLASSES = 'classes = json.loads((folder / "classes.json").read_text(encoding="utf-8"))\n'
_RUN_ONNX = """\
session = onnxruntime.InferenceSession(folder / "model.onnx")


def scores(images):
    return session.run(["scores"], {"pixel_values": pixel_values(images)})[0]
"""
_RUN_WHOLE = """\
processor = AutoImageProcessor.from_pretrained(folder)
model = AutoModelForImageClassification.from_pretrained(folder)


@torch.no_grad()
def scores(images):
    return model(**processor(images, return_tensors="pt")).logits.softmax(dim=1).numpy()
"""
_RUN_ENCODER = """\
processor = AutoImageProcessor.from_pretrained(folder)
encoder = AutoModel.from_pretrained(folder)


@torch.no_grad()
def scores(images):
    pooled = encoder(**processor(images, return_tensors="pt")).pooler_output.numpy()
    return scores_of_embeddings(pooled{projection})
"""
_APPLY = """\
fix = dict(np.load(folder / "fix.npz"))


def scores_of_embeddings(embeddings):
    x = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    return np.hstack([shares(x, f"{{head}}/") for head in range({heads})])


def shares(x, head):
{hidden}    rows = x @ fix[head + "weight"].T + fix[head + "bias"]
    logits = np.maximum.reduceat(rows, fix[head + "first_rows"], axis=1)  # each class's best row
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
"""
_HIDDEN = {
    None: "",
    "relu": '    x = np.maximum(x @ fix[head + "relu_weight"].T + fix[head + "relu_bias"], 0)\n',
    "cos": '    x = np.cos(x @ fix[head + "cos_weight"].T + fix[head + "cos_bias"])\n',
}
_MAIN = """\
if __name__ == "__main__":
    {read}
    for name, row in {rows}:
        print(name, {answer})
"""


class _Export:
    """A fix's classifiers, of which a multi-label fix has one for each label, and what their forms share."""

    def __init__(self, subject: ClassifySubject, folder: Path) -> None:
        assert subject.fixed is not None
        self.subject, self.folder = subject, folder
        labels = label_fixes(subject.fixed)
        self.heads = [Classifier.from_arrays(each.arrays) for each in labels.values() or [subject.fixed]]
        self.classes, self._multi_label = subject.fixed.manifest.classes, bool(labels)
        (folder / "classes.json").write_text(json.dumps(self.classes, ensure_ascii=False), encoding="utf-8")

    def finished(self, about: str, needs: str, *pieces: str, library: str | None = None) -> Exported:
        """For an example that defines `scores(images)`, or with no `library` only `scores_of_embeddings`."""
        answer = "dict(zip(classes, row.tolist()))" if self._multi_label else "classes[row.argmax()], row.max()"
        read, rows = (
            (OPEN_IMAGES, "zip(sys.argv[1:], scores(images))")
            if library
            else ("embeddings = np.load(sys.argv[1])", "enumerate(scores_of_embeddings(embeddings))")
        )
        decides = "each label's highest decides it" if self._multi_label else "the highest decides"

        def difference(example: dict[str, Any]) -> float:
            images, read_images = trial_images()
            embeddings = self.subject.session.images(read_images, exact=True)
            ours = np.hstack([softmax(head.logits(embeddings)) for head in self.heads])
            theirs = example["scores"](images) if library else example["scores_of_embeddings"](embeddings)
            return float(np.abs(_log(ours) - _log(theirs)).max())

        return Exported(
            f"{about} The scores are those of `unskew predict`, in the order of `classes.json`, and {decides}.",
            example_source(_CLASSES + pieces[0], *pieces[1:], _MAIN.format(read=read, rows=rows, answer=answer)),
            needs,
            difference,
            library,
        )

    def save_arrays(self, more: Arrays) -> str:
        """Write fix.npz, and return the Python that applies it."""
        arrays: dict[str, Any] = dict(more)
        for index, head in enumerate(self.heads):
            own = head.arrays | {"first_rows": np.flatnonzero(np.diff(head.row_class, prepend=-1))}
            arrays |= {f"{index}/{name}": array for name, array in own.items() if name != "row_class"}
        np.savez(self.folder / "fix.npz", **arrays)
        hidden = self.heads[0].hidden
        return _APPLY.format(heads=len(self.heads), hidden=_HIDDEN[hidden.activation if hidden else None])


def _log(scores: Floats) -> Floats:
    return np.asarray(np.log(scores.clip(1e-30)))


def to_onnx(subject: ClassifySubject, folder: Path) -> Exported:
    import torch

    from unskew.models.exporting.image_encoders import image_encoder
    from unskew.models.exporting.onnx import save_onnx

    export, encoder = _Export(subject, folder), image_encoder(subject.session.source)
    preprocessing, heads = encoder.save_preprocessing(folder), [_in_torch(head) for head in export.heads]

    def scores(pixels: Tensor) -> Tensor:
        embeddings = encoder.embed(pixels)
        return torch.cat([head(embeddings) for head in heads], dim=1)

    save_onnx(encoder.module, scores, encoder.pixels, ["scores"], folder)
    shape = " × ".join(map(str, ["images", *encoder.pixels.shape]))
    about = f"`model.onnx` maps `pixel_values` (float32, {shape}) to `scores` (images × {len(export.classes)})."
    needs = "onnxruntime pillow" + " transformers torch torchvision" * ("Processor" in preprocessing)
    return export.finished(about, needs, preprocessing, _RUN_ONNX, library="onnx")


def _in_torch(classifier: Classifier) -> Callable[[Tensor], Tensor]:
    import torch
    import torch.nn.functional as F

    # Each class's rows, with its last repeated to fill the table, so that one maximum serves all classes.
    counts = np.bincount(classifier.row_class)
    offsets = np.minimum(np.arange(counts.max()), counts[:, None] - 1)
    rows = torch.tensor((np.cumsum(counts) - counts)[:, None] + offsets)
    arrays = {name: torch.tensor(array, dtype=torch.float32) for name, array in classifier.arrays.items()}

    def scores(x: Tensor) -> Tensor:
        if classifier.hidden is not None:
            name = classifier.hidden.activation
            x = getattr(torch, name)(F.linear(x, arrays[f"{name}_weight"], arrays[f"{name}_bias"]))
        return F.linear(x, arrays["weight"], arrays["bias"])[:, rows].amax(dim=2).softmax(dim=1)

    return scores


def to_transformers(subject: ClassifySubject, folder: Path) -> Exported:
    from unskew.models.exporting.image_encoders import image_encoder

    export, encoder = _Export(subject, folder), image_encoder(subject.session.source)
    if encoder.classifier is not None:
        _save_whole(encoder.classifier, export)
        about = 'The fix is the model\'s last layer, so `pipeline("image-classification", folder)` runs it too.'
        pieces = [_RUN_WHOLE]
    else:
        assert encoder.save_for_transformers is not None
        more = encoder.save_for_transformers(folder)
        steps = ' @ fix["projection"]' * ("projection" in more) + ' + fix["projection_bias"]' * (len(more) == 2)
        about = (
            "`AutoModel` loads the image encoder, and `fix.npz` holds the fixed classifier that follows it. None of "
            "transformers' classifiers scales an embedding to unit length, so that last step is a few lines of NumPy."
        )
        pieces = [export.save_arrays(more), _RUN_ENCODER.format(projection=steps)]
    needs = "transformers torch torchvision pillow" + " timm" * ("timm_wrapper" in (folder / "config.json").read_text())
    return export.finished(about, needs, *pieces, library="transformers")


def _save_whole(loaded: ClosedSetClassifier, export: _Export) -> None:
    """Put the fix in the place of an ordinary classifier's last layer."""
    import torch

    head, *others = export.heads
    if others or loaded.last_layer is None or head.hidden is not None or len(head.weight) != head.classes:
        raise UnskewError("This fix is more than a new last layer, which transformers cannot hold. Use --to onnx.")
    layer = torch.nn.Linear(*head.weight.shape[::-1])
    layer.load_state_dict({"weight": torch.tensor(head.weight / loaded.length), "bias": torch.tensor(head.bias)})
    loaded.model.set_submodule(loaded.last_layer, layer)
    config = loaded.model.config
    config.id2label = dict(enumerate(export.classes))
    config.label2id = {name: index for index, name in enumerate(export.classes)}
    loaded.processor.save_pretrained(export.folder)
    loaded.model.save_pretrained(export.folder)


def to_numpy(subject: ClassifySubject, folder: Path) -> Exported:
    if subject.session.head is not None:
        raise UnskewError("An ordinary classifier has no embeddings to apply arrays to. Use --to onnx or transformers.")
    export = _Export(subject, folder)
    about = "`fix.npz` holds the fixed classifier alone, to apply to the base model's image embeddings."
    return export.finished(about, "numpy", export.save_arrays({}))


EXPORTS: dict[Format, Callable[[Any, Path], Exported]] = {
    "onnx": to_onnx, "transformers": to_transformers, "numpy": to_numpy
}  # fmt: skip
