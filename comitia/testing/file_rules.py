"""The rules on images and documents for which the real Messages API refuses a request."""

import base64
import io
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

from comitia.testing.request import Block, blocks_of

_REQUEST_BYTES = 32 * 1024 * 1024
_IMAGE_BYTES = 10 * 1024 * 1024
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_LONGEST_SIDE = 8000
_MANY_IMAGES, _LONGEST_SIDE_OF_MANY = 20, 2000
_PICTURES, _PICTURES_IN_SMALL_WINDOW = 600, 100
# The models whose context window is 200,000 tokens.
_SMALL_WINDOW = re.compile(r"claude-(3|haiku-4|(opus|sonnet)-4-([015]\b|\d{8}))")


def file_problems(body: dict[str, Any]) -> Iterator[str]:
    """Yield what is wrong with a request's files. Bytes in no known format pass, as a test's stand-in."""
    blocks = [block for message in body["messages"] for block in _files(message["content"])]
    if not blocks:
        return
    if len(json.dumps(body, ensure_ascii=False).encode()) > _REQUEST_BYTES:
        yield "the request is over 32 MB"
    images = [block["source"] for block in blocks if block["type"] == "image"]
    longest = _LONGEST_SIDE_OF_MANY if len(images) > _MANY_IMAGES else _LONGEST_SIDE
    pictures = len(images)
    for block in blocks:
        source = block["source"]
        if block["type"] == "document" and source["type"] == "text" and not source["data"].strip():
            yield "document: its text must not be empty"
        if source["type"] != "base64":
            continue
        try:
            data = base64.b64decode(source["data"], validate=True)
        except ValueError:
            yield f"{block['type']}: its data is not base64"
            continue
        if block["type"] == "image":
            yield from _image_problems(source, data, longest)
        elif source["media_type"] != "application/pdf":
            yield "document: media_type must be application/pdf"
        elif (pages := _pages(data)) is None:
            yield "document: the PDF is damaged or password protected"
        else:
            pictures += pages
    most = _PICTURES_IN_SMALL_WINDOW if _SMALL_WINDOW.search(body["model"]) else _PICTURES
    if pictures > most:
        yield f"messages: at most {most} images and PDF pages, and there are {pictures}"


def _files(content: Any) -> Iterator[Block]:
    for block in blocks_of(content):
        if block["type"] in ("image", "document"):
            yield block
        elif block["type"] == "tool_result":
            yield from _files(block.get("content"))


def _image_problems(source: Block, data: bytes, longest: int) -> Iterator[str]:
    from PIL import Image

    if source["media_type"] not in _IMAGE_TYPES:
        yield f"image: media_type must be one of {', '.join(_IMAGE_TYPES)}"
    if len(source["data"]) > _IMAGE_BYTES:
        yield "image: it is over 10 MB"
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data)) as image:
            # A camera's JPEG with a preview in it is an MPO to Pillow.
            kind, side = f"image/{image.format}".lower().replace("mpo", "jpeg"), max(image.size)
    except Image.DecompressionBombError:
        kind, side = source["media_type"], _LONGEST_SIDE + 1
    except OSError:
        return
    if kind != source["media_type"]:
        yield f"image: it is {kind}, and its media_type is {source['media_type']}"
    if side > longest:
        many = f" in a request with over {_MANY_IMAGES} images" if longest < _LONGEST_SIDE else ""
        yield f"image: a side is over {longest} pixels{many}"


def _pages(data: bytes) -> int | None:
    from pypdf import PdfReader
    from pypdf.errors import DependencyError, PyPdfError

    if b"%PDF-" not in data[:1024]:
        return 1
    try:
        reader = PdfReader(io.BytesIO(data))
        return None if reader.is_encrypted else len(reader.pages)
    except (PyPdfError, DependencyError):
        return None
