"""Two measures. Each is reported overall and for each group, with intervals."""

import numpy as np


def balanced_accuracy(y_true, y_pred):
    """With two parameters, a measure gets a classifier's true and predicted class names."""
    return np.mean([np.mean(y_pred[y_true == name] == name) for name in np.unique(y_true)])


def false_alarms(rows):
    """With one, it gets rows of the result's samples. This is the share of images in which a detector errs so."""
    return (rows["false_positives"] != "").mean()
