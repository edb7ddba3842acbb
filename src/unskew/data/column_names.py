"""Telling a column of predictions from one of true labels by its name."""

from unskew.data.table import Table
from unskew.text import words

PREDICTION_WORDS = {"prediction", "predictions", "predicted", "predict", "pred", "preds", "ypred", "yhat", "hat"}
SCORE_WORDS = {"score", "scores", "prob", "probs", "proba", "probability", "confidence", "conf", "logit", "logits"}
TRUTH_WORDS = {"true", "truth", "gt", "actual", "gold", "expected", "correct"}


def prediction_columns(table: Table) -> list[str]:
    """The columns whose names say that they hold predicted classes."""
    return [
        each
        for each in table.columns
        if PREDICTION_WORDS & set(words(each)) and not (SCORE_WORDS | TRUTH_WORDS) & set(words(each))
    ]
