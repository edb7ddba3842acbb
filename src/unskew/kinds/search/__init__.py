"""Image search: each group's share of the top results. This file is imported for `--help`, so it stays light."""

from unskew.options import KindOption, Option, repeated

TITLE = "searches"
OPTIONS = (
    KindOption("captions", ("audit", "fix", "compare"), Option("Captioned images, to measure recall@5.", "DATA")),
    KindOption("query", ("init",), repeated("A query that should find every group alike.", "TEXT")),
    KindOption("query", ("predict",), repeated("A search ranks the images by this.", "TEXT")),
)
