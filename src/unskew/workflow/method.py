"""The one shape of a method of removing bias, whatever the kind of task and whoever wrote it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Protocol, TypeVar, cast

from unskew.arrays import Arrays, Ints
from unskew.data.account import Account
from unskew.data.images import ImageSet
from unskew.errors import UnskewError, listing
from unskew.options import Level
from unskew.plugins import installed, load_plugin
from unskew.results.fixed import FixedModel
from unskew.results.records import FitReport
from unskew.workflow.holdout import LEVELS, Guard, Part, Pool

Task = TypeVar("Task")
Model = TypeVar("Model")
Features_co = TypeVar("Features_co", covariant=True)
Labels_co = TypeVar("Labels_co", covariant=True)


class TooLittleEvidence(UnskewError):
    """A method cannot fit this task at this level. `compare` notes that and goes on."""


class Storable(Protocol):
    """What a fit makes, such as a classifier's weights. Its arrays and settings are all that is saved."""

    @property
    def arrays(self) -> Arrays: ...

    @property
    def settings(self) -> Mapping[str, Any]:
        """These must be JSON."""


Fixed_co = TypeVar("Fixed_co", bound=Storable, covariant=True)


@dataclass(frozen=True)
class Fit(Generic[Fixed_co]):
    """What a method returns: the fix itself, and anything that the report should say about how it was made."""

    fixed: Fixed_co
    report: FitReport = field(default_factory=FitReport)
    prompts: list[str] = field(default_factory=list)
    details: Mapping[str, Any] = field(default_factory=dict)
    """For the kind's report, and not saved."""


class View(Protocol[Features_co, Labels_co]):
    """How a kind turns images and rows into what its methods take."""

    def features(self, images: ImageSet, labels: Ints | None) -> Features_co: ...

    def labels(self, parts: Sequence[Part]) -> Labels_co: ...


class Evidence(Generic[Features_co, Labels_co]):
    """The images that one fit may see. It gives only what `--uses` allows, and never an image that tests the fit."""

    def __init__(self, guard: Guard, view: View[Features_co, Labels_co]) -> None:
        self._guard, self._view = guard, view

    def has_labelled(self, *splits: str) -> bool:
        """Whether the fit may see labelled images in `train`, in `validation`, or by default in either."""
        return bool(self._guard.labelled_splits(splits))

    def labelled(
        self, *splits: str, with_the_unlabelled: bool = False, most: int | None = None
    ) -> tuple[Features_co, Labels_co]:
        """The labelled images of `train`, of `validation`, or by default of both. Raises if there are none.

        `most` bounds how many each split gives, by a seeded draw.
        """
        parts = self._guard.labelled(splits, with_the_unlabelled=with_the_unlabelled, most=most)
        images, labels = Part.joined(parts)
        return self._view.features(images, labels), self._view.labels(parts)

    def unlabelled(self, most: int | None = None) -> Features_co | None:
        """The validation images, or else the training ones, without labels. None if the fit may see no image."""
        images = self._guard.unlabelled(most)
        return None if images is None else self._view.features(images, None)

    def pool(self, most_unlabelled: int) -> Pool | None:
        """The images themselves, labelled or not, with which were picked. None if the fit may see no image."""
        return self._guard.pool(most_unlabelled)


class Method(Generic[Task, Model, Features_co, Labels_co, Fixed_co]):
    """A way to remove bias. Subclass `ClassifyMethod`, `SearchMethod` or `DetectMethod`, and write `fit`.

    Each fit by a method of your own gets a new instance, so that nothing of one fit's images reaches another. A
    built-in method keeps its instance, to share between the folds the work that needs no image.
    """

    needs: ClassVar[Level] = "text"
    """The least that `fit` must see."""
    also_uses: ClassVar[tuple[Level, ...]] = ()
    """The higher levels at which it fits differently, which `compare` also runs."""
    needs_layers: ClassVar[bool] = False
    """Whether it works inside the model, and so not on a user's own model or one with fixed labels."""
    takes: ClassVar[tuple[str, ...]] = ()
    """The kind's options that are this method's own. They are refused with other methods."""

    def __init__(
        self, task: Task, model: Model, seed: int = 0, options: Mapping[str, Any] = {}, account: Account | None = None
    ) -> None:
        self.task, self.model, self.seed, self.options = task, model, seed, options
        self.account = account or Account()
        """The run's account, to which a method adds any further data that it reads."""

    @classmethod
    def lacks(cls, options: Mapping[str, Any]) -> str | None:
        """An option that it cannot run without and that is not set, for which `compare` leaves it out."""
        return None

    def fit(self, evidence: Evidence[Features_co, Labels_co]) -> Fit[Fixed_co]:
        """Make a fix. `evidence` is the only way to the data's images."""
        raise NotImplementedError

    @classmethod
    def restore(cls, arrays: Arrays, settings: Mapping[str, Any], model: Model) -> Fixed_co:
        """The fix again, from what was saved. If a method overrides this, it must be installed to use its fixes."""
        raise NotImplementedError


AnyMethod = type[Method[Any, Any, Any, Any, Any]]


@dataclass(frozen=True)
class Methods:
    """A kind's methods: the built-in ones by name, and any that subclass its base."""

    base: AnyMethod
    builtin: Mapping[str, AnyMethod]
    default: str

    def find(self, given: Iterable[object]) -> dict[str, AnyMethod]:
        """By name, the methods that a user named or passed as classes."""
        found: dict[str, AnyMethod] = {}
        for each in given:
            name = each if isinstance(each, str) else getattr(each, "__name__", type(each).__name__)
            method = self._named(each) if isinstance(each, str) else each
            if method is None:
                raise UnskewError(f"The method {name!r} is none of {listing(self.everything(), most=30)}.")
            if not self._is_ours(method):
                raise UnskewError(
                    f"The method {name} must be a class, not an instance, that subclasses {self.base.__name__}."
                )
            method = cast(AnyMethod, method)
            if not {method.needs, *method.also_uses} <= {*LEVELS}:
                raise UnskewError(f"The method {name}'s `needs` and `also_uses` must be among {listing(LEVELS)}.")
            if {**self.builtin, **found}.get(name, method) is not method:
                raise UnskewError(f"Two methods are called {name}. Rename yours.")
            found[name] = method
        return found

    def everything(self) -> dict[str, AnyMethod]:
        """The built-in methods and the installed ones."""
        every = {name: self._named(name) for name in (*self.builtin, *installed("methods"))}
        return self.find(name for name, each in every.items() if self._is_ours(each))

    def _is_ours(self, method: object) -> bool:
        return isinstance(method, type) and issubclass(method, self.base)

    def _named(self, name: str) -> Any:
        plugin = load_plugin("methods", name)
        if name in self.builtin and self._is_ours(plugin):
            raise UnskewError(
                f"The plug-in {plugin.__module__} installs a method as {name}, which is built in. Rename it."
            )
        return self.builtin.get(name, plugin)

    def is_needed_later(self, method: AnyMethod) -> bool:
        """Whether a method's saved fixes can be restored only by the method itself."""
        return next(each for each in method.__mro__ if "restore" in vars(each)) is not self.base

    def of_fix(self, fixed: FixedModel) -> AnyMethod:
        """The method whose `restore` opens this fix."""
        name = fixed.manifest.method
        if name in self.builtin or not fixed.manifest.needs_method:
            return self.builtin.get(name, self.base)
        method: AnyMethod | None = fixed.live_method or load_plugin("methods", name)
        if method is None:
            raise UnskewError(f"This fix needs the method {name}. Install it under the entry point unskew.methods.")
        return method
