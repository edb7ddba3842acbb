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
    rows = sorted(digest + row.tobytes() for digest, row in zip(digests, labels.astype(np.int64), strict=True))
    return hashlib.sha256(b"".join(rows)).hexdigest()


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
