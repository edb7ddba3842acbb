"""Classifiers: accuracy in each group of class and attribute. This file is imported for `--help`, so it stays light."""

from unskew.options import COMPARED_PREDICTIONS, KindOption, Option, repeated

TITLE = "classifiers"
OPTIONS = (
    KindOption("predictions", ("audit",), Option("Score this file's predictions, with no model.", "FILE")),
    KindOption("predictions", ("compare",), COMPARED_PREDICTIONS),
    KindOption("labels", ("fix", "compare", "pick"), repeated("A table from `unskew pick`, filled in.", "FILE")),
    KindOption(
        "teacher",
        ("fix", "compare", "pick"),
        Option("A stronger model that helps to label the unlabelled images. The fix does not need it later.", "MODEL"),
    ),
    KindOption("attribute", ("trace",), Option("The attribute to trace, if the task has several.", "COLUMN")),
    KindOption("target", ("init",), repeated("A column to predict. Several make a multi-label task.", "COLUMN")),
    KindOption("target", ("trace",), Option("The label to work on, if the task has several.", "NAME")),
)
