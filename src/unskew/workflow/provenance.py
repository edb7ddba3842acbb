"""Recording where a result came from."""

import hashlib
import platform
from datetime import UTC, datetime
from typing import Any

import numpy as np

from unskew.arrays import Ints
from unskew.engine.runtime import library_versions
from unskew.engine.session import Session
from unskew.results.records import Provenance
from unskew.tasks.base import BaseTask
from unskew.workflow.run import Run


def data_fingerprint(digests: list[bytes], labels: Ints) -> str:
    """The same for the same images and labels, wherever they lie and in whatever order."""
    labels = np.ascontiguousarray(labels, dtype=np.int64)
    if len(set(map(len, digests))) != 1:
        each = sorted(digest + row.tobytes() for digest, row in zip(digests, labels, strict=True))
        return hashlib.sha256(b"".join(each)).hexdigest()
    # The same bytes in the same order, ten times as fast. Rows whose starts all differ are sorted by those alone.
    rows = np.empty(len(digests), [("digest", f"S{len(digests[0])}"), ("labels", np.int64, labels.shape[1:])])
    rows["digest"], rows["labels"] = digests, labels
    starts = rows["digest"].astype("S8").view(">u8").astype(np.uint64)
    order = starts.argsort()
    ordered = rows.view(f"S{rows.itemsize}").take(order)
    if not np.diff(starts[order]).all():
        ordered.sort(kind="stable")
    return hashlib.sha256(ordered.view(np.uint8).data).hexdigest()


def provenance(task: BaseTask, run: Run, session: Session[Any] | None, **fields: Any) -> Provenance:
    if session is not None:
        source, runtime = session.source, session.runtime
        fields = {
            "model": source.name,
            "revision": source.revision,
            "model_fingerprint": source.fingerprint,
            "device": runtime.device,
            "precision": runtime.precision,
        } | fields
        if source.access == "outputs":  # a user's own model chooses both for itself
            fields |= {"device": None, "precision": None, "images_in_float32": None}
    return Provenance(
        task=task.name,
        seed=run.seed,
        limit=run.limit,
        versions=library_versions() | {"python": platform.python_version()},
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        **fields,
    )
