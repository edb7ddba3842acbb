"""The record of how a fix's confidence was calibrated, which its result and its saved model both hold."""

from pydantic import BaseModel, computed_field

from unskew.results.fixed import FixedModel

CALIBRATION = "calibration"
"""Its key in a fit's details and in a saved model's settings."""
FEWEST_LABELS = 30


class Calibration(BaseModel):
    temperature: float
    """The method's logits were divided by this. The saved weights have it folded in."""
    images: int
    """The labelled images that it was fitted on, each scored by a fit that was not trained on it."""

    @classmethod
    def of(cls, fixed: FixedModel | None) -> "Calibration | None":
        stored = fixed and fixed.manifest.settings.get(CALIBRATION)
        return cls.model_validate(stored) if stored else None


class MayBeCalibrated(BaseModel):
    """The part of a result that says what its `confidence` means."""

    calibration: Calibration | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def calibrated(self) -> bool:
        """Whether unskew has fitted `confidence` to be the chance that the prediction is right."""
        return self.calibration is not None
