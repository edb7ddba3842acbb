"""Detectors: false and missed detections in each group. This file is imported for `--help`, so it stays light."""

from unskew.options import COMPARED_PREDICTIONS, KindOption, Option, repeated

TITLE = "detectors"
OPTIONS = (
    KindOption("predictions", ("audit",), Option("Score this file's detections, with no model.", "FILE")),
    KindOption("predictions", ("compare",), COMPARED_PREDICTIONS),
    KindOption("faces", ("fix", "compare"), Option("For ImageFair: a table of labelled face photos.", "DATA")),
    KindOption("reference", ("fix", "compare"), repeated("For ImageFair: a group's reference face.", "GROUP=FILE")),
    KindOption("query", ("predict",), repeated("A detector looks for this object instead of the task's.", "TEXT")),
    KindOption(
        "threshold", ("predict",), Option("The lowest score to keep. The default is the fix's or task's.", "N", float)
    ),
)
