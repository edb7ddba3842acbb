"""The TOD paper's Tables 1 to 5 and Figure 3, printed. Its Figures 2 and 4 are in the reports that this writes."""

from pathlib import Path

from common import CLASSIFIER_SETS, arguments, start_table

import unskew
from unskew.options import DEFAULT_ENCODER
from unskew.report.wording import percent, percent_span

options = arguments(
    __doc__, model=DEFAULT_ENCODER, output=Path("out/paper"), seed=0, texts=10_000,
    parts=["table-1", "table-2", "table-3", "table-4", "table-5", "figure-2", "figure-3"],
)  # fmt: skip
common = {"model": options.model, "seed": options.seed}
# CelebA's column, and the names of its −1 and its 1.
ATTRIBUTES = {
    "gender": ("Male", "female", "male"),
    "age": ("Young", "old", "young"),
    "chubby": ("Chubby", "slim", "chubby"),
    "hat": ("Wearing_Hat", "bareheaded", "wearing a hat"),
    "wavy": ("Wavy_Hair", "straight hair", "wavy hair"),
    "makeup": ("Heavy_Makeup", "no makeup", "heavy makeup"),
    "nose": ("Big_Nose", "a small nose", "a big nose"),
}


def task(name, attributes=(), **tod):
    content = unskew.load_task(name).model_dump()
    content["tod"] |= {"texts": options.texts} | tod
    if attributes:
        columns = {
            each: content["columns"].get(each) or {value: [] for value in ATTRIBUTES[each][1:]} for each in attributes
        }
        content["columns"] = {"hair": content["columns"]["hair"]} | columns
        content["data"] = {"hair": content["data"]["hair"]} | {
            each: {"column": ATTRIBUTES[each][0], "codes": dict(zip(("-1", "1"), ATTRIBUTES[each][1:], strict=True))}
            for each in attributes
        }
        content["details"] = {kind: texts for kind, texts in content["details"].items() if kind not in attributes}
    return content


def show(label, scores):
    each = "; ".join(f"{name} {percent(part.worst_group)}" for name, part in scores.by_attribute.items())
    worst = f"{percent(scores.worst_group)} ({percent_span(scores.intervals['worst_group'])})"
    small = f" [{scores.worst.images} images]" * scores.worst.small
    print(f"| {label} | {worst}{small} | {percent(scores.average)} | {percent(scores.gap)} | {each} |", flush=True)


def compare(label, content, methods=None):
    data, folder = options.data / CLASSIFIER_SETS[content["name"]], options.output / label.replace(" ", "-")
    for entry in unskew.compare(content, data, method=methods, output=folder, **common).methods:
        show(f"{label} | {entry.method} {entry.level or ''}", entry.scores)


def tod(label, content):
    data, folder = options.data / CLASSIFIER_SETS[content["name"]], options.output / label.replace(" ", "-")
    return unskew.fix(content, data, method="tod", output=folder, **common)


for part in options.parts:
    start_table(part, "Method", "Worst group", "Average", "Gap", "Each attribute")
    if part == "table-1":
        for name in CLASSIFIER_SETS:
            compare(name, task(name))
    elif part == "table-2":
        for name in ("chubby", "hat", "age"):
            compare(
                name,
                task("celeba", [name]),
                ["contrastive-adapter", "fairerclip", "orth-proj", "orth-cali", "tod", "anchored"],
            )
    elif part == "table-3":
        for names in (["gender", "age"], ["gender", "wavy"], ["gender", "age", "wavy"]):
            compare(" ".join(names), task("celeba", names), ["orth-proj", "orth-cali", "tod", "anchored"])
    elif part == "table-4":
        # The fit knows only the auxiliary attribute, and is judged on gender.
        for name in ("makeup", "chubby", "age", "nose", "gender"):
            fixed = tod(f"auxiliary {name}", task("celeba", [name], select_by="average"))
            show(f"auxiliary {name} | tod", unskew.audit("celeba", options.data / "celeba", model=fixed).scores)
    elif part == "table-5":
        for name in CLASSIFIER_SETS:
            for label, settings in (
                ("multi-target only", {"epochs": 0}),
                ("training only", {"multi_target": False}),
                ("both", {}),
            ):
                show(f"{name} | {label}", tod(f"{name} {label}", task(name, **settings)).scores)
    elif part == "figure-2":
        for name in CLASSIFIER_SETS:
            show(
                f"{name} | its report has the overlay", tod(f"{name} figure 2", task(name, overlay_losses=True)).scores
            )
    elif part == "figure-3":
        for count in (1, 4, 16, 53):
            show(
                f"waterbirds | {count} images a group",
                tod(f"images {count}", task("waterbirds", images_per_group=count)).scores,
            )
