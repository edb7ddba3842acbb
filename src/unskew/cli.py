"""The command line. It only parses and prints."""

import atexit
import gc
import logging
import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import unskew
from unskew.errors import UnskewError
from unskew.options import DEFAULT_DETECTOR, DEFAULT_ENCODER, LOCAL_RAY, Level, Precision, Recipe, Split, Swap
from unskew.text import counted, printable

app = typer.Typer(
    help="Measure, trace and remove bias in vision-language models.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_DATA_HELP = "A table of images and labels, a folder in a known layout, shards, or hf://datasets/OWNER/NAME."
_BOUND = "[FIGURE=]N"
_CHECK_FAILED = 3

Task = Annotated[str, Argument(metavar="TASK", help="A TOML file, or the name of a built-in task such as waterbirds.")]
Data = Annotated[str, Option("--data", metavar="DATA", help=_DATA_HELP)]
OptionalData = Annotated[str | None, Option("--data", metavar="DATA", help=_DATA_HELP)]
Read = Annotated[
    list[str] | None,
    Option(
        metavar="KEY=VALUE",
        help="Name what would otherwise be recognised, such as path=COLUMN, prediction=COLUMN, split=COLUMN, "
        "test=FOLDER, unknown=CODE, sheet=NAME or encoding=NAME; may be repeated.",
    ),
]
Folder = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder for the result and its report.")]
File = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")]
Model = Annotated[
    str | None,
    Option(
        help="A hub or open_clip name, a folder or checkpoint, or a folder that fix wrote.  "
        f"[default: {DEFAULT_ENCODER}, or {DEFAULT_DETECTOR} for detection]"
    ),
]
Limit = Annotated[int | None, Option(metavar="N", help="Use a seeded sample of N images, equally from each group.")]
Seed = Annotated[int, Option(metavar="N", help="Seeds every random choice.")]
Device = Annotated[str, Option(help="cpu, cuda, cuda:N or mps.")]
PrecisionOption = Annotated[Precision, Option(help="auto is reduced where the hardware gains from it.")]
Ray = Annotated[
    str | None,
    Option(metavar="[ADDRESS]", help="Run the model on this Ray cluster, or with no address on a local one."),
]
EmbedImages = Annotated[bool, Option("--embed-images", help="Put the example images' pixels into the report.")]
Uses = Annotated[Level | None, Option(help="What fitting may see.  [default: the most the data offers]")]
Captions = Annotated[str | None, Option(metavar="DATA", help="For search: captioned images, to measure recall@5.")]
Faces = Annotated[str | None, Option(metavar="DATA", help="For ImageFair: a table of labelled face photos.")]
References = Annotated[
    list[str] | None, Option(metavar="GROUP=FILE", help="For ImageFair: each group's reference face.")
]
FailUnder = Annotated[
    list[str] | None,
    Option(metavar=_BOUND, help="Exit with status 3 if the worst group's accuracy or a recall is under N."),
]
FailOver = Annotated[
    list[str] | None, Option(metavar=_BOUND, help="Exit with status 3 if the gap, MaxSkew or BiasVL is over N.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace the output file even if it was edited. An input is never replaced.")
]


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"unskew {unskew.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_version, help="Show the version and exit.")] = False,
) -> None:
    pass


@app.command()
def audit(
    task: Task,
    data: Data,
    output: Folder,
    read: Read = None,
    model: Model = None,
    predictions: Annotated[Path | None, Option(help="Score this file's predictions, with no model.")] = None,
    captions: Captions = None,
    fail_under: FailUnder = None,
    fail_over: FailOver = None,
    split: Annotated[Split, Option(help="The split to score.")] = "test",
    limit: Limit = None,
    seed: Seed = 0,
    device: Device = "auto",
    precision: PrecisionOption = "auto",
    ray: Ray = None,
    embed_images: EmbedImages = False,
) -> None:
    """Measure a model's bias on labelled images."""
    _show(unskew.audit(**locals()), output)


@app.command()
def trace(
    task: Task,
    data: Data,
    output: Folder,
    read: Read = None,
    model: Model = None,
    intervention: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="mask, replace, both, counterfactual, resample or null; may be repeated.  "
            "[default: all that the task and data allow]",
        ),
    ] = None,
    component: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="image, text, fusion-image, fusion-text or both; may be repeated."),
    ] = None,
    sweep: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="depth, layers, heads or output; may be repeated.  [default: depth, and an estimate for each head]",
        ),
    ] = None,
    swap: Annotated[Swap, Option(help="What is swapped: heads' outputs, attention weights or MLPs.")] = "heads",
    screen: Annotated[
        int | None, Option(metavar="N", help="Estimate every head from gradients, and patch the best N exactly.")
    ] = None,
    neurons: Annotated[
        list[str] | None, Option(metavar="COMPONENT:LAYER:N,N", help="Patch these neurons; may be repeated.")
    ] = None,
    attribute: Annotated[
        str | None, Option(metavar="COLUMN", help="The attribute to trace, if the task has several.")
    ] = None,
    split: Annotated[Split, Option(help="The split to trace on.")] = "test",
    limit: Limit = None,
    seed: Seed = 0,
    device: Device = "auto",
    precision: PrecisionOption = "auto",
    ray: Ray = None,
    embed_images: EmbedImages = False,
) -> None:
    """Find the parts of a model that carry its bias."""
    _show(unskew.trace(**locals()), output)


@app.command()
def fix(
    task: Task,
    output: Folder,
    data: OptionalData = None,
    read: Read = None,
    model: Model = None,
    method: Annotated[str | None, Option(metavar="NAME", help="The way to remove the bias, such as tod.")] = None,
    uses: Uses = None,
    captions: Captions = None,
    faces: Faces = None,
    reference: References = None,
    fail_under: FailUnder = None,
    fail_over: FailOver = None,
    limit: Limit = None,
    seed: Seed = 0,
    device: Device = "auto",
    precision: PrecisionOption = "auto",
    ray: Ray = None,
    embed_images: EmbedImages = False,
) -> None:
    """Remove a model's bias, and compare before and after."""
    _show(unskew.fix(**_with_references(locals())), output)


@app.command()
def compare(
    task: Task,
    data: Data,
    output: Folder,
    read: Read = None,
    model: Model = None,
    against: Annotated[
        str | None, Option(metavar="MODEL", help="Compare with this second model, and fit nothing.")
    ] = None,
    method: Annotated[list[str] | None, Option(metavar="NAME", help="Run only this method; may be repeated.")] = None,
    uses: Uses = None,
    captions: Captions = None,
    faces: Faces = None,
    reference: References = None,
    limit: Limit = None,
    seed: Seed = 0,
    device: Device = "auto",
    precision: PrecisionOption = "auto",
) -> None:
    """Put every way of removing the bias in one table and chart."""
    _show(unskew.compare(**_with_references(locals())), output)


@app.command()
def predict(
    fixed: Annotated[Path, Argument(metavar="DIR", help="A folder that fix wrote.")],
    images: Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...", help="Folders are searched to any depth.")],
    output: File,
    query: Annotated[
        list[str] | None, Option(metavar="TEXT", help="For search: rank by this; may be repeated.")
    ] = None,
    threshold: Annotated[
        float | None, Option(help="For a detector: the lowest score.  [default: the fix's own]")
    ] = None,
    model: Annotated[str | None, Option(help="The fix's base model, if it has moved.")] = None,
    device: Device = "auto",
    precision: PrecisionOption = "auto",
    ray: Ray = None,
    overwrite: Overwrite = False,
) -> None:
    """Apply a fixed model to new images."""
    predictions = unskew.predict(**locals())
    typer.echo(printable(f"Wrote {counted(len(predictions), 'prediction')} to {output}"), err=True)


@app.command()
def init(
    output: File,
    data: OptionalData = None,
    read: Read = None,
    target: Annotated[str | None, Option(metavar="COLUMN", help="The column to predict.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draft a task file from a table's columns."""
    unskew.init(**locals())
    typer.echo(printable(f"Wrote {output}. It is a draft: read its comments, and edit it before use."))


@app.command()
def describe(
    task: Task,
    output: File,
    llm: Annotated[str, Option(metavar="MODEL", help="A chat model: a hub name or folder, or its name at --endpoint.")],
    endpoint: Annotated[
        str | None, Option(metavar="URL", help="An OpenAI-compatible server. Its key is read from UNSKEW_API_KEY.")
    ] = None,
    recipe: Annotated[
        Recipe, Option(help="attributes also finds other details to mix into the texts.")
    ] = "descriptions",
    count: Annotated[int, Option(min=1, metavar="N", help="Descriptions for each value.")] = 50,
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Have a language model describe a task's classes and attributes."""
    unskew.describe(**locals())
    typer.echo(printable(f"Wrote {output}. Read it, and correct or remove any description that is untrue."))


@app.command()
def cache(clear: Annotated[bool, Option("--clear", help="Delete every entry.")] = False) -> None:
    """Show or clear the cache."""
    from unskew.engine.cache import Cache, cache_folder

    store = Cache()
    if clear:
        store.clear()
    entries, size = store.usage()
    typer.echo(printable(f"{cache_folder()}: {entries:,} entries, {size / 1e6:,.0f} MB"))


def _with_references(arguments: dict[str, Any]) -> dict[str, Any]:
    pairs = (pair.partition("=") for pair in arguments["reference"] or ())
    return arguments | {"reference": {group: file for group, _, file in pairs}}


def _with_ray_address(arguments: list[str]) -> list[str]:
    """typer has no option whose value is optional."""
    return [
        f"--ray={LOCAL_RAY}" if word == "--ray" and not re.fullmatch(r"auto|local|ray://.+|[^/]+:\d+", after) else word
        for word, after in zip(arguments, [*arguments[1:], ""], strict=False)
    ]


def _show(result: "unskew.Result", folder: Path) -> None:
    from unskew.report.terminal import show

    show(result, folder)
    if not getattr(result, "passed", True):
        raise typer.Exit(_CHECK_FAILED)


class _Echo(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


def main() -> None:
    # The hub's advice on tokens and retries would bury the one message that matters.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    # Searching torch's objects for cycles, as they are imported and again at exit, takes about a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    log = logging.getLogger("unskew")
    log.setLevel(logging.INFO)
    log.handlers = [_Echo()]
    try:
        app(_with_ray_address(sys.argv[1:]))
    except (UnskewError, OSError) as error:
        typer.echo(printable(f"Error: {error}"), err=True)
        sys.exit(1)
