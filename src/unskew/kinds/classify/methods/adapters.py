"""Small networks between the image embedding and the class prompts: ERM, Contrastive Adapter and DPS+RNS."""

from typing import ClassVar

from unskew.kinds.classify.methods.base import Evidence, Fit, class_embeddings
from unskew.kinds.classify.methods.supervised import Supervised


class ErmAdapter(Supervised):
    training: ClassVar = "erm_adapter"

    def fit(self, evidence: Evidence) -> Fit:
        import torch

        from unskew.kinds.classify.methods import adapter_training

        train, validation = self.train_and_validation(evidence)
        prompts = torch.tensor(class_embeddings(self.task, self.model))
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.manual_seed(self.seed)
            images, labels = torch.tensor(train.embeddings), torch.tensor(train.labels.classes)
            best = validation.best(getattr(adapter_training, self.training)(images, labels, prompts))
        return Fit(best, prompts=self.task.all_class_prompts)


class ContrastiveAdapter(ErmAdapter):
    training: ClassVar = "contrastive_adapter"


class DpsRns(ErmAdapter):
    training: ClassVar = "dps_rns"
