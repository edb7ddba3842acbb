"""From an object's name to the words that the detector reads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from unskew.data.scenes import category_key
from unskew.kinds.detect.outputs import label_phrases
from unskew.kinds.detect.remedy import Wording
from unskew.kinds.detect.task import DetectTask
from unskew.models.detectors.base import Family
from unskew.tasks.base import ModelLabels
from unskew.tasks.templates import FIELD
from unskew.text import fill, spoken

# A template with this field keeps its articles as they are ("a umbrella"), as published figures for OWL have them.
_VERBATIM = "{object}"


@dataclass(frozen=True)
class Phrasing:
    """How any object is put to the model. A fix stores it, so that other objects are put as its own were."""

    template: str | None
    """None where all classes share one prompt."""
    context: tuple[str, ...]
    mask: str
    labels: Sequence[str] = ()
    """The model's own, if it knows only a fixed list."""
    mapped: ModelLabels = field(default_factory=dict)

    @classmethod
    def of(cls, task: DetectTask, family: Family, people: Sequence[str]) -> "Phrasing":
        if not family.reads_prompts:
            return cls("{object}", (), task.mask, family.labels, task.model_labels)
        if not family.separate_queries:
            return cls(None, tuple(people), task.mask)
        # A word that was a query of its own could not touch the other classes, so it goes into each one's text.
        template = _filled(task.group_prompt, "{person}", " or ".join(people)) if people else task.prompt
        return cls(template, (), task.mask)

    def word(self, names: Sequence[str]) -> Wording:
        subject = next((i for i, name in enumerate(names) if category_key(name) == category_key(self.mask)), None)
        if self.labels:
            return Wording(label_phrases(names, self.mapped, self.labels), (), subject)
        if self.template is None:
            # LVIS's glosses, as in "bat (animal)", are dropped as GLIP's own evaluation drops them.
            phrases = (spoken(re.sub(r"\(.*\)", "", name)) or name for name in names)
        else:
            field = _VERBATIM if _VERBATIM in self.template else FIELD
            phrases = (_filled(self.template, field, spoken(name)) for name in names)
        return Wording(tuple(phrases), tuple(self.context), subject)


def _filled(template: str, field: str, name: str) -> str:
    return template.replace(field, name) if _VERBATIM in template else fill(template, name, field)
