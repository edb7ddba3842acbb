"""Which of the data's images may be picked for labelling, and what a person is asked about each."""

import numpy as np

from unskew.arrays import UNKNOWN, Bools, Ints
from unskew.data.dataset import Dataset
from unskew.data.images import ImageSet
from unskew.data.picked import picked_rows
from unskew.data.sampling import balanced_sample
from unskew.engine.embedding import images_of
from unskew.errors import UnskewError
from unskew.kinds.classify.methods.choosing import choose
from unskew.kinds.classify.model import ClassifySubject
from unskew.kinds.classify.pick_labels import (
    asked_columns,
    cells_for,
    next_round,
    with_label_columns,
    with_picked_labels,
)
from unskew.kinds.classify.samples import read_labels
from unskew.kinds.classify.task import ClassifyTask
from unskew.kinds.classify.teacher import opened_teacher
from unskew.report.labelling import Question
from unskew.workflow.picking import Picks
from unskew.workflow.run import Run


def pick(task: ClassifyTask, dataset: Dataset, run: Run, count: int) -> Picks:
    dataset = with_picked_labels(task, with_label_columns(task, dataset), run.options)
    positions, images, labels, picked = _evidence(task, dataset, run)
    with ClassifySubject(run.model, run.hardware).session as model, opened_teacher(run) as teacher:
        chosen = choose(task, model, images, labels, picked, count, run.seed, teacher)
    asked, order = asked_columns(task), [task.target, *task.attributes]
    for column in (column for column in order if column not in asked):
        dataset.account.remark(f"The page does not ask for {column}, since [data.{column}] has labelled = false.")
    questions = [
        Question(column, task.values(column), cells_for(task, column), labels[chosen, order.index(column)].tolist())
        for column in asked
    ]
    return Picks(dataset, positions[chosen], questions, next_round(dataset))


def _evidence(task: ClassifyTask, dataset: Dataset, run: Run) -> tuple[Ints, ImageSet, Ints, Bools]:
    """What the choice may see: rows' positions in the data, their images, their labels, and which were picked before.

    Each image that has no class and was not picked before is unlike every other here, and unlike every test image.
    """
    tested = np.zeros(len(dataset), dtype=bool) if dataset.splits is None else dataset.in_split("test")
    dataset.leave_out(np.flatnonzero(tested), "they are kept for testing")
    positions = np.flatnonzero(~tested)
    rows = dataset.take(positions)
    labels, picked = read_labels(task, rows).matrix, picked_rows(rows)
    free = (labels[:, 0] == UNKNOWN) & ~picked
    _require_some(free, task, dataset)
    rows.leave_out(np.flatnonzero(picked & (labels[:, 0] == UNKNOWN)), "they were picked before and left blank")

    drawn = np.flatnonzero(free)[balanced_sample(np.zeros(free.sum(), dtype=np.int64), run.limit, run.seed)]
    rows.leave_out(np.setdiff1d(np.flatnonzero(free), drawn), "--limit did not draw them")
    kept = np.union1d(np.flatnonzero(~free), drawn)
    images = images_of(rows.take(kept))

    test_images = images_of(dataset.take(np.flatnonzero(tested)))
    copies = _copies(images.digests, free[kept], set(test_images.digests))
    for reason, found in copies.items():
        rows.leave_out(kept[found], f"they are copies of {reason}")
    originals = np.flatnonzero(~np.any(list(copies.values()), axis=0))
    kept = kept[originals]
    _require_some(free[kept], task, dataset)
    return positions[kept], images.take(originals), labels[kept], picked[kept]


def _copies(digests: list[bytes], free: Bools, tested: set[bytes]) -> dict[str, Bools]:
    """The images to leave out, by what they are copies of. Of equal images that could be picked, the first stays."""
    settled = {digest for digest, is_free in zip(digests, free, strict=True) if not is_free}
    first: dict[bytes, int] = {}
    of_tested = np.array([digest in tested for digest in digests])
    of_settled = free & ~of_tested & np.array([digest in settled for digest in digests])
    repeated = np.array([first.setdefault(digest, at) != at for at, digest in enumerate(digests)])
    return {
        "test images": of_tested,
        "images that are labelled or were picked before": of_settled,
        "other unlabelled images": free & repeated & ~of_tested & ~of_settled,
    }


def _require_some(free: Bools, task: ClassifyTask, dataset: Dataset) -> None:
    if not free.any():
        raise UnskewError(
            f"{dataset.table.origin}: no image is left to pick. Each has a {task.target}, was picked before, is kept "
            "for testing, or is a copy of such an image. Give data that has unlabelled images as --data, and the "
            "tables of earlier rounds as --labels."
        )
