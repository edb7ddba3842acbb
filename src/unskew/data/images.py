"""Images as users have them, turned into upright 8-bit RGB."""

import hashlib
import heapq
import importlib.util
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from unskew.arrays import Ints
from unskew.data.paths import on_disk, path_column
from unskew.data.pixels import UnknownRangeError, upright_rgb, with_deep_colour
from unskew.errors import UnskewError, first_line

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 500_000_000
# Resizing the short side of a sliver to the model's input would take gigabytes.
MAX_ASPECT_RATIO = 200

# Pillow opens more, but some of its other readers start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .bmp .gif .tif .tiff .ppm .pgm .pbm .pnm .avif .jp2 .heic .heif .hif".split()  # noqa: SIM905
)
_SYSTEM_NAMES = frozenset({
    "__macosx", "icon\r",  # macOS
    "$recycle.bin", "system volume information", "thumbs.db", "ehthumbs.db", "desktop.ini",  # Windows
    "@eadir", "@tmp", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb",  # Synology and QNAP
    "lost+found", "__pycache__",
})  # fmt: skip
_JPEG_REDUCTIONS = 8, 4, 2
_QUARTER_TURNS = 5, 6, 7, 8
_HEIC_BRANDS = b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"
_TELLING_BYTES = 1024
# How files start that are found under an image's name, the more particular first.
_NOT_READ = {
    rb"version https://git-lfs": "is a Git LFS pointer. Run `git lfs pull` to fetch the image itself",
    rb"(?i)(?!.*<html)\s*(<.*)?<svg": "is an SVG drawing. Save it as a PNG",
    rb"(?i)(\xef\xbb\xbf)?\s*<[!?a-z]": "is a web page, as a failed download leaves. Download the image again",
    rb"%PDF": "is a PDF document. Save its page as a PNG",
    rb"II[*+]\0|MM\0[*+]": "is a TIFF that is damaged or of a kind that cannot be read, such as floating-point colour. "
    "Save it with 8 or 16 bits for each channel",
    rb".{128}DICM": "is a DICOM file. Save it as a PNG",
    rb"\xff\x0a|.{4}JXL ": "is a JPEG XL image. Save it as a JPEG or PNG",
    rb"\0+$": "starts with nothing but zeros, as an interrupted copy does. Copy it again",
}


class PixelArray(Protocol):
    """A NumPy array or a torch tensor."""

    def __array__(self) -> Any: ...


ImageInput = str | os.PathLike[str] | Image.Image | bytes | bytearray | memoryview | IO[bytes] | PixelArray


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
    """The image's place in the shard. A larger one lies later in the file."""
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
    """A path, or the image itself. Paths may be text, since a million Path objects are slow to make."""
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
        try:
            status = os.stat(file)  # noqa: PTH116
        except FileNotFoundError:
            status = on_disk(file).stat()
        return Stamp(f"{self.name}{part}", status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)

    def unpacked(self) -> "ImageRef":
        """The same image, with its bytes read into memory if it lies in a shard."""
        return ImageRef(self.name, self._bytes(self.content), self.origin) if type(self.content) is Packed else self

    def digest(self) -> bytes:
        """A hash of the content, so a changed file never passes for the old one."""
        if isinstance(self.content, Image.Image):
            image = self.open()
            return hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()
        return hashlib.sha256(self._bytes(self.content)).digest()

    def open(self, expected_digest: bytes | None = None, enough_pixels: int | None = None) -> Image.Image:
        """Decode to upright RGB. A JPEG is shrunk up to eightfold while its short side keeps `enough_pixels`."""
        with self._decoding():
            if isinstance(self.content, Image.Image):
                return upright_rgb(self._within_limits(self.content).copy(), _tiff_tags(self.content))
            content = self._bytes(self.content)
            if expected_digest not in (None, hashlib.sha256(content).digest()):
                raise self.error("changed while it was being read. Run the command again")
            image = self._opened(io.BytesIO(content))
            self._within_limits(image)
            if image.format in ("PNG", "TIFF"):
                image = with_deep_colour(image, lambda: self._opened(io.BytesIO(content)))
            for by in _JPEG_REDUCTIONS if enough_pixels and image.format in ("JPEG", "MPO") else ():
                # A remainder would change the shape, and with it where the model crops.
                if min(image.size) >= by * (enough_pixels or 0) and not (image.width % by or image.height % by):
                    image.draft(None, (image.width // by, image.height // by))
                    break
            return upright_rgb(image, _tiff_tags(image))

    def header(self) -> tuple[int, int, int]:
        """The stored width and height, and the EXIF orientation that `open` applies."""
        if isinstance(self.content, Image.Image):
            return *_stored_size(self.content), _orientation(self.content)
        with self._decoding(), self._stream(self.file) if self.file else io.BytesIO(self._bytes(self.content)) as file:
            image = self._opened(file)
            return *_stored_size(image), _orientation(image)

    def _opened(self, file: IO[bytes]) -> ImageFile.ImageFile:
        """Open an image by its content, whatever its extension, without decoding it yet."""
        try:
            return Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError as error:
            file.seek(0)
            start = file.read(_TELLING_BYTES)
            if start[4:8] != b"ftyp" or start[8:12] not in _HEIC_BRANDS:
                raise self.error(_what_it_is(start)) from error
        if importlib.util.find_spec("pillow_heif") is None:
            raise self.error("is a HEIC photo. Run `pip install 'unskew[heic]'` to read those, or save it as a JPEG")
        from pillow_heif import HeifImageFile

        file.seek(0)
        photo: ImageFile.ImageFile = HeifImageFile(file)  # type: ignore[no-untyped-call]
        return photo

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except UnknownRangeError as error:
            raise self.error(str(error)) from error
        except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError) as error:
            raise self.error(f"cannot be decoded ({first_line(error)}). Replace or remove it") from error

    def error(self, problem: str) -> UnskewError:
        start = f"{self.origin}: the" if self.origin else "The"
        return UnskewError(f"{start} image {self.file or self.name} {problem}.")

    def _bytes(self, content: str | Path | bytes | Packed) -> bytes:
        if isinstance(content, bytes):
            return content
        if isinstance(content, Packed):
            return content.shard.read(content.column, content.row)
        with self._stream(content, buffering=0) as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise self.error(f"is past the limit of {MAX_FILE_BYTES // 10**6} MB. Save a smaller copy")
            return file.read()

    @contextmanager
    def _stream(self, path: str | Path, buffering: int = -1) -> Iterator[IO[bytes]]:
        try:
            with open(path if str(path).isascii() else on_disk(path), "rb", buffering=buffering) as file:  # noqa: PTH123
                yield file
        except OSError as error:
            if error.errno is None:  # Pillow's, about the content
                raise
            raise self.error(f"cannot be read ({error.strerror}). Check its path") from error

    def _within_limits(self, image: Image.Image) -> Image.Image:
        width, height = image.size
        if width * height > MAX_PIXELS or max(width, height) > MAX_ASPECT_RATIO * min(width, height):
            raise self.error(
                f"has {width} × {height} pixels, past the limit of {MAX_PIXELS // 10**6} megapixels and "
                f"{MAX_ASPECT_RATIO} to 1. Crop or shrink it"
            )
        return image


def _what_it_is(start: bytes) -> str:
    """What a file holds that is no readable image, with the remedy."""
    if not start:
        return "is an empty file. Download or copy it again"
    known = (problem for pattern, problem in _NOT_READ.items() if re.match(pattern, start, re.DOTALL))
    return next(known, "is not a JPEG, PNG, WebP or other known image. Replace or remove it")


def _tiff_tags(image: Image.Image) -> Mapping[int, Any]:
    return getattr(image, "tag_v2", {})


def _stored_size(image: Image.Image) -> tuple[int, int]:
    """Pillow reports a TIFF's size as it will be once turned, until it has decoded and turned it."""
    turned = image.format == "TIFF" and _orientation(image) in _QUARTER_TURNS
    return (image.height, image.width) if turned else image.size


def _orientation(image: Image.Image) -> int:
    orientation: int = image.getexif().get(ExifTags.Base.Orientation, 1)
    return orientation


@dataclass(frozen=True)
class ImageSet:
    """Images that are known to exist, each with the hash of its content."""

    refs: Sequence[ImageRef]
    digests: list[bytes]
    lengths: frozenset[int | None] = frozenset()
    """Every length in bytes that its files have, and None if an image is no file of its own."""

    def __len__(self) -> int:
        return len(self.refs)

    def take(self, positions: Ints) -> "ImageSet":
        return ImageSet([self.refs[i] for i in positions], [self.digests[i] for i in positions], self.lengths)

    def followed_by(self, others: Sequence[Self]) -> "ImageSet":
        sets = self, *others
        return ImageSet([ref for each in sets for ref in each.refs], [d for each in sets for d in each.digests])

    def names(self) -> "pd.Series[Any]":
        """Each image's name, in Python's strings if pandas' own type cannot hold one of them."""
        return path_column([ref.name for ref in self.refs])

    def sample(self, count: int) -> Ints:
        """The positions of `count` different images, chosen by their hashes so that their order does not matter."""
        chosen = set(heapq.nsmallest(count, set(self.digests)))
        return np.sort(list({digest: at for at, digest in enumerate(self.digests) if digest in chosen}.values()))


def digest_starts(digests: Sequence[bytes]) -> Ints:
    """The first eight bytes of each digest as a number, which sort as the digests do."""
    return np.array(digests, dtype="S8").view(">u8").astype(np.uint64)


def count_copies(digests: Sequence[bytes]) -> int:
    """How many digests repeat an earlier one. Sorting their starts mostly settles it, far sooner than a set."""
    starts = np.sort(digest_starts(digests))
    return len(digests) - len(set(digests)) if (starts[1:] == starts[:-1]).any() else 0


def reading_order(refs: Sequence[ImageRef], positions: Iterable[int]) -> list[int]:
    """Sort positions so that files come in order, and each shard is read once from its start to its end."""
    shards: dict[int, int] = {}

    def place(position: int) -> tuple[int, int]:
        content = refs[position].content
        if isinstance(content, Packed):
            return shards.setdefault(id(content.shard), len(shards)), content.row
        return -1, position

    return sorted(sorted(positions), key=place)


def is_image(path: str | PurePath) -> bool:
    return os.path.splitext(path)[1].lower() in _SUFFIXES  # noqa: PTH122


def is_hidden(name: str) -> bool:
    """Whether a file or folder is one that a system or a tool keeps for itself, such as a folder of thumbnails."""
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_NAMES
