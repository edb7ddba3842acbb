"""Images as users have them, turned into upright 8-bit RGB."""

import hashlib
import heapq
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple, Protocol

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from unskew.arrays import Ints
from unskew.errors import UnskewError, first_line

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 500_000_000
# Resizing the short side of a sliver to the model's input would take gigabytes.
MAX_ASPECT_RATIO = 200

# Pillow opens more, but some of its other readers start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
# HEIC cannot be read, and is listed so that it is reported and not passed over.
_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .bmp .gif .tif .tiff .ppm .pgm .avif .jp2 .heic .heif".split()  # noqa: SIM905
)
_SYSTEM_NAMES = frozenset({
    "__macosx", "icon\r",  # macOS
    "$recycle.bin", "system volume information", "thumbs.db", "ehthumbs.db", "desktop.ini",  # Windows
    "@eadir", "@tmp", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb",  # Synology and QNAP
    "lost+found", "__pycache__",
})  # fmt: skip
_JPEG_REDUCTIONS = 8, 4, 2

ImageInput = str | os.PathLike[str] | Image.Image


class Container(Protocol):
    """A shard, which holds many images."""

    @property
    def path(self) -> Path | None: ...

    def read(self, column: str, row: int) -> bytes: ...


@dataclass(frozen=True, slots=True)
class Packed:
    shard: Container
    column: str
    row: int
    """It grows through the shard."""
    name: str


class Stamp(NamedTuple):
    """What the file system says of a file. Any change to the content changes this."""

    name: str
    size: int
    inode: int
    modified: int
    changed: int


@dataclass(frozen=True, slots=True)
class ImageRef:
    """An image that has not been decoded yet."""

    name: str
    content: str | Path | bytes | Packed | Image.Image
    """A table's paths are kept as text, since a million Path objects are slow to make."""
    origin: str = ""
    """The table and row that named it, for messages."""

    @property
    def file(self) -> str | Path | None:
        return self.content if isinstance(self.content, (str, Path)) else None

    def stamp(self) -> Stamp | None:
        content = self.content
        file, part = (content.shard.path, (content.column, content.row)) if type(content) is Packed else (self.file, "")
        if file is None:
            return None
        status = os.stat(file)  # noqa: PTH116
        return Stamp(f"{self.name}{part}", status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)

    def unpacked(self) -> "ImageRef":
        """With its bytes, if it lies in a shard."""
        return ImageRef(self.name, self._bytes(self.content), self.origin) if type(self.content) is Packed else self

    def digest(self) -> bytes:
        """A hash of the content, so a changed file never passes for the old one."""
        if isinstance(self.content, Image.Image):
            image = self.open()
            return hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()
        return hashlib.sha256(self._bytes(self.content)).digest()

    def open(self, expected_digest: bytes | None = None, enough_pixels: int | None = None) -> Image.Image:
        """A JPEG is decoded at a half, quarter or eighth of its size where its short side keeps `enough_pixels`."""
        with self._decoding():
            if isinstance(self.content, Image.Image):
                return _upright_rgb(self._within_limits(self.content).copy())
            content = self._bytes(self.content)
            if expected_digest not in (None, hashlib.sha256(content).digest()):
                raise self.error("changed while it was being read. Run the command again")
            image = self._within_limits(Image.open(io.BytesIO(content), formats=_FORMATS))
            for by in _JPEG_REDUCTIONS if enough_pixels else ():
                # A remainder would change the shape, and with it where the model crops.
                if min(image.size) >= by * (enough_pixels or 0) and not (image.width % by or image.height % by):
                    image.draft(None, (image.width // by, image.height // by))
                    break
            return _upright_rgb(image)

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except UnidentifiedImageError as error:
            raise self.error("is not a JPEG, PNG, WebP or other known image. Replace or remove it") from error
        except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
            raise self.error(f"cannot be decoded ({first_line(error)}). Replace or remove it") from error

    def header(self) -> tuple[int, int, int]:
        """The stored width and height, and the EXIF orientation that `open` applies."""
        if isinstance(self.content, Image.Image):
            return *self.content.size, self.content.getexif().get(ExifTags.Base.Orientation, 1)
        with (
            self._decoding(),
            Image.open(self.file or io.BytesIO(self._bytes(self.content)), formats=_FORMATS) as image,
        ):
            return *image.size, image.getexif().get(ExifTags.Base.Orientation, 1)

    def error(self, problem: str) -> UnskewError:
        start = f"{self.origin}: the" if self.origin else "The"
        return UnskewError(f"{start} image {self.file or self.name} {problem}.")

    def _bytes(self, content: str | Path | bytes | Packed) -> bytes:
        if isinstance(content, bytes):
            return content
        if isinstance(content, Packed):
            return content.shard.read(content.column, content.row)
        try:
            with open(content, "rb", buffering=0) as file:  # noqa: PTH123
                if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                    raise self.error(f"is past the limit of {MAX_FILE_BYTES // 10**6} MB. Save a smaller copy")
                return file.read()
        except OSError as error:
            raise self.error(f"cannot be read ({error.strerror}). Check its path") from error

    def _within_limits(self, image: Image.Image) -> Image.Image:
        width, height = image.size
        if width * height > MAX_PIXELS or max(width, height) > MAX_ASPECT_RATIO * min(width, height):
            raise self.error(
                f"has {width} × {height} pixels, past the limit of {MAX_PIXELS // 10**6} megapixels and "
                f"{MAX_ASPECT_RATIO} to 1. Crop or shrink it"
            )
        return image


def _upright_rgb(image: Image.Image) -> Image.Image:
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        # Pillow's own conversion clips at 255, which turns most 16-bit images white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        # The colour under a transparent pixel is arbitrary; viewers show white.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


@dataclass(frozen=True)
class ImageSet:
    """Images that are known to exist, each with the hash of its content."""

    refs: list[ImageRef]
    digests: list[bytes]
    lengths: frozenset[int | None] = frozenset()
    """Every length in bytes that its files have, and None if an image is no file of its own."""

    def __len__(self) -> int:
        return len(self.refs)

    def take(self, positions: Ints) -> "ImageSet":
        return ImageSet([self.refs[i] for i in positions], [self.digests[i] for i in positions], self.lengths)

    def sample(self, count: int) -> Ints:
        """The positions of so many different images: at random, and the same whatever order they came in."""
        chosen = set(heapq.nsmallest(count, set(self.digests)))
        return np.sort(list({digest: at for at, digest in enumerate(self.digests) if digest in chosen}.values()))


def reading_order(refs: Sequence[ImageRef], positions: Iterable[int]) -> list[int]:
    """Ascending, except that each shard is read once from its start to its end."""
    shards: dict[int, int] = {}

    def place(position: int) -> tuple[int, int]:
        content = refs[position].content
        if isinstance(content, Packed):
            return shards.setdefault(id(content.shard), len(shards)), content.row
        return -1, position

    return sorted(sorted(positions), key=place)


def is_image(path: PurePath) -> bool:
    return path.suffix.lower() in _SUFFIXES


def is_hidden(name: str) -> bool:
    """Whether a file or folder is one that a system or a tool keeps for itself, such as a folder of thumbnails."""
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_NAMES


def walk_files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every visible file below a folder in a fixed order, through links but not round their loops."""
    real = folder.resolve()
    if real in above:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if is_hidden(entry.name):
            continue
        if entry.is_dir():
            yield from walk_files(Path(entry), above | {real})
        else:
            yield Path(entry)


def gather_images(inputs: Iterable[ImageInput]) -> tuple[list[ImageRef], list[Path]]:
    """The images among files, folders and PIL images, and the folders' files that are not images."""
    images: list[ImageRef] = []
    others: list[Path] = []
    for item in inputs:
        if isinstance(item, Image.Image):
            images.append(ImageRef(f"image {len(images)}", item))
        elif (path := Path(item)).is_dir():
            files = list(walk_files(path))
            if not any(map(is_image, files)):
                raise UnskewError(f"The folder {path} holds no image.")
            images += [ImageRef(str(file), file) for file in files if is_image(file)]
            others += [file for file in files if not is_image(file)]
        elif path.is_file():
            images.append(ImageRef(str(path), path))
        else:
            raise UnskewError(f"There is no image or folder at {path}.")
    if not images:
        raise UnskewError("No image was given.")
    return images, others
