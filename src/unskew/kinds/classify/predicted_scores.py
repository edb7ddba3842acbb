"""The scores that a table of predictions may hold, from which AUC and calibration error are measured."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from unskew.arrays import Bools, Floats, Ints
from unskew.data.account import Account
from unskew.data.column_names import PREDICTION_WORDS, SCORE_WORDS, prediction_columns
from unskew.data.labels import as_numbers
from unskew.data.table import Table
from unskew.errors import listing
from unskew.kinds.classify.task import ClassifyTask
from unskew.stats.scores import sigmoid, softmax
from unskew.text import canonical, words

_SCORE_WORDS = SCORE_WORDS | {"p"}
_OTHER_WORDS = PREDICTION_WORDS | {"y", "class", "max", "top"}
# Probabilities that were saved with two decimals may miss their sum by this much.
_ROUNDING = 0.03


@dataclass(frozen=True)
class Certainty:
    confidence: Floats | None = None
    """For each image, the probability that was given to the predicted class."""
    scores: Floats | None = None
    """Images × classes. Only their order within a class matters."""


class _Unusable(Exception):
    """Why the table's scores cannot be relied on."""


def read_scores(table: Table, rows: Ints, predictions: Ints, task: ClassifyTask, account: Account) -> Certainty:
    """Scores that are unclear are passed over, and the account says why. The predictions can be scored without them."""
    by_class, lone = _score_columns(table, task)
    if not by_class and not lone:
        return Certainty()
    try:
        if by_class:
            found, meaning = _from_class_scores(table, rows, by_class, predictions, task.classes)
        else:
            found, meaning = _from_lone_score(table, rows, lone, predictions, task.classes)
    except _Unusable as reason:
        account.remark(f"AUC and calibration error were not measured, because {reason}.")
        return Certainty()
    account.remark(f"Read from {listing(by_class.values() or lone, most=3)} in the predictions: {meaning}.")
    return found


def _score_columns(table: Table, task: ClassifyTask) -> tuple[dict[int, str], list[str]]:
    """The column of each class that has one, such as score_cat or cat_prob, and the scores that name no class."""
    spellings = task.spellings(task.target)
    numbered = {str(number): spellings.get(canonical(name), -1) for number, name in enumerate(task.read.classes)}
    classes = {_pieces(name): label for name, label in (spellings | numbered).items() if label >= 0}
    by_class, lone = dict[int, str](), []
    for column in table.columns:
        name = _pieces(column)
        if not (marks := [at for at, word in enumerate(name) if word in _SCORE_WORDS]):
            continue
        sides = [side for at in marks for side in (name[at + 1 :], name[:at]) if side]
        if named := [classes[side] for side in sides if side in classes]:
            by_class.setdefault(named[0], column)
        elif set(name) <= SCORE_WORDS | _OTHER_WORDS:
            lone.append(column)
    return by_class, [column for column in lone if canonical(column) == "confidence"] or lone


def _pieces(name: str) -> tuple[str, ...]:
    """Unlike `words`, this keeps digits and every script, since it must tell classes apart."""
    return tuple(re.findall(r"[^\s.:()]+", canonical(name)))


def _numbers(table: Table, rows: Ints, column: str) -> Floats:
    cells = table.text(table.require(column)).iloc[rows]
    percentages = np.where(cells.str.endswith("%"), 100, 1)
    numbers = as_numbers(pd.Series(cells.str.removesuffix("%").str.replace(",", "."))).to_numpy() / percentages
    if len(faulty := np.flatnonzero(~np.isfinite(numbers))):
        raise _Unusable(f"{table.where(rows[faulty[0]])} has no number in the column {column!r}")
    return np.asarray(numbers)


def _from_class_scores(
    table: Table, rows: Ints, columns: dict[int, str], predictions: Ints, classes: list[str]
) -> tuple[Certainty, str]:
    if len(classes) == 2 and len(columns) == 1:
        ((label, column),) = columns.items()
        return _from_one_side(_numbers(table, rows, column), column, label, predictions, classes)
    if lacking := [name for label, name in enumerate(classes) if label not in columns]:
        raise _Unusable(f"the predictions have no column of scores for {listing(lacking, most=3)}")
    scores = np.stack([_numbers(table, rows, columns[label]) for label in range(len(classes))], axis=1)
    images, are_logits = np.arange(len(rows)), _names_logits(columns[0])
    by_threshold = len(classes) == 2 and _parts(scores[:, 1] - scores[:, 0], predictions == 1)
    if len(other := np.flatnonzero(scores[images, predictions] < scores.max(axis=1))) and not by_threshold:
        raise _Unusable(f"in {table.where(rows[other[0]])} the predicted class does not have the highest score")
    scores = softmax(scores) if are_logits else scores
    for whole in (1, 100):
        if scores.min() >= 0 and np.abs(scores.sum(axis=1) / whole - 1).max() <= _ROUNDING:
            meaning = "logits" if are_logits else "probabilities"
            return Certainty((scores[images, predictions] / whole).clip(0, 1), scores), meaning
    return Certainty(scores=scores), "scores that are no probabilities, so calibration error was not measured"


def _from_lone_score(
    table: Table, rows: Ints, columns: list[str], predictions: Ints, classes: list[str]
) -> tuple[Certainty, str]:
    """With two classes, such a column is one class's score as often as it is the predicted class's."""
    remedy = "Name it confidence if it is the predicted class's probability, or score_CLASS if it is one class's"
    if len(columns) > 1 or len(prediction_columns(table)) > 1:
        raise _Unusable(f"it is not clear which predictions {listing(columns)} goes with. Keep one column of each")
    numbers, second = _numbers(table, rows, columns[0]), predictions == 1
    could_be_confidence = numbers.min() >= 1 / len(classes) - _ROUNDING and numbers.max() <= 1
    is_named_so = "confidence" in words(columns[0])
    if len(classes) == 2 and not (could_be_confidence and is_named_so):
        for label in (0, 1):
            if second.any() and not second.all() and _parts(numbers, predictions == label):
                return _from_one_side(numbers, columns[0], label, predictions, classes)
    if not could_be_confidence or not (is_named_so or np.ptp(predictions)):
        raise _Unusable(f"it is not clear what the column {columns[0]!r} holds. {remedy}")
    scores = np.where(second[:, None] == [False, True], numbers[:, None], 1 - numbers[:, None])
    return Certainty(numbers, scores if len(classes) == 2 else None), "the predicted class's probability"


def _from_one_side(
    numbers: Floats, column: str, label: int, predictions: Ints, classes: list[str]
) -> tuple[Certainty, str]:
    """From the score of one of two classes."""
    if not _parts(numbers, predictions == label):
        raise _Unusable(f"no threshold on the column {column!r} gives the predictions")
    scores = numbers[:, None] * np.where(np.arange(2) == label, 1, -1)
    chances = sigmoid(numbers) if _names_logits(column) else numbers
    if chances.min() < 0 or chances.max() > 1:
        return Certainty(scores=scores), f"a score for {classes[label]}, so calibration error was not measured"
    meaning = f"the {'logit' if _names_logits(column) else 'probability'} of {classes[label]}"
    return Certainty(np.where(predictions == label, chances, 1 - chances), scores), meaning


def _parts(numbers: Floats, above: Bools) -> bool:
    """Whether one threshold puts the chosen numbers above the rest."""
    return bool(numbers[above].min(initial=np.inf) >= numbers[~above].max(initial=-np.inf))


def _names_logits(column: str) -> bool:
    return bool({"logit", "logits"} & set(words(column)))
