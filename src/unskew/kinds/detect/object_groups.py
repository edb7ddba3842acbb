"""A detector's false positives by kind of object, as in Weng et al.'s Figures 4 and 7."""

from unskew.data.scenes import category_key
from unskew.kinds.detect.samples import Objects
from unskew.kinds.detect.scoring import Scored
from unskew.stats.object_groups import ObjectGroup, score_object_groups


def object_groups(scored: Scored) -> list[ObjectGroup]:
    """Score the task's `object_groups` or, where it has none, the annotations' supercategories."""
    task, objects = scored.scenes.task, scored.scenes.objects
    spelled = {category_key(name): name for name in objects.names}
    sets = {
        kind: [spelled.get(category_key(name), name) for name in names] for kind, names in task.object_groups.items()
    }
    return score_object_groups(
        sets or _by_supercategory(objects),
        scored.peaks > scored.threshold,
        scored.scenes.truth,
        objects=objects.scored_names,
        groups=task.groups,
        seed=scored.seed,
    )


def _by_supercategory(objects: Objects) -> dict[str, list[str]]:
    """The supercategories that have several objects, unless one holds them all and so tells nothing apart."""
    sets: dict[str, list[str]] = {}
    for label in objects.scored:
        if kind := objects.categories[label].supercategory:
            sets.setdefault(kind, []).append(objects.names[label])
    return {kind: names for kind, names in sets.items() if len(names) > 1} if len(sets) > 1 else {}
