"""One call of `audit`, `trace`, `fix` or `compare`: checking it before any work, and saving its result."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from unskew import registry
from unskew.data import Dataset, load_data
from unskew.data.paths import user_path
from unskew.data.split_names import SPLITS
from unskew.errors import UnskewError
from unskew.options import Hardware
from unskew.results.base import Result
from unskew.results.output import check_folder
from unskew.results.portable import portable
from unskew.stored import load_task
from unskew.tasks.base import BaseTask
from unskew.workflow.checks import read_bounds
from unskew.workflow.measure import find_measures
from unskew.workflow.measuring import measure_model
from unskew.workflow.prediction_files import named_predictions
from unskew.workflow.run import Run, as_list
from unskew.workflow.seeds import read_seeds
from unskew.workflow.subject import fix_files, require_takes_embeddings, unchecked_overlap_notes

AnyResult = TypeVar("AnyResult", bound=Result)
# From so many given embeddings on, memory matters more than the seconds that loading the model again takes.
_MANY_ROWS = 250_000


class Job:
    """`given` is the verb's arguments by name. One that this verb does not have takes its usual value."""

    def __init__(self, verb: str, given: Mapping[str, Any]) -> None:
        self._given, self.task = given, load_task(given["task"], given["read"])
        kind = registry.kind(self.task.kind)
        self.kind = kind.for_task(self.task) or kind
        options, figures = registry.own_options(self.task.kind, verb, given["options"]), self.kind.figures
        self._doubts: list[str] = []
        self._embeddings, precision = given.get("embeddings"), given["precision"]
        if self._embeddings is not None:
            self._check_embeddings(options)
            precision = "float32" if precision == "auto" else precision
        if verb == "compare" and "predictions" in options:
            options["predictions"] = named_predictions(options["predictions"], given["against"])
            given = {**given, "against": None}
        self.run = Run(
            **{name: given[name] for name in ("model", "split", "limit", "seed", "uses", "against") if name in given},
            hardware=Hardware.of(given["device"], precision, given.get("ray")),
            options=options,
            measures=find_measures(given.get("measure"), self.task, figures.under + figures.over),
        )
        if "method" in given:
            self.run = replace(self.run, methods=self._methods(verb, as_list(given["method"])))
        if given.get("seeds") is not None:
            self.run = self._with_seeds(given["seeds"])
        if "predictions" in options and self.run.model is not None:
            raise UnskewError("Give either a model or predictions, not both.")
        own = [measure.name for measure in self.run.measures]
        self._bounds = read_bounds(figures, given.get("fail_under"), given.get("fail_over"), own, self.task)
        if self.run.limit is not None:
            figures.require_unsampled(self._bounds)
        if given["output"] is not None:
            models = fix_files(self.run.model) if verb == "fix" else [self.run.model, self.run.against]
            check_folder(
                Path(given["output"]),
                verb,
                [given["task"], given["data"], self._embeddings, *models, *_files_in(options)],
            )

    def _check_embeddings(self, options: Mapping[str, Any]) -> None:
        require_takes_embeddings(self.kind.subject)
        if self._given["data"] is None:
            raise UnskewError("--embeddings has one for each row of the data. Give that table as --data.")
        if "predictions" in options:
            raise UnskewError("Give either embeddings or predictions, not both.")
        if "teacher" in options:
            raise UnskewError("A teacher must see the images, and --embeddings opens none. Leave out one of them.")

    def _methods(self, verb: str, named: list[Any]) -> dict[str, Any]:
        known, run = self.kind.methods, self.run
        if run.against is not None and (named or run.uses):
            raise UnskewError("--against compares two models and fits nothing. Leave out --method and --uses.")
        if "predictions" in run.options and (named or run.uses):
            raise UnskewError("--predictions compares files and fits nothing. Leave out --method and --uses.")
        if verb == "fix" and len(named) > 1:
            raise UnskewError("A fix is made by one method. Use `compare` to try several.")
        everything = verb == "compare" and not named and run.against is None and "predictions" not in run.options
        methods = known.everything() if everything else known.find(named or [known.default] * (verb == "fix"))
        for option in run.options:
            owners = [name for name, method in known.builtin.items() if option in method.takes]
            if owners and not any(option in method.takes for method in methods.values()):
                raise UnskewError(f"--{option} is for --method {' or '.join(owners)}. Choose one, or leave it out.")
        return methods

    def _with_seeds(self, given: Any) -> Run:
        if not self.run.methods:
            raise UnskewError("--seeds fits each method several times, and this run fits nothing. Leave it out.")
        first, *others = read_seeds(given, self.run.seed)
        return replace(self.run, seed=first, more_seeds=tuple(others))

    def read_data(self) -> Dataset:
        predictions = self.run.options.get("predictions")
        sources = predictions.values() if isinstance(predictions, Mapping) else [predictions]
        others = [user_path(each) for each in sources if isinstance(each, str | PathLike)]
        dataset = load_data(self._given["data"], self.task, others=others, embeddings=self._embeddings)
        self._doubts = [] if dataset.embeddings is None else dataset.embeddings.doubts
        if dataset.embeddings is not None and len(dataset) >= _MANY_ROWS:
            self.run = replace(self.run, hardware=replace(self.run.hardware, unloads=True))
        if ("split" in self._given or predictions is not None) and dataset.splits is not None:
            unscored = ~dataset.in_split(self.run.split)
            for index, name in enumerate(SPLITS):
                dataset.leave_out(np.flatnonzero(unscored & (dataset.splits == index)), f"they are in the {name} split")
        return dataset

    def finish(self, result: AnyResult, dataset: Dataset | None) -> AnyResult:
        """Add an audit's own measures, the checks and the account, and save the result if the user gave a folder."""
        result, more = self.kind.assess(self.task, result, self._assess), dict[str, Any]()
        if dataset is not None:
            split = result.provenance.split
            more["provenance"] = result.provenance.model_copy(update={"split": split and dataset.split_name(split)})
            more["account"] = dataset.account
        models = self.run.model, self.run.against
        more["notes"] = result.notes + unchecked_overlap_notes(models, with_embeddings=self._embeddings is not None)
        more["verdict"] = " ".join([result.verdict, *self._doubts])
        result = result.model_copy(update=more).with_arguments(self._given)
        if self._given["output"] is None:
            return result
        result.save(self._given["output"], embed_images=self._given.get("embed_images", False))
        return portable(result)  # as it was saved

    def _assess(self, task: BaseTask, result: AnyResult) -> AnyResult:
        measured = measure_model(task, self.run, result.samples) if result.verb == "audit" else result.measures
        more: dict[str, Any] = {"measures": measured}
        if self._bounds:
            scores = getattr(result, "scores", None)
            more["checks"] = [bound.check(scores, task, measured) for bound in self._bounds]
            if self._doubts:
                unmeasured = {"value": None, "passed": False, "detail": "the embeddings are in doubt"}
                more["checks"] = [check.model_copy(update=unmeasured) for check in more["checks"]]
        return result.model_copy(update=more)


def _files_in(options: Mapping[str, Any]) -> list[Any]:
    """The options' values, and the files of those that are lists of `NAME=FILE`."""
    pairs = [each for value in options.values() if isinstance(value, list) for each in value]
    return [*options.values(), *(str(pair).partition("=")[2] for pair in pairs)]
