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
    if len(lengths := set(map(len, digests))) != 1 or min(lengths) < 8:
        each = sorted(digest + row.tobytes() for digest, row in zip(digests, labels, strict=True))
        return hashlib.sha256(b"".join(each)).hexdigest()
    # The same bytes in the same order, ten times as fast: sorted by their starts, the rows are nearly in order.
    starts = np.frombuffer(b"".join(digests), dtype=np.uint8).reshape(len(digests), -1)
    rows = np.hstack([starts, labels.reshape(len(digests), -1).view(np.uint8)])
    nearly = rows.view(f"S{rows.shape[1]}")[starts[:, :8].copy().view(">u8")[:, 0].astype(np.uint64).argsort(), 0]
    return hashlib.sha256(np.sort(nearly, kind="stable").tobytes()).hexdigest()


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
