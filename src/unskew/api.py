"""The verbs. Their signatures are also the command's options, so each imports what it needs only when it runs.

`**options` takes those that belong to a kind of task, such as `predictions` or `captions`.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast, get_args

from unskew import options as o
from unskew import registry
from unskew.errors import UnskewError
from unskew.options import Names, Option, repeated

if TYPE_CHECKING:
    import pandas as pd

    from unskew.job import Job
    from unskew.public import Audit, Comparison, Fix, Trace


def audit(
    task: o.Task,
    data: o.Data,
    *,
    output: o.Folder = None,
    read: o.Read = None,
    model: o.Model = None,
    embeddings: o.Embedded = None,
    measure: o.Measure = None,
    fail_under: o.FailUnder = None,
    fail_over: o.FailOver = None,
    split: o.Scored = "test",
    limit: o.Limit = None,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    precision: o.Rounding = "auto",
    ray: o.Ray = None,
    embed_images: o.EmbedImages = False,
    **options: Any,
) -> "Audit":
    """Measure a model's bias on labelled images.

    In Python the task can also be a dict, the data a DataFrame, and the model a loaded one or a fix's result. The
    result's `passed` says whether the bounds of `fail_under` and `fail_over` held.
    """
    job = _job("audit", locals())
    dataset = job.read_data()
    return cast("Audit", job.finish(job.kind.audit(job.task, dataset, job.run), dataset))


def trace(
    task: o.Task,
    data: o.Data,
    *,
    output: o.Folder = None,
    read: o.Read = None,
    model: o.Model = None,
    intervention: Annotated[
        Names,
        repeated(
            "matched, mask, replace, both, counterfactual, resample or null. The default depends on the task and data."
        ),
    ] = None,
    component: Annotated[
        Names, repeated("image, text, both, fusion-image, fusion-text, connector, language-image or language-text.")
    ] = None,
    sweep: Annotated[
        Names, repeated("depth, layers, heads or output. The default is depth, with estimated heads.")
    ] = None,
    swap: Annotated[o.Swap, Option("Swap heads' outputs, attention weights or MLPs.", None, o.Swap)] = "heads",
    screen: Annotated[int | None, Option("Estimate every head, and patch the best N exactly.", "N", int)] = None,
    neurons: Annotated[Names, repeated("Patch these neurons.", "COMPONENT:LAYER:N,N")] = None,
    split: o.Scored = "test",
    limit: o.Limit = None,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    precision: o.Rounding = "auto",
    ray: o.Ray = None,
    embed_images: o.EmbedImages = False,
    **options: Any,
) -> "Trace":
    """Find the parts of a model that carry its bias, by causal mediation analysis."""
    job = _job("trace", locals())
    from unskew.tracing.choices import TraceOptions
    from unskew.workflow.run import as_list

    if job.kind.trace is None:
        raise UnskewError(f"`trace` does not take a task of kind {job.task.kind!r}.")
    interventions, components, sweeps, sites = (
        tuple(as_list(each)) for each in (intervention, component, sweep, neurons)
    )
    chosen, dataset = TraceOptions(interventions, components, sweeps, sites, swap, screen), job.read_data()
    return cast("Trace", job.finish(job.kind.trace(job.task, dataset, job.run, chosen), dataset))


def fix(
    task: o.Task,
    data: o.Data = None,
    *,
    output: o.Folder = None,
    read: o.Read = None,
    model: o.Model = None,
    embeddings: o.Embedded = None,
    method: Annotated[Any, Option("The way to remove the bias, such as tod.", "NAME")] = None,
    uses: o.Uses = None,
    measure: o.Measure = None,
    fail_under: o.FailUnder = None,
    fail_over: o.FailOver = None,
    limit: o.Limit = None,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    precision: o.Rounding = "auto",
    ray: o.Ray = None,
    embed_images: o.EmbedImages = False,
    **options: Any,
) -> "Fix":
    """Remove a model's bias, and test the fix on images that it did not see.

    The result's `decision` says whether the fixed model is better than the unfixed one, and the bounds of
    `fail_under` and `fail_over` apply to the fixed one. In Python, `method` can also be a class of your own.
    """
    job = _job("fix", locals())
    dataset = None if data is None else job.read_data()
    fields = job.kind.trial(job.task, dataset, job.run).fix(job.kind.methods)
    return cast("Fix", job.finish(job.kind.results["fix"](**fields), dataset))


def compare(
    task: o.Task,
    data: o.Data,
    *,
    output: o.Folder = None,
    read: o.Read = None,
    model: o.Model = None,
    embeddings: o.Embedded = None,
    against: Annotated[Any, Option("Compare with this second model, and fit nothing.", "MODEL")] = None,
    method: Annotated[Any, repeated("Run only this method.")] = None,
    uses: o.Uses = None,
    measure: o.Measure = None,
    limit: o.Limit = None,
    seed: o.Seed = 0,
    seeds: Annotated[
        int | str | Iterable[int] | None,
        Option("Fit each method with N seeds, from --seed on, or with those listed, as in 3,7,11.", "N"),
    ] = None,
    device: o.Device = "auto",
    precision: o.Rounding = "auto",
    **options: Any,
) -> "Comparison":
    """Score every way of removing the bias, two models, or several files of predictions, on the same images."""
    job = _job("compare", locals())
    dataset = job.read_data()
    return cast("Comparison", job.finish(job.kind.compare(job.task, dataset, job.run), dataset))


def pick(
    task: o.Task,
    data: o.Data,
    *,
    count: Annotated[int, Option("How many images to pick.", "N", int)] = 10,
    output: Annotated[
        o.PathInput | None, Option("The CSV file to write. Its page goes beside it.", "FILE", Path, required=True)
    ] = None,
    read: o.Read = None,
    model: o.Model = None,
    embeddings: o.Embedded = None,
    limit: Annotated[int | None, Option("Choose among a seeded sample of N unlabelled images.", "N", int)] = None,
    seed: o.Seed = 0,
    device: o.Device = "auto",
    precision: o.Rounding = "auto",
    ray: o.Ray = None,
    embed_images: Annotated[bool, Option("Put the images' pixels into the page.", parsed_as=bool)] = False,
    overwrite: o.Overwrite = False,
    **options: Any,
) -> "pd.DataFrame":
    """Choose the images most worth labelling next, and write a table and a page to label them in.

    In Python it returns the table. Once that is filled in, give it to `fix` or the next `pick` as one of `labels`.
    """
    given = dict(locals())
    job = _job("pick", given | {"output": None})  # the output is no result's folder
    from unskew.workflow.picking import Picking

    if job.kind.pick is None:
        raise UnskewError(f"`pick` does not take a task of kind {job.task.kind!r}.")
    picking = Picking(given, list(job.task.columns))
    return picking.finish(job.kind.pick(job.task, job.read_data(), job.run, count))


def predict(
    fixed: Annotated[
        Any, Option("A folder that fix wrote, or a task for an unfixed model.", "DIR_OR_TASK", positional=True)
    ],
    images: Annotated[Any, Option("Folders are searched to any depth.", "IMAGE_OR_FOLDER", list[Path], True)] = None,
    *,
    output: o.File = None,
    data: Annotated[Any, Option("A table or shards that list the images, in place of those.", "DATA")] = None,
    read: o.Read = None,
    embeddings: o.Embedded = None,
    model: Annotated[Any, Option("The model for a task, or a fix's base model if that has moved.", "MODEL")] = None,
    device: o.Device = "auto",
    precision: o.Rounding = "auto",
    ray: o.Ray = None,
    overwrite: o.Overwrite = False,
    **options: Any,
) -> "pd.DataFrame":
    """Apply a fixed model, or an unfixed one with a task, to new images.

    In Python `fixed` can also be a fix's result or a task's dict, and the images PIL images, arrays, tensors, bytes or
    open files. With `embeddings` the images serve only as names, and may be left out. For repeated calls,
    keep a `Predictor`.
    """
    from unskew.predictor import Predictor

    with Predictor(fixed, model=model, device=device, precision=precision, ray=ray) as predictor:
        return predictor(
            images, data=data, read=read, embeddings=embeddings, output=output, overwrite=overwrite, **options
        )


def export(
    fixed: Annotated[Any, Option("A folder that fix wrote.", "DIR", Path, positional=True)],
    *,
    to: Annotated[
        o.Format | None, Option("The default is onnx, or the only form that the fix has.", None, o.Format)
    ] = None,
    output: Annotated[o.PathInput, Option("The folder to write.", "FOLDER", Path)],
    model: Annotated[Any, Option("The fix's base model, if it has moved.", "MODEL")] = None,
    overwrite: o.Overwrite = False,
) -> Path:
    """Write a fixed model that runs without unskew, with a model card that holds its audit.

    In Python `fixed` can also be a fix's result, and the folder's path is returned.
    """
    from unskew.exporter import export_fix

    return export_fix(fixed, to, output, model, overwrite=overwrite)


def init(
    data: o.Data = None,
    *,
    output: o.File = None,
    kind: Annotated[str | None, Option("classify, search, detect or ask. By default the data decides.", "KIND")] = None,
    attribute: Annotated[Names, repeated("A column whose groups are compared.", "COLUMN")] = None,
    read: o.Read = None,
    overwrite: o.Overwrite = False,
    **options: Any,
) -> str:
    """Draft a task file from the data's columns or annotations, or an example to edit.

    In Python it returns the draft's text.
    """
    from unskew.data import load_data
    from unskew.results.output import save_file
    from unskew.stored import draft_task
    from unskew.tasks.loading import load_reading

    reading = load_reading(read)
    dataset = None if data is None else load_data(data, reading=reading)
    draft = draft_task(kind, dataset, reading, attribute, options)
    if output is not None:
        save_file(output, draft.encode(), [data, dataset], overwrite=overwrite)
    return draft


def describe(
    task: o.Task,
    *,
    output: Annotated[o.PathInput, Option("The task file to write.", "FILE", Path)],
    llm: Annotated[str, Option("A chat model: a hub name or folder, or its name at the endpoint.", "MODEL")],
    endpoint: Annotated[str | None, Option("An OpenAI-compatible server. Its key is UNSKEW_API_KEY.", "URL")] = None,
    recipe: Annotated[
        o.Recipe, Option("attributes also finds other details to mix in.", None, o.Recipe)
    ] = "descriptions",
    count: Annotated[int, Option("Descriptions for each value.", "N", int)] = 50,
    seed: o.Seed = 0,
    device: o.Device = "auto",
) -> Any:
    """Have a language model describe a task's classes and attributes.

    Nothing leaves the machine without an endpoint. In Python it returns the described task.
    """
    from unskew.data.paths import user_path
    from unskew.results.replacing import require_not_inputs
    from unskew.stored import load_task
    from unskew.workflow.run import require_choice

    require_choice("recipe", recipe, get_args(o.Recipe))
    if count < 1:
        raise UnskewError(f"The count is {count}, and must be at least 1.")
    loaded = load_task(task)
    if (write := registry.kind(loaded.kind).describe) is None:
        raise UnskewError(f"`describe` does not take a task of kind {loaded.kind!r}.")
    require_not_inputs([user_path(output)], [task])
    return write(loaded, user_path(output), llm, endpoint, recipe, count, seed, device)


def _job(verb: str, given: dict[str, Any]) -> "Job":
    from unskew.job import Job

    return Job(verb, dict(given))
