"""How much the default classifier fix owes to its constants having been chosen on the tasks that measure it.

Each trial draws every constant anew, from half to twice its value. For each set of images, the trial that does best on
the other sets is scored on it. No test image is used: a fit sees two thirds of a task's validation images, and is
scored on the rest, in turn. For speed, embeddings are cut to their main axes and the span of the texts.
"""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from classifier_tasks import further, twelve
from common import arguments

from unskew.arrays import UNKNOWN
from unskew.engine.embedding import Embedder
from unskew.kinds.classify.methods import balanced_ridge, beliefs, from_text, learning, mixture
from unskew.kinds.classify.methods.choosing import most_useful
from unskew.models.encoders import find_encoder
from unskew.options import DEFAULT_ENCODER

OF_TEXT = {
    from_text: "HALF_TRUSTED DESCRIBED PROMPTED JOINED GROUP NEAREST_JOINED NEAREST_DESCRIBED BETWEEN_VALUES "
    "BETWEEN_JOINED COMMON FURTHER"
}
OF_IMAGES = {
    mixture: "SHRINKAGE TEXT_IN_DIRECTIONS SHARPNESS CENTRING ANCHOR UNIFORM_SHARE",
    beliefs: "TEACHER_WEIGHT TEXT_BESIDE_MIXTURE PRIOR_SHARPNESS SHARPNESS OFFSET BY_VALUE DIRECTION SOURCE SCALE",
    balanced_ridge: "PENALTY_FOR_INFERRED STRETCH ERROR_WIDTH WORST_SHARPNESS TUNING_PENALTY",
    learning: "LABEL_IS_WORTH TEXT_IS_WORTH",
}
# Whether there is a teacher, and the rounds of ten picked labels. None stands for all labels.
ROWS = {"Unlabelled": (False, 0), "Teacher": (True, 0), "40 picked": (False, 4), "Teacher and 40 picked": (True, 4)}
ROWS["All labels"] = False, None
FOLDS, SMALLEST_GROUP = 3, 8
options = arguments(
    __doc__, suite=Path("suite"), model=DEFAULT_ENCODER, teacher="google/siglip-base-patch16-224", trials=12
)


def reduced(task, model, embeddings):
    text, mean = from_text.FromText.read(task, model, 0), embeddings.mean(axis=0)
    main, of_rows = mixture._main_axes(embeddings - mean)[1].T, np.linalg.svd(text.rows, full_matrices=False)[2][:70]
    axes = np.linalg.qr(np.vstack([main, of_rows, text.centres, text.unfixed.weight, mean]).T)[0].astype(np.float32)
    unfixed = replace(text.unfixed, weight=text.unfixed.weight @ axes)
    return replace(text, centres=text.centres @ axes, rows=text.rows @ axes, unfixed=unfixed), embeddings @ axes


class Development:
    def __init__(self, case, model, teacher):
        rows = np.flatnonzero(case.splits == "validation")
        self.case, self.model, self.labels, images = case, model, case.labels[rows], case.images.take(rows)
        self.groups = np.unique(self.labels, axis=0, return_inverse=True)[1]
        self.embeddings = model.images(images, exact=case.image_set == "scenes")
        self.text, self.x = reduced(case.task, model, self.embeddings)
        self.teacher = teacher and reduced(case.task, teacher, teacher.images(images))
        order = np.lexsort((np.random.default_rng(0).random(len(rows)), self.groups))
        self.folds = order.argsort() % FOLDS
        self.unfixed = self.scores(self.text.unfixed.logits(self.x))

    def scores(self, logits):
        right, sizes = 100.0 * (logits.argmax(axis=1) == self.labels[:, 0]), np.bincount(self.groups)
        return np.array([(np.bincount(self.groups, right) / sizes)[sizes >= SMALLEST_GROUP].min(), right.mean()])

    def from_text(self):
        return self.scores(from_text.FromText.read(self.case.task, self.model, 0).classifier.logits(self.embeddings))

    def from_images(self, taught, rounds):
        logits = np.zeros((len(self.x), self.text.classes))
        for fold in range(FOLDS):
            logits[self.folds == fold] = self.fit(self.folds != fold, taught, rounds).logits(self.x[self.folds == fold])
        return self.scores(logits)

    def fit(self, rows, taught, rounds):
        x, known = self.x[rows], np.full(rows.sum(), rounds is None)
        placed = [mixture.place_groups(self.text, x)] if rounds else []

        def labels():
            return np.where(known[:, None], self.labels[rows], UNKNOWN)

        def teacher(positions):
            return mixture.place_groups(self.teacher[0], self.teacher[1][rows][positions])

        for _ in range(rounds or 0):
            known[most_useful(beliefs.believe(placed, self.text.groups, labels()), known, ~known, 10)] = True
        seen = learning.Seen(x, labels(), known & bool(rounds), np.ones_like(known))
        return learning.learn(self.text, seen, teacher if taught else None) or self.text.classifier


def trial(number, constants, tasks, measure):
    """Tasks × (worst group, average). Trial 0 keeps the constants as they are."""
    rng = np.random.default_rng(number)
    with ExitStack() as patches:
        for module, names in constants.items() if number else ():
            for name in (f"_{name}" for name in names.split()):
                patches.enter_context(mock.patch.object(module, name, getattr(module, name) * 2 ** rng.uniform(-1, 1)))
        return [measure(task) for task in tasks]


def report(row, constants, tasks, measure):
    found = np.array([trial(number, constants, tasks, measure) for number in range(options.trials + 1)])
    unfixed, sets = np.array([task.unfixed for task in tasks]), np.array([task.case.image_set for task in tasks])
    worst, average = (found[1:] - unfixed).transpose(2, 0, 1)
    merit = worst + 3 * (worst + 2).clip(None, 0) + 10 * (average + 1.3).clip(None, 0)  # harm outweighs gain
    left_out = np.array([found[1 + merit[:, sets != own].sum(axis=1).argmax(), at] for at, own in enumerate(sets)])
    means = (each[part, 0].mean() for part in (slice(12), slice(12, None)) for each in (unfixed, found[0], left_out))
    losses = (unfixed - left_out).max(axis=0).clip(0)
    print(f"| {row} | {' | '.join(f'{figure:.1f}' for figure in (*means, *losses))} |", flush=True)


with Embedder(find_encoder(options.model)) as base, Embedder(find_encoder(options.teacher)) as second:
    cases = [*twelve(options.data, options.suite), *further(options.data)]
    # The further tasks on birds and scenes are left out of the teacher's rows, since its images cost most to encode.
    every = [
        Development(case, base, second if at < 12 or case.image_set not in ("birds", "scenes") else None)
        for at, case in enumerate(cases)
    ]
    print("| The fit sees | Twelve: zero-shot | As shipped | Set left out | Further: zero-shot | As shipped ", end="")
    print("| Set left out | Largest loss of worst group | Of average |\n" + "|---" * 9 + "|")
    report("Text", OF_TEXT, every, Development.from_text)
    for name, given in ROWS.items():
        able = [task for task in every if task.teacher or not given[0]]
        report(name, OF_IMAGES, able, lambda task, given=given: task.from_images(*given))
