"""Run the benchmarks that docs/figures.md names, and write their tables into it.

A table there stands between `<!-- COMMAND -->` and `<!-- end -->`. In a command, DATA and SUITE stand for the folders.
"""

import argparse
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(<!-- python (benchmarks/.*?) -->\n).*?(<!-- end -->)", re.DOTALL)


def tables(printed):
    """The lines of Markdown tables, with one empty line between two tables."""
    return "\n".join(re.findall(r"(?:^\|.*\n)+", printed + "\n", re.MULTILINE))


def publish(page, run, only=""):
    """The page with new tables for each command that holds `only`. `run` gives what a command prints."""

    def renewed(block):
        if only not in block[2]:
            return block[0]
        if not (found := tables(run(block[2]))):
            sys.exit(f"{block[2]} printed no table.")
        return block[1] + found + block[3]

    return BLOCK.sub(renewed, page)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds birds/, celeba/, coco/ and the others")
    parser.add_argument("--suite", type=Path, help="the folder of task files.  [default: suite, beside the data]")
    parser.add_argument("--only", default="", help="run only the commands that hold this text")
    options = parser.parse_args()
    folders = {"DATA": options.data.absolute(), "SUITE": (options.suite or options.data.parent / "suite").absolute()}

    def run(command):
        words = [str(folders.get(word, word)) for word in shlex.split(command)]
        return subprocess.run([sys.executable, *words], cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout

    figures = ROOT / "docs" / "figures.md"
    figures.write_text(publish(figures.read_text(), run, options.only))
