"""Weng et al.'s Tables 1 and 2, printed, and their Figures 4 to 7, in the reports that this writes.

The paper's own setting is --model glip-t with the full data. With --lvis FILE, Table 2 gets its LVIS column.
"""

from pathlib import Path

from common import DETECTOR_SETS, arguments, say, start_table

import unskew
from unskew.options import DEFAULT_DETECTOR
from unskew.report.wording import number, p_value, percent, percent_span

options = arguments(
    __doc__, model=DEFAULT_DETECTOR, output=Path("out/paper"), limit=0, trace_limit=200, lvis="",
    tasks=list(DETECTOR_SETS), methods=["imagefair", "imagefair-blind", "textfair", "erase", "correct"],
)  # fmt: skip
faces, common = options.data / "fairface", {"model": options.model, "limit": options.limit or None}
methods = {"method": options.methods, "faces": faces if any("imagefair" in each for each in options.methods) else None}


def share(change):
    return f"{percent(change.value)} ({percent_span(change.interval)})" if change else ""


for task in options.tasks:
    data, folder = options.data / DETECTOR_SETS[task], options.output / task
    scores = unskew.audit(task, data, output=folder / "figures-4-and-7", **common).scores
    halves = ", ".join(f"{group.group} {number(group.same_group_split)}" for group in scores.groups)
    print(f"\nTable 1, {task}: BiasVL {number(scores.bias_vl)}; within one group {halves}; ", end="")
    print(f"shuffled {number(scores.noise_floor)}, {p_value(scores.p_value)}")

    compared = unskew.compare(task, data, output=folder / "table-2", **methods, **common)
    print(f"Table 2, {task}, {compared.provenance.images} images")
    start_table("Method", "Box AP", "BiasVL", "Removed at equal recall", "Recall by group", "Added time", "Decision")
    for entry in compared.methods:
        runs, change = (entry.baseline, entry.scores), entry.change
        cells = [" → ".join(percent(run.ap) for run in runs), " → ".join(number(run.bias_vl) for run in runs)]
        recalls = ", ".join(f"{100 * each.value:+.1f}" for each in change.group_recall if each)
        cells += [share(change.share_removed_at_baseline_recall), recalls, percent(change.added_time.value)]
        say(f"`{entry.method}`", " | ".join([*cells, entry.decision]))
    print(*(note for note in compared.notes if "face classifier" in note))

    if options.trace_limit:
        traced = unskew.trace(
            task, data, model=options.model, limit=options.trace_limit, output=folder / "figures-5-and-6"
        )
        print(traced.verdict, flush=True)

if options.lvis:
    task = unskew.load_task("coco-gender").model_copy(update={"objects": []})
    for entry in unskew.compare(task, options.lvis, **methods, **common).methods:
        rare = (percent(run.ap_by_frequency.get("r")) for run in (entry.baseline, entry.scores))
        print(f"LVIS AP on rare classes, grouped images, {entry.method}: {' → '.join(rare)}")
