"""Reading and comparing text that people typed."""

import re
import unicodedata
from pathlib import Path

from unskew.errors import UnskewError

_WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0+")
_RAW_BYTE = re.compile("[\udc80-\udcff]")
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*(<!--[^>]*>\s*)*<(!doctype html|html|head)\b", re.IGNORECASE)
_OWN_ARTICLE = re.compile(r"(an?|the|something|someone)\s", re.IGNORECASE)
# Capitals that are read letter by letter. Others are read as words, such as NASA and MAN.
_SPELLED_OUT = re.compile(
    r"[A-Z]{2}|U[A-Z]{2}|SUV|LED|HIV|SOS|FAQ|ROV|[FHLMNRSX][AEIOU]{2}(?<!SEA|LEI|FOE|HOE|HUE)"
    r"|(?!F[JLNR]|L[LY]|M[Y]|NY|R[HY]|HY|S[CHKLMNPQTWY][HLRW]?[AEIOUY].|SK[IY]|SPA|SHY|SPY)[FHLMNRSX][^AEIOU][A-Z]*"
)
_NO_WORD = re.compile(r"(?!mrs?$|st$)[^aeiouy]+|suv|usb|ufo|fbi|mri|hdmi|dslr")
_VOWEL_SOUND = re.compile(
    r"h(our|onest|onou?r|eir|ors$)|x[^aeiouy]|ytt|un(?!i|anim)|uni(dent|mp|mag|n|nt|rr|ss|ro)|u(pon|dd|don|mami|ber|zi)"
    r"|(?!e[uw]|on(e|es|ce|esies?|eself)$|oui|u[bcdfgklmnrstvz][aeiou]|ukr)[aeiou]"
)
# With more to choose from, a table's few accented letters are too often taken for another alphabet's.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "cp1251")


def canonical(text: str) -> str:
    """The form in which names are compared: case, spacing, underscores, Unicode form and `1.0` for `1` are ignored."""
    # The apostrophe is a spreadsheet's mark for "this cell is text".
    plain = " ".join(text.replace("_", " ").split()).removeprefix("'").casefold()
    plain = unicodedata.normalize("NFC", plain)
    whole = _WHOLE_NUMBER.fullmatch(plain)
    return whole[1] if whole else plain


def spoken(name: str) -> str:
    """A name as it goes into a prompt."""
    return " ".join(name.replace("_", " ").split())


def fill(template: str, name: str, field: str = "{}") -> str:
    """Put a name in place of each `field` of a template, and make any "a" or "an" just before it agree with the name.

    All else stays as it was typed, other braces too. A name that brings its own article replaces the template's.
    """

    def filled(found: re.Match[str]) -> str:
        written, between, before = found["article"] or "", found["between"] or "", template[: found.start()].rstrip()
        # Inside a sentence a capital A is a letter, as in "vitamin A {}".
        if not written or (written == "A" and before[-1:].isalnum() and not before.isupper()):
            return written + between + name
        if _OWN_ARTICLE.match(name):
            return between.lstrip() + name
        return written[0] + ("N" if before[1:].isupper() else "n") * takes_an(name) + between + name

    article = r"""(?<![\w'\u2019./-])(?P<article>[Aa](?:[Nn]|\(n\)|/an)?)(?P<between>\s+["'“\u2018(]?)"""
    return re.sub(f"(?:{article})?{re.escape(field)}", filled, template)


def takes_an(phrase: str) -> bool:
    """Whether an English phrase starts with the sound of a vowel.

    These are rules of our own, since importing the `inflect` library takes longer than a whole cached run.
    """
    first = re.search(r"\d[\d,]*|[^\W\d_]+", re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", phrase)))
    if first is None:
        return False
    if (word := first[0])[0].isdigit():
        # Eleven and eighteen also open 11,000 and the year 1800, but not 110 or 1,800.
        return word[0] == "8" or (word[:2] in ("11", "18") and len(word.split(",")[0]) in (2, 4, 5))
    if len(word) == 1 or (word.isupper() and _SPELLED_OUT.fullmatch(word)) or _NO_WORD.fullmatch(word.lower()):
        return word[0].lower() in "aefhilmnorsx"
    return bool(_VOWEL_SOUND.match(word.lower()))


def counted(number: int, noun: str) -> str:
    plural = re.sub(r"(?<=[^aeiou])y$", "ie", re.sub(r"(s|x)$", r"\1e", noun)) + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a name cannot move the cursor or retitle a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def legible(name: str) -> str:
    """A file's name as valid text. Bytes that are not UTF-8, which Python keeps as surrogates, are read as Latin-1."""
    return name if name.isascii() else _RAW_BYTE.sub(lambda byte: chr(ord(byte[0]) - 0xDC00), name)


def words(name: str) -> list[str]:
    """The words of a name such as `y_pred`, `PublicTest` or `val2017`, in lower case and without digits."""
    return [word.lower() for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def require_data(path: Path, start: bytes) -> None:
    """Refuse a file whose first bytes show that a failed download left something else under its name."""
    if _WEB_PAGE.match(start):
        raise UnskewError(f"{path} is a web page, not the file that its name says. Download it again.")
    if start.startswith(b"version https://git-lfs"):
        raise UnskewError(f"{path} is a Git LFS pointer, not the file itself. Fetch it with `git lfs pull`.")


def read_text(path: Path, encoding: str | None = None) -> str:
    return decode(path.read_bytes(), path, encoding)[0]


def decode(content: bytes, path: Path, encoding: str | None = None) -> tuple[str, str]:
    """The text of a file's content, and its encoding: the one that is named, or else the likeliest of _ENCODINGS."""
    import chardet

    require_data(path, content[:1000])
    encoding = encoding or chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)["encoding"]
    try:
        return content.decode(encoding or "utf-8").removeprefix("\N{BYTE ORDER MARK}"), encoding or "utf-8"
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UnskewError(
            f"{path}, line {line} is not {encoding or 'UTF-8'} text ({error.reason}). Save the file as UTF-8, or name "
            "a table's encoding with --read encoding=NAME."
        ) from error
