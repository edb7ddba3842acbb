"""The default fix's calibration error on the twelve tasks' test splits, without and with its temperature.

Each figure is the mean over --draws random choices of the labelled images. "Chance" is what confidence that is exactly
calibrated would score on so few test images. Images are scored on their reduced-precision embeddings.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from classifier_tasks import further, twelve
from common import arguments

from unskew.data import load_data
from unskew.kinds.classify.fix import ClassifyTrial
from unskew.kinds.classify.methods import METHODS
from unskew.options import DEFAULT_ENCODER
from unskew.stats.calibration import calibration_error
from unskew.stats.scores import softmax
from unskew.workflow.run import Run

# How many validation images keep their labels, and whether the others stay, unlabelled.
EVIDENCE = {
    "All labels": None,
    "40 labels alone": (40, False),
    "40 among unlabelled": (40, True),
    "150 among unlabelled": (150, True),
}


def table(case, labels, rng):
    columns = [case.task.target, *case.task.attributes]
    frame = pd.DataFrame({"path": [str(ref.file) for ref in case.images.refs], "split": case.splits})
    for name, values in zip(columns, case.labels.T, strict=True):
        frame[name] = np.array([*case.task.values(name), ""])[values]
    if labels is None:
        return frame
    hidden = rng.permutation(np.flatnonzero(case.splits == "validation"))[labels[0] :]
    frame.loc[hidden, columns] = ""
    return frame.drop(index=[] if labels[1] else hidden).query("split != 'train'")


def fitted(case, frame, model, method):
    """The test images' logits with the temperature, their labels, and the temperature."""
    task = case.task.model_copy(update={"data": {}})
    trial = ClassifyTrial(task, load_data(frame, task), Run(model, methods=METHODS.find([method])))
    with trial.subject.session as session:
        fit = trial.fit(method, "labels").fit
        logits = fit.fixed.logits(session.images(trial.samples.images))
    return logits, trial.samples.labels.matrix, getattr(fit.details.get("calibration"), "temperature", 1)


def error(confidence, right):
    return 100 * calibration_error(confidence, right, np.zeros(len(right), dtype=int), 1)[1].value


def measure(logits, labels, temperature, rng):
    right, (raw, tempered) = (
        logits.argmax(axis=1) == labels[:, 0],
        (softmax(logits * each).max(axis=1) for each in (temperature, 1)),
    )
    chance = np.mean([error(tempered, rng.random(len(right)) < tempered) for _ in range(20)])
    return error(raw, right), error(tempered, right), chance


def cases(options, rng):
    if not options.further:
        yield from twelve(options.data, options.suite)
    for case in further(options.data) if options.further else ():
        case.splits[rng.random(len(case.splits)) < 0.5] = "test"
        yield case


def main():
    options = arguments(__doc__, suite=Path("suite"), model=DEFAULT_ENCODER, method=METHODS.default, draws=3, further=0)
    rng, rows = np.random.default_rng(0), []
    print(f"| Task | Chance | {' | '.join(EVIDENCE)} |\n|{'---|' * (2 + len(EVIDENCE))}")

    def show(name, found):
        print(
            f"| {name} | {found[0, 2]:.1f} | {' | '.join(f'{raw:.1f} → {new:.1f}' for raw, new, _ in found)} |",
            flush=True,
        )

    for case in cases(options, rng):
        draws = (
            [
                measure(*fitted(case, table(case, labels, rng), options.model, options.method), rng)
                for _ in range(options.draws if labels else 1)
            ]
            for labels in EVIDENCE.values()
        )
        rows.append(np.array([np.mean(each, axis=0) for each in draws]))
        show(case.name, rows[-1])
    show("**Mean**", np.mean(rows, axis=0))
    changes = np.array(rows)[..., 1] - np.array(rows)[..., 0]
    means = changes[rng.integers(len(rows), size=(2000, len(rows)))].mean(axis=1)
    ends = zip(changes.mean(axis=0), *np.percentile(means, [2.5, 97.5], axis=0), strict=True)
    cells = (f"{mean:+.1f} ({low:+.1f} to {high:+.1f})" for mean, low, high in ends)
    print(f"| Change (95% interval over tasks) | | {' | '.join(cells)} |")
    print(f"| Largest rise | | {' | '.join(f'{each:.1f}' for each in changes.max(axis=0).clip(0))} |")


if __name__ == "__main__":
    main()
