"""What the benchmarks share: their arguments, running a timed process, and printing."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
CLASSIFIER_SETS = {"waterbirds": "birds", "celeba": "celeba"}
DETECTOR_SETS = {"coco-gender": "coco", "pascal-gender": "pascal-sentences"}


def arguments(description, **extra):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds birds/, celeba/, coco/ and the others")
    for name, default in extra.items():
        many = isinstance(default, list)
        kind = type(default[0] if many else default)
        parser.add_argument(f"--{name.replace('_', '-')}", default=default, type=kind, nargs="*" if many else None)
    return parser.parse_args()


@dataclass
class Timed:
    seconds: float
    gigabytes: float
    printed: str

    @property
    def answer(self):
        """A peer's last line is JSON."""
        return json.loads(self.printed.splitlines()[-1])


def timed(*command, **environment):
    """A fresh Python process, from start to exit, with its peak memory."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            [sys.executable, *map(str, command)],
            env=os.environ | {name: str(value) for name, value in environment.items()},
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        )
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read()}")
    kilobytes = usage.ru_maxrss / (1024 if sys.platform == "darwin" else 1)
    return Timed(time.perf_counter() - start, kilobytes * 1024 / 1e9, printed)


def unskew(*command, **environment):
    return timed("-m", "unskew", *command, **environment)


def peer(name, *command, **environment):
    return timed(HERE / "peers" / f"{name}.py", *command, **environment)


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def result(folder):
    return json.loads((folder / "result.json").read_text())


def spread(values, digits=1):
    """The median of repeated timings, with their range."""
    middle = f"{statistics.median(values):.{digits}f}"
    return middle if len(values) == 1 else f"{middle} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def say(name, value):
    """One row of a table of two columns, which `start_table` opens."""
    print(f"| {name.strip()} | {value} |", flush=True)


def start_table(*columns):
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
