"""A method of fixing a classifier: each class is the mean of its groups' means, so that a small group counts fully."""

import numpy as np

import unskew


class GroupMeans(unskew.ClassifyMethod):
    needs = "labels"

    def fit(self, evidence):
        embeddings, labels = evidence.labelled()
        groups = np.unique(labels.matrix, axis=0)  # each row is a class, and then a value of each attribute
        means = np.array([embeddings[(labels.matrix == group).all(axis=1)].mean(axis=0) for group in groups])
        if len(set(groups[:, 0])) < len(self.task.classes):
            raise unskew.TooLittleEvidence("GroupMeans needs a labelled image of every class.")
        centres = np.array([means[groups[:, 0] == label].mean(axis=0) for label in range(len(self.task.classes))])
        # The nearest centre has the highest score.
        scale = self.model.logit_scale
        return unskew.Fit(unskew.Classifier.linear(scale * centres, -scale * (centres**2).sum(axis=1) / 2))
