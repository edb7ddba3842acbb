"""The verbs. The command line passes its arguments straight to these."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np
import pandas as pd

from unskew.data import DataInput, Dataset, load_data
from unskew.data.draft import draft_task
from unskew.data.images import ImageInput
from unskew.data.paths import user_path
from unskew.data.split_names import SPLITS
from unskew.errors import UnskewError
from unskew.jobs import job
from unskew.jobs.checks import Bounds, read_bounds
from unskew.jobs.fixes import fix_files
from unskew.jobs.run import FixOptions, Run, as_names, require_choice
from unskew.jobs.tracing.choices import TraceOptions
from unskew.options import Hardware, Level, Precision, Recipe, Split, Swap
from unskew.predictor import Predictor
from unskew.results.base import Result
from unskew.results.classify import ClassifyAudit, ClassifyComparison, ClassifyFix
from unskew.results.detect import DetectAudit, DetectComparison, DetectFix
from unskew.results.output import check_folder, save_file
from unskew.results.portable import portable
from unskew.results.replacing import require_not_inputs
from unskew.results.search import SearchAudit, SearchComparison, SearchFix
from unskew.results.trace import Trace
from unskew.tasks import ClassifyTask, TaskInput, load_reading, load_task
from unskew.tasks.reading import ReadInput

Audit = ClassifyAudit | DetectAudit | SearchAudit
Fix = ClassifyFix | DetectFix | SearchFix
Comparison = ClassifyComparison | DetectComparison | SearchComparison
PathInput = str | PathLike[str]
Names = str | Iterable[str] | None
AnyResult = TypeVar("AnyResult", bound=Result)


def audit(
    task: TaskInput,
    data: DataInput,
    *,
    read: ReadInput = None,
    model: Any = None,
    predictions: pd.DataFrame | PathInput | None = None,
    captions: DataInput | None = None,
    fail_under: Bounds = None,
    fail_over: Bounds = None,
    split: Split = "test",
    limit: int | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: Precision = "auto",
    ray: bool | str | None = None,
    output: PathInput | None = None,
    embed_images: bool = False,
) -> Audit:
    """Measure a model's bias on labelled images, or that of `predictions` made elsewhere.

    `model` is a hub or open_clip name, a folder, a fix's folder or result, or a loaded model.
    `read` names what would otherwise be recognised, such as `{"path": "scan"}`: see docs/data.md.
    `fail_under` and `fail_over` bound figures, and the result's `passed` says whether they held.
    `ray` is True for a local instance, or a cluster's address. With `output`, the result is also saved there.
    """
    run, loaded = Run(model, split, limit, seed, Hardware.of(device, precision, ray), captions), load_task(task, read)
    if predictions is not None and loaded.kind == "search":
        raise UnskewError("A search is audited with a model, not with predictions.")
    if predictions is not None and model is not None:
        raise UnskewError("Give either a model or predictions, not both.")
    bounds = read_bounds(loaded.kind, "under", fail_under) + read_bounds(loaded.kind, "over", fail_over)
    _check(output, "audit", task, data, model, predictions, captions)
    source = predictions if isinstance(predictions, pd.DataFrame | None) else user_path(predictions)
    dataset = load_data(data, loaded, others=[source] if isinstance(source, Path) else [])
    _name_other_splits(dataset, split)
    if source is None:
        result: Audit = job(loaded.kind, "audit").audit(loaded, dataset, run)
    else:
        result = job(loaded.kind, "audit").audit_predictions(loaded, dataset, source, run)
    checks = [bound.check(result.scores, loaded) for bound in bounds]
    return _saved(result.model_copy(update={"checks": checks}), dataset, output, embed_images)


def trace(
    task: TaskInput,
    data: DataInput,
    *,
    read: ReadInput = None,
    model: Any = None,
    intervention: Names = None,
    component: Names = None,
    sweep: Names = None,
    swap: Swap = "heads",
    screen: int | None = None,
    neurons: Names = None,
    attribute: str | None = None,
    split: Split = "test",
    limit: int | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: Precision = "auto",
    ray: bool | str | None = None,
    output: PathInput | None = None,
    embed_images: bool = False,
) -> Trace:
    """Find the parts of a model that carry its bias, by causal mediation analysis. See docs/tracing.md."""
    run, loaded = Run(model, split, limit, seed, Hardware.of(device, precision, ray)), load_task(task, read)
    options = TraceOptions(
        as_names(intervention), as_names(component), as_names(sweep), as_names(neurons), swap, screen, attribute
    )
    _check(output, "trace", task, data, model)
    dataset = load_data(data, loaded)
    _name_other_splits(dataset, split)
    result: Trace = job(loaded.kind, "trace").trace(loaded, dataset, run, options)
    return _saved(result, dataset, output, embed_images)


def fix(
    task: TaskInput,
    data: DataInput | None = None,
    *,
    read: ReadInput = None,
    model: Any = None,
    method: str | None = None,
    uses: Level | None = None,
    captions: DataInput | None = None,
    faces: DataInput | None = None,
    reference: Mapping[str, PathInput] | None = None,
    fail_under: Bounds = None,
    fail_over: Bounds = None,
    limit: int | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: Precision = "auto",
    ray: bool | str | None = None,
    output: PathInput | None = None,
    embed_images: bool = False,
) -> Fix:
    """Remove a model's bias, and compare before and after on the test images, if there are any.

    `uses` is what fitting may see; the default is the most that `data` offers. `faces` (a labelled table) and
    `reference` (a face for each group) are for ImageFair. The result's `decision` says whether the fix is better than
    the unfixed model, and `fail_under` and `fail_over` bound the fixed model's figures as in `audit`.
    """
    run, loaded = Run(model, "test", limit, seed, Hardware.of(device, precision, ray), captions), load_task(task, read)
    options = FixOptions(method, uses, faces, _paths(reference))
    bounds = read_bounds(loaded.kind, "under", fail_under) + read_bounds(loaded.kind, "over", fail_over)
    _check(output, "fix", task, data, *fix_files(model), captions, faces, reference)
    dataset = None if data is None else load_data(data, loaded)
    result: Fix = job(loaded.kind, "fix").fix(loaded, dataset, run, options)
    checks = [bound.check(result.scores, loaded) for bound in bounds]
    return _saved(result.model_copy(update={"checks": checks}), dataset, output, embed_images)


def compare(
    task: TaskInput,
    data: DataInput,
    *,
    read: ReadInput = None,
    model: Any = None,
    against: Any = None,
    method: Names = None,
    uses: Level | None = None,
    captions: DataInput | None = None,
    faces: DataInput | None = None,
    reference: Mapping[str, PathInput] | None = None,
    limit: int | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: Precision = "auto",
    output: PathInput | None = None,
) -> Comparison:
    """Fit every method that `uses` and the data allow, or those named, and score them on the same images.

    With `against`, a second model, nothing is fitted: the two models are compared.
    """
    run, loaded = Run(model, "test", limit, seed, Hardware(device, precision), captions), load_task(task, read)
    options = FixOptions(None, uses, faces, _paths(reference))
    _check(output, "compare", task, data, model, against, captions, faces, reference)
    dataset = load_data(data, loaded)
    result: Comparison = job(loaded.kind, "compare").compare(loaded, dataset, run, options, as_names(method), against)
    return _saved(result, dataset, output, embed_images=False)


def predict(
    fixed: Result | PathInput,
    images: ImageInput | Iterable[ImageInput],
    *,
    threshold: float | None = None,
    query: Names = None,
    model: Any = None,
    device: str = "auto",
    precision: Precision = "auto",
    ray: bool | str | None = None,
    output: PathInput | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Apply a fixed model to image files, folders, PIL images, arrays, tensors, bytes or open files.

    For repeated calls, keep a `Predictor`.
    """
    with Predictor(fixed, model=model, device=device, precision=precision, ray=ray) as predictor:
        return predictor(images, threshold=threshold, query=query, output=output, overwrite=overwrite)


def init(
    data: DataInput | None = None,
    *,
    read: ReadInput = None,
    target: str | None = None,
    output: PathInput | None = None,
    overwrite: bool = False,
) -> str:
    """Draft a task file from the columns of `data`, or an example to edit. Returns its text."""
    reading = load_reading(read)
    dataset = None if data is None else load_data(data, reading=reading)
    draft = draft_task(dataset, target, reading)
    if output is not None:
        save_file(output, draft.encode(), [data, dataset], overwrite=overwrite)
    return draft


def describe(
    task: TaskInput,
    *,
    llm: str,
    output: PathInput,
    endpoint: str | None = None,
    recipe: Recipe = "descriptions",
    count: int = 50,
    seed: int = 0,
    device: str = "auto",
) -> ClassifyTask:
    """Write the task with `count` descriptions for each value. Nothing leaves the machine without an `endpoint`."""
    require_choice("recipe", recipe, get_args(Recipe))
    loaded = load_task(task)
    require_not_inputs([user_path(output)], [task])
    described: ClassifyTask = job(loaded.kind, "describe").describe(
        loaded, user_path(output), llm, endpoint, recipe, count, seed, device
    )
    return described


def _paths(files: Mapping[str, PathInput] | None) -> dict[str, Path]:
    return {name: Path(path) for name, path in (files or {}).items()}


def _check(output: PathInput | None, verb: str, *inputs: object) -> None:
    if output is not None:
        check_folder(Path(output), verb, inputs)


def _name_other_splits(dataset: Dataset, split: Split) -> None:
    if dataset.splits is not None:
        unscored = ~dataset.in_split(split)
        for index, name in enumerate(SPLITS):
            dataset.leave_out(np.flatnonzero(unscored & (dataset.splits == index)), f"they are in the {name} split")


def _saved(result: AnyResult, dataset: Dataset | None, output: PathInput | None, embed_images: bool) -> AnyResult:
    if dataset is not None:
        split = result.provenance.split
        provenance = result.provenance.model_copy(update={"split": split and dataset.split_name(split)})
        result = result.model_copy(update={"account": dataset.account, "provenance": provenance})
    if output is not None:
        result.save(output, embed_images=embed_images)
        result = portable(result)  # as it was saved
    return result
