"""Every option that all kinds of task share, declared once for the command and for Python.

The verbs in `api` annotate their parameters with these, and `cli` builds its commands from the verbs. Nothing slow is
imported here, so that `unskew --help` is quick.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

Level = Literal["text", "unlabelled", "labels"]
Decision = Literal["better", "unclear", "worse", "untested"]
Split = Literal["train", "validation", "test", "all"]
Recipe = Literal["descriptions", "attributes"]
Swap = Literal["heads", "weights", "mlp"]
Format = Literal["onnx", "transformers", "numpy"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]
PathInput = str | PathLike[str]
Names = str | Iterable[str] | None
Bounds = float | str | Mapping[str, float] | Iterable[str] | None
"""A number for the usual figure, or for each figure `NAME=NUMBER`."""

DEFAULT_DETECTOR = "google/owlvit-base-patch32"
DEFAULT_ENCODER = "timm/resnet50_clip.openai"
LOCAL_RAY = "local"


@dataclass(frozen=True)
class Option:
    """What a parameter means, and how the command line takes it."""

    help: str
    metavar: str | None = None
    parsed_as: Any = str
    """Its type on the command line. `list[str]` is an option that may be repeated."""
    positional: bool = False
    required: bool = False
    """Whether the command needs it although Python does not."""


@dataclass(frozen=True)
class KindOption:
    """An option that belongs to a kind of task, and is refused with any other."""

    name: str
    verbs: tuple[str, ...]
    option: Option


@dataclass(frozen=True)
class Hardware:
    """Where and how a model is asked to run."""

    device: str = "auto"
    precision: Precision = "auto"
    ray: str | None = None
    """A cluster's address, or LOCAL_RAY."""
    unloads: bool = False
    """Whether an encoder leaves memory after each use."""

    @classmethod
    def of(cls, device: str, precision: Precision, ray: bool | str | None = None) -> "Hardware":
        return cls(device, precision, LOCAL_RAY if ray is True else ray or None)


BEST_AT_HAND = Hardware()


def repeated(help: str, metavar: str = "NAME") -> Option:
    return Option(f"{help} May be repeated.", metavar, list[str])


COMPARED_PREDICTIONS = repeated("Set this file's predictions against the first one's, with no model.", "[NAME=]FILE")

Task = Annotated[
    Any, Option("A TOML file, or the name of a built-in task such as waterbirds.", "TASK", positional=True)
]
Data = Annotated[
    Any,
    Option("A table of images and labels, a folder in a known layout, shards, or hf://datasets/OWNER/NAME.", "DATA"),
]
Read = Annotated[
    Mapping[str, Any] | Names,
    repeated(
        "Name what would otherwise be recognised, such as path=COLUMN, prediction=COLUMN, split=COLUMN, test=FOLDER, "
        "unknown=CODE, sheet=NAME or encoding=NAME.",
        "KEY=VALUE",
    ),
]
Model = Annotated[
    Any,
    Option(
        "A hub or open_clip name, a folder or checkpoint, an installed plug-in, or a folder that fix wrote.", "MODEL"
    ),
]
Embedded = Annotated[
    Any,
    Option("The model's embedding of each row's image, as .npy or Parquet. No image is then opened.", "FILE", Path),
]
Folder = Annotated[PathInput | None, Option("The folder for the result and its report.", "DIR", Path, required=True)]
File = Annotated[PathInput | None, Option("The file to write.", "FILE", Path, required=True)]
Scored = Annotated[Split, Option("The split to score.", parsed_as=Split)]
Limit = Annotated[int | None, Option("Use a seeded sample of N images, equally from each group.", "N", int)]
Seed = Annotated[int, Option("Seeds every random choice.", "N", int)]
Device = Annotated[str, Option("cpu, cuda, cuda:N or mps.", "NAME")]
Rounding = Annotated[Precision, Option("auto is reduced where the hardware gains from it.", parsed_as=Precision)]
Ray = Annotated[
    bool | str | None, Option("Run the model on this Ray cluster, or with no address on a local one.", "[ADDRESS]")
]
EmbedImages = Annotated[bool, Option("Put the example images' pixels into the report.", parsed_as=bool)]
Uses = Annotated[
    Level | None, Option("What fitting may see. The default is the most that the data offers.", None, Level)
]
Measure = Annotated[
    Any, repeated("Also report your own measure: an installed one, or one such as sklearn.metrics:accuracy_score.")
]
FailUnder = Annotated[Bounds, repeated("Fail, with exit status 3, if an accuracy or recall is under N.", "[FIGURE=]N")]
FailOver = Annotated[Bounds, repeated("Fail, with exit status 3, if a gap or bias is over N.", "[FIGURE=]N")]
Overwrite = Annotated[bool, Option("Replace the output even if it was edited. An input is never replaced.", None, bool)]
