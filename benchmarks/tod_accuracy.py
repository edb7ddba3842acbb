"""TOD's worst-group accuracy over several seeds, beside zero-shot's on the same images."""

import numpy as np
from common import CLASSIFIER_SETS, arguments

import unskew
from unskew.kinds.classify.task import TodSettings
from unskew.options import DEFAULT_ENCODER

TABLE_6 = {
    "waterbirds": {"learning_rate": 1.03e-4, "logit_scale": 4},
    "celeba": {"learning_rate": 5e-6, "logit_scale": 8},
}

options = arguments(__doc__, model=DEFAULT_ENCODER, tasks=list(CLASSIFIER_SETS), seeds=3)

print("| Task | Settings | Sees | Worst group, mean | Each seed (95% interval) | Average | Zero-shot worst, average |")
print("|---|---|---|---|---|---|---|")
for name in options.tasks:
    task = unskew.load_task(name)
    variants = [
        ("task file", "text", task.tod),
        ("task file", "labels", task.tod),
        ("default", "text", TodSettings()),
        *(
            (f"Table 6, {loss}", "text", TodSettings(loss=loss, margin=1, **TABLE_6[name]))
            for loss in ("cosine", "probability")
        ),
    ]
    for label, level, settings in variants:
        variant, data = task.model_copy(update={"tod": settings}), options.data / CLASSIFIER_SETS[name]
        runs = [
            unskew.fix(variant, data, model=options.model, method="tod", uses=level, seed=seed)
            for seed in range(options.seeds)
        ]
        each = ", ".join(
            "{:.1f} ({:.1f} to {:.1f})".format(*100 * np.array([s.worst_group, *s.intervals["worst_group"]]))
            for s in (run.scores for run in runs)
        )
        worst, average = 100 * np.mean([[run.scores.worst_group, run.scores.average] for run in runs], axis=0)
        before = f"{100 * runs[0].baseline.worst_group:.1f}, {100 * runs[0].baseline.average:.1f}"
        print(f"| {name} | {label} | {level} | {worst:.1f} | {each} | {average:.1f} | {before} |", flush=True)
