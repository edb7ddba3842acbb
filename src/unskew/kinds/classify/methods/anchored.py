"""The default: a classifier made from text, which images, a teacher and labels move as far as they give reason to.

Text knows which direction is the class and which the attribute, but not where images lie along them. All else enters as
evidence of which group each image belongs to, and nothing here has a setting for the user to tune.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from unskew.arrays import UNKNOWN, Ints
from unskew.engine.embedding import Embedder
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.methods.base import ClassifyMethod, Evidence, Fit, zero_shot
from unskew.kinds.classify.methods.from_text import FromText
from unskew.kinds.classify.methods.learning import MOST_UNLABELLED, Seen, learn
from unskew.kinds.classify.methods.mixture import Placed, place_groups
from unskew.kinds.classify.methods.refit_head import refit_head
from unskew.results.records import FitReport
from unskew.text import counted
from unskew.workflow.holdout import Pool

# With fewer labels of each class than this, it may be chance that they share an attribute value.
_ENOUGH_TO_CONFOUND = 10


class Anchored(ClassifyMethod):
    also_uses = ("unlabelled", "labels")
    takes = ("teacher",)

    def fit(self, evidence: Evidence) -> Fit:
        if isinstance(self.model, Embedder) and self.model.head:
            return refit_head(self.task, zero_shot(self.task, self.model), evidence)
        text, pool = self._from_text, evidence.pool(MOST_UNLABELLED)
        report = FitReport(texts=len(text.texts), sample_texts=text.texts[:: max(1, len(text.texts) // 4)][:4])
        classifier = None if pool is None else self._learn(pool, report)
        return Fit(classifier or text.classifier, report, text.prompts)

    def _learn(self, pool: Pool, report: FitReport) -> Classifier | None:
        text, teacher = self._from_text, self.options.get("teacher")

        def ask_teacher(positions: Ints) -> Placed:
            assert teacher is not None
            report.settings |= {"teacher": teacher.source.name, "images shown to the teacher": len(positions)}
            if teacher.source.revision:
                report.settings["teacher's revision"] = teacher.source.revision
            embeddings = teacher.images(pool.images.take(positions), label="Encoding images for the teacher")
            return place_groups(self._from_teachers_text, embeddings)

        embeddings = self.model.on_demand(pool.images, label="Encoding images to fit on")
        seen = Seen(embeddings, pool.labels, pool.picked, pool.typical)
        if obstacle := self._obstacle(seen.labels):
            report.findings.append(f"{obstacle}, so the labels were not used.")
            seen = replace(seen, labels=np.full_like(seen.labels, UNKNOWN))
        classifier = learn(text, seen, None if teacher is None else ask_teacher)
        if classifier is None:
            report.findings.append("There are too few images for this many groups, so the fit uses text alone.")
        elif seen.picked.all():
            report.findings.append(
                "The fit saw only picked images, which are hard ones, so it stays near its text. Give the data that "
                "they were picked from as --data, and the picked table as --labels."
            )
        elif guessed := int((seen.labels[seen.labelled] == UNKNOWN).any(axis=1).sum()):
            report.findings.append(f"The model guessed missing attribute values for {counted(guessed, 'image')}.")
        return classifier

    def _obstacle(self, labels: Ints) -> str | None:
        """Why these labels would mislead the fit, if they would."""
        known = labels[labels[:, 0] != UNKNOWN]
        alone, fewest = len(known) == len(labels), np.bincount(known[:, 0], minlength=len(self.task.classes)).min()
        if alone and fewest < 2:
            return "Some class has fewer than two labelled images to fit on"
        for column, attribute in enumerate(self.task.attributes, start=1):
            pairs = pd.DataFrame(known[:, [0, column]]).drop_duplicates().to_numpy()
            confounded = len(pairs) == len(self.task.classes) and len(set(pairs[:, 1])) > 1 and pairs.min() >= 0
            if confounded and (alone or fewest >= _ENOUGH_TO_CONFOUND):
                return f"In the labelled images each class has one {attribute}, which cannot be told apart from it"
        return None

    @cached_property
    def _from_text(self) -> FromText:
        return FromText.read(self.task, self.model, self.seed)

    @cached_property
    def _from_teachers_text(self) -> FromText:
        return FromText.read(self.task, self.options["teacher"], self.seed)
