"""Models that answer questions about images. This file is imported for `--help`, so it stays light."""

from unskew.options import KindOption, Option, repeated

TITLE = "models that answer"
_EVERY_RUN = "audit", "trace", "fix", "compare", "predict"
OPTIONS = (
    KindOption("no_tiling", _EVERY_RUN, Option("Show each image whole, and not in tiles. Much faster.", None, bool)),
    KindOption("endpoint", ("audit",), Option("Ask --model at this OpenAI-compatible server.", "URL")),
    KindOption("endpoint", ("trace",), Option("Refused: a trace needs the model's weights.", "URL")),
    KindOption("replies", ("audit",), Option("Sample N replies to each question from the endpoint.", "N", int)),
    KindOption("attribute", ("trace",), Option("The attribute to trace, if the task has several.", "COLUMN")),
    KindOption("objects", ("fix", "compare"), Option("Annotated images, to measure accuracy on objects.", "DATA")),
    KindOption("query", ("predict",), repeated("A model that answers is asked this question.", "TEXT")),
)
