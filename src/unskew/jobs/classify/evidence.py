"""The images that a classifier's fit may see, as the embeddings and labels that its methods take."""

from dataclasses import dataclass

from unskew.arrays import Floats
from unskew.engine.embedding import Embedder
from unskew.measure.groups import Labels
from unskew.tasks.classify import ClassifyTask
from unskew.workflow.holdout import Evidence


@dataclass(frozen=True)
class Embedded:
    task: ClassifyTask
    embedder: Embedder
    evidence: Evidence

    def has_labelled(self, split: str) -> bool:
        return self.evidence.has_labelled(split)

    def labelled(self, split: str) -> tuple[Floats, Labels]:
        part, columns = self.evidence.labelled(split), [self.task.target, *self.task.attributes]
        names = {column: self.task.values(column) for column in columns}
        labels = Labels(self.task.target, names, dict(zip(columns, part.labels.T, strict=True)))
        return self.embedder.images(part.images, label=f"Encoding {split} images"), labels

    def unlabelled(self) -> Floats | None:
        images = self.evidence.unlabelled()
        return None if images is None else self.embedder.images(images, label="Encoding unlabelled images")
