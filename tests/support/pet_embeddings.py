"""Made-up embeddings of pets, in which the place is a stronger cue than the pet and goes with it."""

import itertools

import numpy as np

from unskew import load_task
from unskew.arrays import unit
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.measures import Labels, worst_group_accuracy
from unskew.kinds.classify.methods.supervised import Images

WORDS = ["cat", "dog", "fox", "hall", "yard", "shed"]
COLUMNS = {"pet": WORDS[:3], "place": WORDS[3:]}
TASK = load_task({"target": "pet", "columns": {name: {v: [] for v in values} for name, values in COLUMNS.items()}})
GROUPS = np.array(list(itertools.product(range(3), repeat=2)))
AXES = np.eye(24, dtype=np.float32)


def images(seed, count, together):
    rng = np.random.default_rng(seed)
    pets = rng.choice(3, count, p=[0.5, 0.3, 0.2])
    places = np.where(rng.random(count) < together, pets, rng.integers(0, 3, count))
    x = AXES[pets] + 2 * AXES[3 + places] + 0.35 * AXES[0] + 3 * AXES[-1] + rng.normal(0, 0.25, (count, 24))
    return Images(unit(x).astype(np.float32), Labels("pet", COLUMNS, {"pet": pets, "place": places}))


class Embedder:
    """A class's name carries some of its usual place."""

    logit_scale = 100.0

    def texts(self, texts, **_):
        meanings = AXES[:6] + np.vstack([0.6 * AXES[3:6], np.zeros((3, 24))])
        return unit(np.array([[word in text for word in WORDS] for text in texts]) @ meanings).astype(np.float32)


def worst(classifier):
    test = images(2, 3000, 0)
    return worst_group_accuracy(
        test.labels, Classifier.from_arrays(classifier.arrays).logits(test.embeddings).argmax(axis=1)
    )


ZERO_SHOT = worst(Classifier.linear(Embedder().texts(TASK.class_prompts), np.zeros(3)))
