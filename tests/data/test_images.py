import io
import struct
import sys
import zlib
from hashlib import sha256
from unicodedata import normalize

import numpy as np
import pillow_heif
import pytest
from PIL import Image
from support.tiny import noise_image

from unskew import UnskewError
from unskew.data.account import Account
from unskew.data.images import ImageRef
from unskew.data.walking import walk
from unskew.engine.reading import read_images

GREY = np.arange(256, dtype=np.uint8).reshape(16, 16)


def encoded(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def decoded(content):
    return np.asarray(ImageRef("x", content).open()).astype(int)


def reopened(image, kind, **options):
    return decoded(encoded(image, kind, **options))


def tiff(strip, bits, channels=1, photometric=1, compression=1):
    """A 16 × 16 TIFF of a kind that Pillow cannot write."""
    tags = {256: 16, 257: 16, 258: bits, 259: compression, 262: photometric, 273: 122, 277: channels, 278: 16}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in (tags | {279: len(strip)}).items())
    return struct.pack("<2sHIH", b"II", 42, 8, 9) + entries + bytes(4) + strip


def png(values, colour_type):
    """A 16 × 16 PNG with 16 bits for each channel, which Pillow cannot write in colour."""
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = b"IHDR" + struct.pack(">IIBB3x", 16, 16, 16, colour_type), b"IDAT" + rows, b"IEND"
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize(
    ("mode", "kind", "tolerance"),
    [
        ("CMYK", "TIFF", 0),
        ("CMYK", "JPEG", 10),
        ("LAB", "TIFF", 3),
        ("RGBA", "PNG", 0),
        ("P", "GIF", 20),
        ("RGB", "WEBP", 10),
        ("RGB", "AVIF", 10),
    ],
)
def test_colour_modes_show_the_same_picture(mode, kind, tolerance):
    image = noise_image(0)
    assert np.abs(reopened(image.convert(mode), kind) - np.asarray(image)).mean() <= tolerance


@pytest.mark.parametrize(
    ("dtype", "white", "kind"),
    [
        *[("uint16", 2**depth - 1, kind) for depth in (8, 10, 12, 14, 16) for kind in ("PNG", "TIFF")],
        ("uint16", 4095, "PPM"),
        (">u2", 4095, "TIFF"),
        *[("int32", 2**depth - 1, "TIFF") for depth in (8, 12, 16, 24, 31)],
        *[("float32", white, "TIFF") for white in (1, 255)],
    ],
)
def test_deep_grey_shows_its_picture(dtype, white, kind):
    values = GREY / 255 * white
    stored = (values if dtype == "float32" else values.round()).astype(dtype)
    assert (reopened(Image.fromarray(stored), kind) == GREY[..., None]).all()
    assert (np.asarray(ImageRef("x", Image.fromarray(stored)).open()) == GREY[..., None]).all()


def test_a_dark_picture_stays_dark_where_its_depth_can_be_told():
    dark = GREY // 20
    for widened in (dark.astype(np.uint16) * 257, dark.astype(np.uint16) << 8, (dark / 255).astype(np.float32)):
        assert (reopened(Image.fromarray(widened), "TIFF") == dark[..., None]).all()
    first, second = (dark.astype(int) << 4).reshape(-1, 2).T
    packed = np.stack([first >> 4, (first & 15) << 4 | second >> 8, second & 255], axis=1).astype(np.uint8)
    assert (decoded(tiff(packed.tobytes(), bits=12)) == dark[..., None]).all()


def test_tiffs_that_pillow_misreads():
    assert (decoded(tiff((GREY.astype("<u4") * 0x01010101).tobytes(), bits=32)) == GREY[..., None]).all()
    assert (decoded(tiff((GREY.astype("<u2") * 257).tobytes(), bits=16, photometric=0)) == 255 - GREY[..., None]).all()


@pytest.mark.parametrize("depth", [10, 12, 16])
def test_deep_colour_shows_its_picture(depth):
    colour = np.stack([GREY, 255 - GREY, GREY.T], axis=-1)
    values = (colour / 255 * (2**depth - 1)).round()
    with_alpha = np.dstack([values, np.full(GREY.shape, 65535)])
    plain = values.astype("<u2").tobytes()
    for content in (
        png(values, colour_type=2),
        png(with_alpha, colour_type=6),
        tiff(plain, bits=16, channels=3, photometric=2),
        tiff(zlib.compress(plain), bits=16, channels=3, photometric=2, compression=8),
    ):
        assert (decoded(content) == colour).all()


@pytest.mark.parametrize(
    ("values", "problem"),
    [
        (np.float32([[-1, 1]]), "from -1 to 1"),
        (np.float32([[0, 3.5]]), "from 0 to 3.5"),
        (np.float32([[0, 1000.5]]), "from 0 to 1000.5"),
        (np.float32([[0, np.nan]]), "NaN"),
        (np.int32([[-1000, 3000]]), "from -1000 to 3000"),
        (np.int32([[0, 100_000]]), "from 0 to 100000"),
    ],
)
def test_an_unclear_range_is_refused(values, problem):
    with pytest.raises(UnskewError, match=f"The image x has values .*{problem}"):
        reopened(Image.fromarray(values), "TIFF")


@pytest.mark.parametrize(
    ("image", "kind", "options"),
    [
        (Image.new("RGBA", (4, 4), (9, 9, 9, 0)), "PNG", {}),
        (Image.new("LA", (4, 4), (9, 0)), "PNG", {}),
        (Image.new("PA", (4, 4), (0, 0)), "TIFF", {}),
        (Image.new("P", (4, 4)), "PNG", {"transparency": 0}),
        (Image.new("P", (4, 4)), "GIF", {"transparency": 0}),
        (Image.new("I;16", (4, 4), 9), "PNG", {"transparency": 9}),
    ],
)
def test_transparency_is_white(image, kind, options):
    assert (reopened(image, kind, **options) == 255).all()


@pytest.mark.parametrize("mode", Image.MODES)
def test_every_mode_in_memory_is_read(mode):
    assert ImageRef("x", Image.new(mode, (4, 4))).open().mode == "RGB"


@pytest.mark.parametrize("kind", ["GIF", "TIFF", "PNG"])
def test_the_first_frame_is_read(kind):
    frames = Image.fromarray(GREY), Image.fromarray(255 - GREY)
    assert (reopened(frames[0], kind, save_all=True, append_images=frames[1:]) == GREY[..., None]).all()


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once_and_the_header_gives_the_stored_size(kind, orientation):
    stored, exif = GREY[:10], Image.Exif()
    exif[0x0112] = orientation
    # As the TIFF specification has them: where the stored first row and first column are shown.
    turned = stored.T if orientation > 4 else stored
    shown = turned[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
    content = encoded(Image.fromarray(stored), kind, exif=exif)
    for ref in (ImageRef("x", content), ImageRef("x", Image.open(io.BytesIO(content)))):
        assert ref.header() == (16, 10, orientation)
        assert (np.asarray(ref.open())[..., 0] == shown).all()


def test_heic_is_read_upright_or_named(monkeypatch):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    shown = Image.fromarray(GREY).resize((64, 96)).convert("RGB")
    pillow_heif.from_pillow(shown.rotate(90, expand=True)).save(buffer, quality=95, exif=exif.tobytes())
    assert np.abs(decoded(buffer.getvalue()) - np.asarray(shown)).mean() < 3
    assert ImageRef("x", buffer.getvalue()).header() == (64, 96, 1)
    with pytest.raises(UnskewError, match="cannot be decoded"):
        decoded(buffer.getvalue()[:-50])
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UnskewError, match=r"is a HEIC photo.*unskew\[heic\]"):
        decoded(buffer.getvalue())


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (encoded(noise_image(0, (300, 300)), "JPEG")[:2000], "truncated"),
        (encoded(noise_image(0), "AVIF")[:-50], "cannot be decoded"),
        (b"\n<!DOCTYPE html><html><svg></svg>404</html>", "is a web page"),
        (b'<?xml version="1.0"?>\n<svg/>', "is an SVG"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
        (b"", "is an empty file"),
        (bytes(5000), "nothing but zeros"),
        (tiff(bytes(3072), bits=32, channels=3, photometric=2), "is a TIFF that"),
        (b"notes", "not a JPEG"),
        (encoded(Image.new("1", (9000, 9000)), "PNG"), "limit"),
        (encoded(Image.new("1", (9000, 2)), "PNG"), "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named(tmp_path, content, problem):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(UnskewError, match=f"t.csv, row 2: .*a.jpg .*{problem}"):
        ImageRef("a.jpg", tmp_path / "a.jpg", "t.csv, row 2").open()


def test_a_file_that_changes_after_hashing_is_refused(tmp_path):
    noise_image(0).save(path := tmp_path / "a.png")
    digest = ImageRef("a", path).digest()
    noise_image(1).save(path)
    with pytest.raises(UnskewError, match="changed"):
        ImageRef("a", path).open(digest)


def test_an_accent_is_found_in_either_spelling(tmp_path):
    (folder := tmp_path / normalize("NFD", "été")).mkdir()
    noise_image(0).save(folder / normalize("NFC", "café.png"))
    for form in ("NFC", "NFD"):
        ref = ImageRef("a", normalize(form, f"{tmp_path}/été/café.png"))
        assert read_images([ref]).digests == [sha256(next(folder.iterdir()).read_bytes()).digest()]
        assert ref.header()[:2] == ref.open().size == noise_image(0).size
        with pytest.raises(UnskewError, match=r"thé.png does not exist\. "):
            read_images([ref, ImageRef("b", tmp_path / "thé.png")])


def test_a_walk_uses_or_names_everything(tmp_path):
    thumbnails = ["@eaDir", "__MACOSX", "deep/$RECYCLE.BIN", "deep/.thumbnails"]
    for name in ["deep/A.JPG", "deep/._A.JPG", "Thumbs.db", "notes.txt", "24", *(f"{at}/a.jpg" for at in thumbnails)]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    found, account = walk(tmp_path), Account()
    found.record(account)
    assert found.images == [tmp_path / "deep" / "A.JPG"]
    assert sorted((each.unit, each.names) for each in account.left_out) == [
        ("file", ["24", "notes.txt"]),
        ("file", ["Thumbs.db", "deep/._A.JPG"]),
        ("folder", thumbnails),
        ("folder", ["deep/loop"]),
    ]
