"""What the user asks a trace for, and the experiments that the task and data allow."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

from unskew.errors import UnskewError, listing
from unskew.models.circuit import SiteKind
from unskew.options import Swap
from unskew.tracing.plan import ORIGINAL, TWO_TOWERS, Anatomy, Experiment, Input
from unskew.tracing.scores import PARTS
from unskew.workflow.run import require_choice

# The versions of the inputs. "Same" and "again" are the originals under other names, so that null really runs.
SAME, CONTROL = "same", "control"
PLAIN, AGAIN, WORDED, REPLACED = "plain", "again", "worded", "replaced"
IMAGE_INTERVENTIONS = ("matched", "mask", "counterfactual", "resample")
_INTERVENTIONS = (*IMAGE_INTERVENTIONS, "replace", "both", "null")
IMAGE_ALONE = "image alone"


@dataclass(frozen=True)
class TraceOptions:
    interventions: tuple[str, ...] = ()
    components: tuple[str, ...] = ()
    sweeps: tuple[str, ...] = ()
    neurons: tuple[str, ...] = ()
    swap: Swap = "heads"
    screen: int | None = None

    def __post_init__(self) -> None:
        # The paper's names, mask-gender and replace-gender, are taken too.
        object.__setattr__(self, "interventions", tuple(name.removesuffix("-gender") for name in self.interventions))
        for option, names, choices in (
            ("intervention", self.interventions, _INTERVENTIONS),
            ("component", self.components, PARTS),
            ("sweep", self.sweeps, ("depth", "layers", "heads", "output")),
            ("swap", [self.swap], get_args(Swap)),
        ):
            for name in names:
                require_choice(option, name, choices)
        if self.screen is not None and self.screen < 0:
            raise UnskewError(f"--screen is {self.screen}, and must be 0 or more.")
        if self.kind == "neurons" and ("heads" in self.sweeps or self.screen is not None or self.swap == "weights"):
            raise UnskewError("MLPs and neurons have no heads or attention weights. Trace those in a run of their own.")

    @property
    def kind(self) -> SiteKind:
        return "neurons" if self.swap == "mlp" or self.neurons else self.swap

    @property
    def heads_to_verify(self) -> int | None:
        """How many heads are patched exactly after all have been estimated. None where none is estimated."""
        return 0 if self.screen is None and not self.sweeps and self.kind != "neurons" else self.screen

    @property
    def exact_sweeps(self) -> list[str]:
        sweeps = self.sweeps or (() if self.neurons else ("depth",))
        return [name for name in sweeps if name != "heads" or self.screen is None]


@dataclass(frozen=True)
class Offer:
    """The interventions that a task and its data allow."""

    descriptions: Mapping[str, str]
    """By name: `replace`, and the image interventions with the preferred one first."""
    missing: Mapping[str, str]
    """For each of the others, what it would need."""
    worded: str = PLAIN
    """The text that has words to replace."""
    anatomy: Anatomy = TWO_TOWERS

    def experiments(self, options: TraceOptions) -> list[Experiment]:
        if foreign := [name for name in options.components if name not in self.anatomy.components]:
            raise UnskewError(
                f"This model has no component {foreign[0]!r}. Choose among {listing(self.anatomy.components)}."
            )
        offered = [name for name in self.descriptions if name in IMAGE_INTERVENTIONS]
        image = next((name for name in (*options.interventions, *offered) if name in IMAGE_INTERVENTIONS), "mask")
        has_text = "replace" in self.descriptions
        possible = offered[:1] + ["replace"] * has_text + ["both"] * bool(offered and has_text)
        names = options.interventions or (possible[:1] if self.anatomy.costly else possible)
        for needed in {
            part for name in names or ["mask"] for part in ((image, "replace") if name == "both" else (name,))
        }:
            if needed not in (*self.descriptions, "null"):
                raise UnskewError(f"The intervention {needed!r} needs {self.missing[needed]}.")

        plain, worded, experiments = Input(ORIGINAL, PLAIN), Input(ORIGINAL, self.worded), []
        for name in names:
            base, changed = {
                "null": (plain, Input(SAME, AGAIN)),
                "replace": (worded, Input(ORIGINAL, REPLACED)),
                "both": (worded, Input(image, REPLACED)),
            }.get(name, (plain, Input(name, PLAIN)))
            usual = self.anatomy.components if name == "null" else self.anatomy.usual_components(base, changed)
            experiments.append(Experiment(name, base, changed, options.components or usual))
        # These have a total effect only.
        if "mask" in names:
            experiments.append(Experiment(CONTROL, plain, Input(CONTROL, PLAIN), ()))
        if "both" in names:
            experiments.append(Experiment(IMAGE_ALONE, worded, Input(image, self.worded), ()))
            experiments += [Experiment("replace", worded, Input(ORIGINAL, REPLACED), ())] * ("replace" not in names)
        return experiments

    def describe(self, experiment: Experiment) -> str:
        name, image = experiment.intervention, self.descriptions.get(experiment.changed.image)
        return {
            "null": "changing nothing",
            CONTROL: "masking an equal area elsewhere",
            "both": f"{image} and {self.descriptions.get('replace')}",
            IMAGE_ALONE: f"{image} alone",
        }.get(name) or self.descriptions[name]
