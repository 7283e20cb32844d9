"""Text on its way in from a file, and out to a terminal."""

import html
import json
import re
import unicodedata
from typing import Literal

from comitia.errors import InputError

# Controls but tab and newline, the marks that reorder a line, line separators, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\u2028\u2029\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_ACCENT = re.compile("[\u0300-\u036f]")
# Unicode does not take these letters apart.
_STROKES = str.maketrans({"ł": "l", "ø": "o", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_LONG_NUMERIC_REFERENCE = re.compile(r"&(?=#[0-9]{100})")


def decode_text(name: str, data: bytes) -> str:
    """Return the text of a file in UTF-8, UTF-16 or UTF-32, without its byte-order mark.

    Raises:
        InputError: It is in another encoding, which could only be guessed, or it is not text.
    """
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{name}, line {line}: this is not UTF-8 text. Save it as UTF-8 (in Excel, as 'CSV UTF-8')."
        ) from None
    if "\0" in text:
        raise InputError(f"{name} has NUL bytes, so it is not text. Save it as UTF-8 text.")
    return text.lstrip("\ufeff")


def one_spelling(text: str) -> str:
    """Give text one spelling: composed accents, Unix line ends, no NUL, BOM or lone surrogate."""
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "").replace("\ufeff", "")
    return normalized("NFC", text)


def well_formed(text: str) -> str:
    """Replace lone surrogates, which no encoding can hold."""
    return _SURROGATE.sub("\ufffd", text)


def normalized(form: Literal["NFC", "NFD", "NFKC", "NFKD"], text: str) -> str:
    """Normalize text in linear time.

    Python sorts a run of combining marks in quadratic time, so a run longer than any script needs is
    normalized 100 marks at a time.
    """
    if text.isascii():
        return text
    import regex

    # The two halfwidth sound marks are letters that the compatibility forms turn into marks.
    pieces = regex.split(r"([\p{M}\uff9e\uff9f]{100})", text)
    return "".join(unicodedata.normalize(form, piece) for piece in pieces)


def without_accents(text: str) -> str:
    """Drop the accents from lower-case text."""
    return text if text.isascii() else _ACCENT.sub("", normalized("NFD", text)).translate(_STROKES)


def folded(text: str) -> str:
    """Spell text as a search compares it, whatever its case, its accents and the width of its letters."""
    return normalized("NFC", without_accents(normalized("NFKC", one_spelling(text)).casefold()))


def unescaped(text: str) -> str:
    """Undo HTML's escapes, but for a number so long that Python would refuse to read it."""
    return html.unescape(_LONG_NUMERIC_REFERENCE.sub("&amp;", text))


def terminal_text(text: str) -> str:
    r"""Return text that a terminal shows and cannot obey: an escape character becomes a visible `\x1b`.

    Newlines and tabs are kept. Rich's markup is not escaped, so pass the result in a `Text`.
    """
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))
