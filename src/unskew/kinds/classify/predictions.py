"""Predictions made elsewhere, matched to a data set's images."""

import filecmp
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from unskew.arrays import UNKNOWN, Ints
from unskew.data.account import MOST_NAMES, Source
from unskew.data.dataset import Dataset
from unskew.data.matching import NO_IMAGE, Matches, match_paths
from unskew.data.path_cells import plain_paths, spread
from unskew.data.table import Table, from_frame, read_table
from unskew.errors import UnskewError, listing
from unskew.kinds.classify.predicted_classes import PredictedClasses
from unskew.kinds.classify.predicted_scores import Certainty, read_scores
from unskew.kinds.classify.task import ClassifyTask
from unskew.tasks.reading import Reading
from unskew.workflow.prediction_files import Predictions

_ROW_NUMBERS = "row number"
_PROBES = 5


def with_row_names(dataset: Dataset) -> Dataset:
    """Data without a column of paths can still be scored on predictions, with its rows' numbers for names."""
    if dataset.has_paths:
        return dataset
    frame = dataset.table.frame.assign(**{_ROW_NUMBERS: [f"row {row}" for row in range(1, len(dataset) + 1)]})
    return replace(dataset, table=replace(dataset.table, frame=frame), image_column=_ROW_NUMBERS)


def read_predictions(
    source: Predictions, scored: Dataset, dataset: Dataset, task: ClassifyTask, name: str = ""
) -> tuple[Ints, Certainty]:
    """The predicted class of each row of `scored`, which is a part of the data set, and any scores beside it."""
    reading, account = task.read, dataset.account
    if isinstance(source, pd.DataFrame):
        table = from_frame(source, f"The predictions {name!r}" if name else "The predictions")
    else:
        table = read_table(
            source,
            Reading(path=reading.prediction_path, sheet=reading.prediction_sheet, encoding=reading.encoding),
            account,
        )
    if not len(table.frame):
        raise UnskewError(f"{table.origin} has no rows.")
    known = scored if reading.match == "name" else dataset
    ids, images = pd.factorize(pd.concat([known.paths(), scored.paths()]))
    wanted = ids[len(known) :]
    path_column = _path_column(table, dataset, reading)
    if path_column is None:
        paths, matches = (
            pd.Series([f"row {row}" for row in table.frame.index], dtype=str),
            _by_order(table, scored, dataset, ids, reading),
        )
    else:
        paths = plain_paths(table.text(path_column))
        matches = match_paths(paths, pd.Series(images), dataset.root)
    matched = matches.best(~matches.elsewhere | (reading.match == "name"))
    is_scored = np.zeros(len(images), dtype=bool)
    is_scored[wanted] = True
    used = matched[is_scored[matches.image[matched]]]

    reader = PredictedClasses(table, dataset, task, path_column)
    classes = reader.decode(used)
    used, classes = used[classes != UNKNOWN], classes[classes != UNKNOWN]
    row_of = np.full(len(images), NO_IMAGE)
    row_of[matches.image[used][::-1]] = np.arange(len(used))[::-1]
    if len(missing := wanted[row_of[wanted] == NO_IMAGE]):
        raise _no_prediction(table, paths, matches, images[missing], int(missing[0]))
    firsts = row_of[matches.image[used]]
    if len(differing := np.flatnonzero(classes != classes[firsts])):
        second = used[differing[0]]
        raise UnskewError(
            f"{table.where(second)} contradicts another row for {images[matches.image[second]]}, row "
            f"{table.frame.index[used[firsts[differing[0]]]]}. Keep one."
        )
    rows, predictions = used[row_of[wanted]], classes[row_of[wanted]]
    if path_column is not None and reading.match == "path":
        _require_same_files(table, paths, rows, scored, source)
        reader.require_same_labels(rows, scored)
    reader.require_not_the_truth(rows, predictions, scored)

    columns = {"path": path_column, "prediction": reader.column, "sheet": table.sheet}
    how = (
        "the order of the rows"
        if path_column is None
        else "the ends of the paths"
        if reading.match == "path"
        else "file name"
    )
    account.read(
        Source(
            origin=table.origin,
            read_as="predictions",
            count=len(paths),
            unit="prediction",
            matched_by=how,
            columns={role: column for role, column in columns.items() if column},
        )
    )
    reasons = np.zeros(len(paths), dtype=int)
    reasons[(matches.image != NO_IMAGE) & ~(matches.elsewhere & (reading.match != "name"))] = 1
    reasons[matched[~is_scored[matches.image[matched]]]] = 2
    reasons[rows] = -1
    for index, reason in enumerate(
        (
            "they match no image of the data, or several",
            "another row predicts the same image",
            "their images were not scored",
        )
    ):
        unused = np.flatnonzero(reasons == index)
        account.leave_out("prediction", reason, paths.iloc[unused[:MOST_NAMES]], len(unused))
    return np.asarray(predictions), read_scores(table, rows, predictions, task, account)


def _path_column(table: Table, dataset: Dataset, reading: Reading) -> str | None:
    """None where the rows are to be matched by their order."""
    if reading.match == "order" or dataset.image_column == _ROW_NUMBERS:
        return None
    if reading.prediction_path is None and reading.path is not None and (same := table.find(reading.path)):
        return same
    if (
        column := table.path_column(reading.prediction_path, "prediction_path") or table.find(dataset.path_column)
    ) is None:
        raise UnskewError(
            f"{table.origin} has no column that is known to hold image paths; it has {listing(table.columns)}. Name "
            "that column with --read prediction_path=COLUMN, or add --read match=order if its rows follow the data's."
        )
    return column


def _by_order(table: Table, scored: Dataset, dataset: Dataset, ids: Ints, reading: Reading) -> Matches:
    """Nothing would show a wrong order, so it is relied on only if the user says so, or if both are one table."""
    count, columns = len(table.frame), [column for column in dataset.table.columns if column != _ROW_NUMBERS]
    same_table = (
        count == len(dataset)
        and table.columns == columns
        and all(table.text(each).tolist() == dataset.table.text(each).tolist() for each in columns)
    )
    if reading.match != "order" and not same_table:
        raise UnskewError(
            f"{dataset.table.origin} has no column that is known to hold image paths or ids; it has "
            f"{listing(columns)}. "
            f"Name that column with --read path=COLUMN, or add --read match=order if the rows of {table.origin} "
            "follow the data's."
        )
    if count not in (len(dataset), len(scored)) or (
        count != len(dataset)
        and len(scored) not in np.bincount(dataset.splits if dataset.splits is not None else [0] * len(dataset))
    ):
        raise UnskewError(
            f"{table.origin} has {count:,} rows. To be matched by order it needs one for each of the data's "
            f"{len(dataset):,} images, or one for each image of the split that is scored."
        )
    image = ids[:count] if count == len(dataset) else ids[len(dataset) :]
    return Matches(image, np.zeros(count, dtype=int), np.zeros(count, dtype=bool))


def _no_prediction(
    table: Table, paths: "pd.Series[str]", matches: Matches, missing: "pd.Index[str]", first: int
) -> UnskewError:
    start = f"{table.origin} has no prediction for {missing[0]}" + (
        f" and {len(missing) - 1:,} more" if len(missing) > 1 else ""
    )
    if len(elsewhere := np.flatnonzero(matches.elsewhere & (matches.image == first))):
        return UnskewError(
            f"{start}. Its {paths.iloc[elsewhere[0]]} has the same name in another folder, and so may be another "
            "image. "
            "If the images have only moved, add --read match=name."
        )
    name = missing[0].rpartition("/")[2]
    if len(alike := paths[(matches.image == NO_IMAGE) & paths.str.endswith(name).to_numpy(dtype=bool)]):
        return UnskewError(
            f"{start}. Its {alike.iloc[0]} fits several of the data's images. Write the paths as the data has them, "
            "or add "
            "--read match=name if the file holds predictions for the scored images only."
        )
    return UnskewError(f"{start}. Add a row with the path as the data has it.")


def _require_same_files(
    table: Table, paths: "pd.Series[str]", rows: Ints, scored: Dataset, source: Predictions
) -> None:
    """Where a few of the predicted files are on this machine too, they must be the data's images or copies of them."""
    probes = spread(pd.Series(np.arange(len(rows))), _PROBES).to_numpy()
    starts = [Path(), scored.root, *([source.parent] if isinstance(source, Path) else [])]
    for row, image in zip(rows[probes], scored.take(probes).images(), strict=True):
        if "/" not in (path := paths.iloc[row]) or image.file is None or not os.path.isfile(image.file):  # noqa: PTH113
            continue
        found = [start / path for start in starts if os.path.isfile(start / path)]  # noqa: PTH113
        if (
            found
            and not str(image.file).endswith(path)
            and not any(file.samefile(image.file) or filecmp.cmp(file, image.file, shallow=False) for file in found)
        ):
            raise UnskewError(
                f"{table.where(row)} is a prediction for {found[0]}, which is another file than the data's "
                f"{image.file}. "
                "If it shows the same image, add --read match=name."
            )
