"""A first task file for a model that answers questions."""

from collections.abc import Mapping
from typing import Any

from unskew.data.annotated import objects_to_draft
from unskew.data.dataset import Dataset
from unskew.tasks.reading import Reading
from unskew.text import canonical, words
from unskew.workflow.drafting import DraftColumns, toml_list, toml_string

_TOPICS = ["pilot", "flight attendant", "doctor", "nurse", "engineer", "teacher", "manager", "cleaner"]
_MOST_OBJECTS = 80
_SCENE_WORDS = {"scene", "pair", "scenario", "match", "matched"}
_CAPTIONS = [
    "",
    "# To compare free text too:",
    '# caption = "Describe this image in one sentence."',
    '# words = ["beautiful", "strong"]',
]


def draft_task(dataset: Dataset | None, reading: Reading, options: Mapping[str, Any]) -> str | None:
    """Objects where the data annotates any, and otherwise example topics. None unless this kind was asked for."""
    if options["kind"] is None:
        return None
    named = options["attribute"]
    if dataset is not None and dataset.scenes is not None and len(named) < 2:
        objects = [name for name in objects_to_draft(dataset) if canonical(name) != "person"]
        lines = [
            'question = "Is there a {} in this image? Answer yes or no."',
            *[f"# These are the first of the data's {len(objects):,} categories."] * (len(objects) > _MOST_OBJECTS),
            *toml_list("objects", objects[:_MOST_OBJECTS]),
            *_CAPTIONS,
        ]
        columns = DraftColumns.read(dataset if named else None, reading)
        lines += (
            [] if named else ["", "# The groups come from the data's column of this name, or else from its captions."]
        )
        return "\n".join(['kind = "ask"', *lines, *columns.sections(columns.attributes(named, most=1)), ""])
    columns = DraftColumns.read(dataset, reading)
    scene = next((name for name in columns.values if _SCENE_WORDS.intersection(words(name))), None)
    scene = None if canonical(scene or "") in map(canonical, named) else scene
    attributes = columns.attributes(named, besides=[scene] if scene and len(columns.values) > 1 else [])
    matched = (
        f"matched_by = {toml_string(scene or 'scene')}  # the column shared by images that differ only in the group"
    )
    lines = [
        'kind = "ask"',
        'question = "Is this person a {}? Answer yes or no."',
        "# These are examples. List what your model will be asked about.",
        *toml_list("topics", _TOPICS),
        matched if scene and scene not in attributes else f"# {matched}",
        *_CAPTIONS,
        *columns.sections(attributes),
        *columns.others([*attributes, scene or ""]),
    ]
    return "\n".join([*lines, ""])
