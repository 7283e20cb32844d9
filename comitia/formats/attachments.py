"""Checking a file before it goes to Claude, and bounding what it can cost."""

import io
import logging
import math
import warnings
from dataclasses import dataclass, field
from typing import Literal

from comitia.errors import InputError
from comitia.formats.pdf_text import TooMuchDrawingError, page_texts
from comitia.formats.text import decode_text
from comitia.formats.tokens import most_tokens

# Files travel as base64, a third larger. These fit a request of 32 MB, which is all that some
# platforms take, and the API's 10 MB for an image.
MAX_PDF_BYTES = 23_000_000
MAX_IMAGE_BYTES = 7_500_000
MAX_TEXT_BYTES = 4_000_000
MAX_PDF_PAGES = 600
MAX_IMAGE_SIDE = 8_000
# In a request with more images than this, none may have a longer side than that.
MANY_IMAGES = 20
MAX_SIDE_OF_MANY = 2_000
# Scaling an image takes up to four bytes of memory for each pixel.
_MAX_SCALED_PIXELS = 120_000_000
_IMAGE_FORMATS = ["PNG", "JPEG", "GIF", "WEBP"]

# The API scales every image, and the picture of every page, down to this.
IMAGE_TOKENS = 4_784
SMALL_IMAGE_TOKENS = 1_600
FRAMING_TOKENS = 200
# A longer request is refused, and so costs nothing.
CONTEXT_TOKENS = 1_000_000

_IMAGE_TYPES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
}

# Without a handler, logging prints pypdf's notes on every flaw that it mends.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class InspectedFile:
    """What a file is, as far as Claude is concerned.

    Attributes:
        pages: The page count of a PDF, and otherwise 1.
        max_input_tokens: The most that it can add to a request, by the API's published rules.
        text: The decoded content of a text file.
    """

    kind: Literal["pdf", "image", "text"]
    media_type: str
    pages: int
    max_input_tokens: int
    text: str | None = field(default=None, repr=False)


def inspect_attachment(name: str, data: bytes) -> InspectedFile:
    """Tell a file's type from its content, and check it against the API's limits.

    Raises:
        InputError: Claude cannot read it, or it is too large.
    """
    if data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"%PDF-"):
        return _pdf(name, data)
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return _image(name, data, "image/webp")
    for signature, media_type in _IMAGE_TYPES.items():
        if data.startswith(signature):
            return _image(name, data, media_type)
    return _text(name, data)


def scaled_image(data: bytes) -> bytes | None:
    """Return a copy of an image that a request with any number of images takes.

    Returns None if the image is small enough already, or is no image that can be read.
    """
    from PIL import Image, ImageOps

    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(data), formats=_IMAGE_FORMATS) as image,
        ):
            is_small = max(image.size) <= MAX_SIDE_OF_MANY and len(data) <= MAX_IMAGE_BYTES
            if is_small or image.width * image.height > _MAX_SCALED_PIXELS:
                return None
            is_photo = image.format in ("JPEG", "MPO")
            # The copy has no EXIF data to say which way is up.
            upright = ImageOps.exif_transpose(image)
    except (Image.DecompressionBombError, OSError, SyntaxError, ValueError, EOFError):
        return None
    if upright.mode.startswith("I"):
        # Converting sixteen bits of grey would clip all but the darkest to white.
        upright = upright.point(lambda level: level / 256)
    copy = upright.convert("RGBA" if upright.has_transparency_data else "RGB")
    copy.thumbnail((MAX_SIDE_OF_MANY, MAX_SIDE_OF_MANY))
    saved = io.BytesIO()
    if not is_photo:
        copy.save(saved, "PNG")
    if is_photo or saved.tell() > MAX_IMAGE_BYTES:
        copy.save(saved := io.BytesIO(), "WEBP" if copy.mode == "RGBA" else "JPEG", quality=90)
    return saved.getvalue()


def _check_size(name: str, data: bytes, limit: int, remedy: str) -> None:
    if len(data) > limit:
        raise InputError(
            f"{name} is {len(data) / 1e6:.2f} MB, over the limit of {limit / 1e6:.2f} MB. {remedy}"
        )


def _pdf(name: str, data: bytes) -> InspectedFile:
    from pypdf import PdfReader

    _check_size(name, data, MAX_PDF_BYTES, "Split or compress it.")
    try:
        reader = PdfReader(io.BytesIO(data))
        if reader.is_encrypted:
            raise InputError(f"{name} is encrypted, which Claude cannot read. Save a copy with no password.")
        pages = len(reader.pages)
        if not 0 < pages <= MAX_PDF_PAGES:
            raise InputError(f"{name} has {pages} pages, and Claude reads 1 to {MAX_PDF_PAGES}. Split it.")
        tokens = pages * (IMAGE_TOKENS + FRAMING_TOKENS)
        for text in page_texts(reader.pages):
            tokens += most_tokens(text)
            if tokens >= CONTEXT_TOKENS:
                break
    except TooMuchDrawingError:
        tokens = CONTEXT_TOKENS
    except InputError:
        raise
    except Exception as error:  # A damaged file can make pypdf raise almost anything.
        raise InputError(f"{name} is a damaged or encrypted PDF ({error}). Export it again.") from None
    return InspectedFile("pdf", "application/pdf", pages, min(tokens, CONTEXT_TOKENS))


def _image(name: str, data: bytes, media_type: str) -> InspectedFile:
    from PIL import Image

    _check_size(name, data, MAX_IMAGE_BYTES, "Scale it down, or save it as JPEG.")
    too_large = InputError(f"{name} is over {MAX_IMAGE_SIDE:,} pixels wide or high. Scale it down.")
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(data), formats=_IMAGE_FORMATS) as image,
        ):
            width, height = image.size
            if max(width, height) > MAX_IMAGE_SIDE:
                raise too_large
            image.load()
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError, EOFError):
        raise InputError(f"{name} is a damaged image. Export it again.") from None
    # Newer models bill patches of 28 pixels square, older ones a token for 750 pixels.
    tokens = max(math.ceil(width / 28) * math.ceil(height / 28), math.ceil(width * height / 750))
    return InspectedFile(
        "image", media_type, 1, min(max(tokens, SMALL_IMAGE_TOKENS), IMAGE_TOKENS) + FRAMING_TOKENS
    )


def _text(name: str, data: bytes) -> InspectedFile:
    try:
        text = decode_text(name, data)
    except InputError:
        raise InputError(
            f"{name} is not a PDF, an image (PNG, JPEG, GIF or WebP) or UTF-8 text. Save it as one of these."
        ) from None
    if not text.strip():
        raise InputError(f"{name} is empty. Attach a file with content.")
    _check_size(name, data, MAX_TEXT_BYTES, "Split it, or add it to memory.")
    tokens = most_tokens(text) + FRAMING_TOKENS
    return InspectedFile("text", "text/plain", 1, min(tokens, CONTEXT_TOKENS), text)
