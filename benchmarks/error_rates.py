"""How often verdicts and intervals are wrong, on simulated models whose truth is known.

Each run goes through `unskew.audit`, `fix` or `compare`, with only the model stood in for. The runs are kept in
--records, so a stopped measurement resumes, and the tables are printed from all that are there.
"""

import argparse
import dataclasses
import functools
import json
import os
import zlib
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

if __name__ == "__main__":
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the runs themselves fill the cores

import numpy as np
from simulated.base import AuditRecord, Record, Setting

from unskew.stats.intervals import proportion

_LAYOUTS = [
    ((50, 50), False), ((50, 50), True), ((50, 500), False), ((50, 500), True), ((330, 330), False),
    ((200, 200, 200), True), ((100,) * 5, False), ((2000, 2000), False),
]  # fmt: skip
SETTINGS = [
    Setting(kind, case, sizes, splits)
    for kind in ("classify", "search", "detect")
    for case in ("fair", "biased", "twin")
    for sizes, splits in _LAYOUTS
    if case != "twin" or (not splits and max(sizes) < 2000)
]
_ASK_LAYOUTS = [
    ((100, 100), "matched", "crossed"), ((20, 20), "matched"), ((60, 60, 60), "matched", "incomplete", "noisy"),
    ((50, 50),), ((30, 300), "noisy"), ((100,) * 5,), ((200, 300), "captions"),
]  # fmt: skip
SETTINGS += [
    *(
        Setting("ask", case, sizes, False, tuple(traits))
        for case in ("fair", "shift", "stereotype")
        for sizes, *traits in _ASK_LAYOUTS
    ),
    *(Setting("ask", case, (150, 330), False, ("objects",)) for case in ("fair", "stereotype")),
]
_ASK_FIX_LAYOUTS = [
    ((50, 50), False, "matched"), ((25, 25), True, "matched"), ((40, 40, 40), False, "matched"), ((50, 300), False),
    ((100, 100), True), ((50, 50), False, "matched", "steer"),
]  # fmt: skip
SETTINGS += [
    Setting("ask_fix", case, sizes, splits, tuple(traits))
    for case in ("fair", "biased", "twin")
    for sizes, splits, *traits in _ASK_FIX_LAYOUTS
    if case != "twin" or not (splits or "steer" in traits)
]
# A share is printed only where there clearly is a bias, and a few runs say nothing of its coverage.
_FEWEST_RUNS = 100


@functools.cache
def _world(setting, seed):
    return import_module(f"simulated.{setting.kind}").World(setting, seed)


def simulate(setting, run, world=0):
    return _world(setting, world).run(seed=zlib.crc32(f"{setting}, {world}, {run}".encode()))


def summarise(records):
    """The rates that must stay low, each figure's coverage, and the mean claimed and true gains."""
    coverage = defaultdict(list)
    for record in records:
        for figure, covered in record.covered.items():
            coverage[figure].append(np.mean(covered))
    found = {
        "found bias": np.mean([record.found_bias for record in records]),
        "coverage": {
            name: np.mean(runs) for name, runs in coverage.items() if len(runs) >= min(_FEWEST_RUNS, len(records))
        },
    }
    if isinstance(records[0], AuditRecord):
        return found | {
            "a false claim": np.mean([record.false_claim for record in records]),
            "the right claim": np.mean([record.right_claim for record in records]),
        }
    return found | {
        "better": np.mean([record.decision == "better" for record in records]),
        "falsely better": np.mean([record.decision == "better" and not record.helps for record in records]),
        "falsely worse": np.mean([record.decision == "worse" and not record.harms for record in records]),
        "claimed": np.mean([record.claimed_gain for record in records]),
        "true": np.mean([record.true_gain for record in records]),
    }


def print_tables(records):
    found = {setting: summarise(runs) for setting, runs in records.items() if runs}
    columns = []
    for setting, summary in found.items():
        if columns != (columns := [name for name in summary if name != "coverage"]):
            print(f"\n| Setting | Runs | {' | '.join(columns)} | Lowest coverage |\n|{'---|' * (len(columns) + 3)}")
        figure = min(summary["coverage"], key=summary["coverage"].get)
        cells = " | ".join(f"{100 * summary[column]:.1f}" for column in columns)
        print(f"| {setting} | {len(records[setting])} | {cells} | {100 * summary['coverage'][figure]:.1f}, {figure} |")
    print(f"\n| Kind | Interval | Mean coverage | Lowest | Its own 95% interval | In the setting |\n|{'---|' * 6}")
    by_figure = defaultdict(dict)
    for setting, summary in found.items():
        for figure, rate in summary["coverage"].items():
            by_figure[setting.kind, figure][setting] = rate
    for (kind, figure), rates in by_figure.items():
        lowest = min(rates, key=rates.get)
        low, high = proportion(rates[lowest] * len(records[lowest]), len(records[lowest])).interval()
        cells = (
            f"{100 * np.mean([*rates.values()]):.1f} | {100 * rates[lowest]:.1f} | {100 * low:.1f} to {100 * high:.1f}"
        )
        print(f"| {kind} | {figure} | {cells} | {str(lowest).removeprefix(f'{kind}, ')} |")


def _record(fields):
    return (Record if "decision" in fields else AuditRecord)(**fields)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--only", nargs="*", default=[""], help="settings whose names hold one of these texts")
    parser.add_argument("--world", type=int, default=0, help="seeds the models. The statistics were built on 1.")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--records", type=Path, default=Path("out/error-rates"))
    options = parser.parse_args()
    options.records.mkdir(parents=True, exist_ok=True)
    records = {}
    with ProcessPoolExecutor(options.processes) as pool:
        for setting in (each for each in SETTINGS if any(text in str(each) for text in options.only)):
            file = options.records / f"{setting}, world {options.world}.jsonl"
            runs = [_record(json.loads(line)) for line in file.read_text().splitlines()] if file.exists() else []
            missing = range(len(runs), options.runs)
            with file.open("a", buffering=1) as lines:
                for record in pool.map(functools.partial(simulate, setting, world=options.world), missing):
                    lines.write(json.dumps(dataclasses.asdict(record), default=np.generic.item) + "\n")
                    runs.append(record)
            records[setting] = runs
    print_tables(records)


if __name__ == "__main__":
    main()
