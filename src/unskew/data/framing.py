"""Deciding whether boxes were drawn before or after an image's EXIF orientation was applied."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from unskew.data.dataset import Dataset
from unskew.data.images import ImageRef
from unskew.data.scenes import Frame, Scene, frame_sizes
from unskew.errors import UnskewError


@dataclass(frozen=True)
class Framing:
    """Chooses each scene's frame: by its recorded size, else by the user's word, other images or its format."""

    dataset: Dataset
    named: Frame | None
    """The frame that the user named."""

    def upright(self, scene: Scene, image: ImageRef) -> Scene:
        """The scene in the frame of the displayed image."""
        return scene.upright(image, self._drawn_on(scene, image))

    def as_annotated(self, scene: Scene, image: ImageRef) -> Scene:
        """The scene in its own frame. The image is opened only if the annotations record no size."""
        return scene if scene.width else scene.sized(*frame_sizes(image)[self._drawn_on(scene, image)])

    def _drawn_on(self, scene: Scene, image: ImageRef) -> Frame:
        frames = list(scene.frames(image))
        if len(frames) == 1 or not scene.objects:
            return frames[0]
        if self.named:
            frame, reason = self.named, "as boxes_on says"
        elif len(self._shown_by_others) == 1:
            frame, reason = self._shown_by_others[0], "as the sizes of other turned images show"
        elif scene.convention and not self._shown_by_others:
            frame, reason = scene.convention, "as is the convention of their format"
        else:
            raise image.error(
                "is turned or mirrored by its EXIF orientation, and its annotated size cannot show whether its boxes "
                "were drawn before or after that. Choose with --read boxes_on=displayed (as a browser shows it) or "
                "--read boxes_on=stored"
            )
        self.dataset.account.remark(
            f"Where EXIF turns or mirrors an image in a way that its size does not show, boxes are read as drawn on "
            f"the {frame} image, {reason}."
        )
        return frame

    @cached_property
    def _shown_by_others(self) -> list[Frame]:
        """The frames that recorded sizes reveal, anywhere in the data."""

        def revealed() -> Iterator[Frame]:
            for scene, image in zip(self.dataset.scenes or (), self.dataset.images(), strict=True):
                # An image that cannot be opened is reported by the run that needs it.
                with suppress(UnskewError):
                    if scene.width and len(frame_sizes(image)) > 1 and len(frames := scene.frames(image)) == 1:
                        yield from frames

        return sorted(set(revealed()))
