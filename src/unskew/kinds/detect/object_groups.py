"""A detector's false positives by kind of object, as in Weng et al.'s Figures 4 and 7."""

from unskew.kinds.detect.scoring import Scored
from unskew.stats.object_groups import ObjectGroup, by_supercategory, score_object_groups


def object_groups(scored: Scored) -> list[ObjectGroup]:
    """Score the task's `object_groups` or, where it has none, the annotations' supercategories."""
    task, objects = scored.scenes.task, scored.scenes.objects
    names, categories = objects.scored_names, [objects.categories[label] for label in objects.scored]
    return score_object_groups(
        task.object_groups or by_supercategory(names, categories),
        scored.peaks > scored.threshold,
        scored.scenes.truth,
        objects=names,
        groups=task.groups,
        seed=scored.seed,
    )
