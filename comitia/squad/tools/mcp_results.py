"""Turns an MCP server's result into what a Python tool would return."""

import base64
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from comitia.errors import InputError
from comitia.squad.tools.files import File, unnamed_file


def text_of(result: Any, without_secrets: Callable[[Any], Any]) -> Any:
    """Return a result's text, followed by its structured content unless the text already says the same.

    A result that has only structured content is returned as that JSON.
    """
    texts = [text for block in result.content if (text := _block_text(block))]
    structured = result.structured_content
    if not texts:
        return without_secrets(structured)
    if structured is not None and not _repeats(texts, structured):
        texts.append(json.dumps(without_secrets(structured), ensure_ascii=False))
    return without_secrets("\n".join(texts))


def files_of(result: Any, stem: str, without_secrets: Callable[[Any], Any]) -> list[File | str]:
    """Return a result's images, audio and binary resources, with a note for each that is damaged."""
    files: list[File | str] = []
    for block in result.content:
        holder = getattr(block, "resource", block)
        encoded = getattr(holder, "blob", None) or getattr(holder, "data", None)
        if encoded is None:
            continue
        try:
            content = without_secrets(base64.b64decode(encoded))
        except ValueError:
            files.append(f"[The server gave {block.type} content that is not base64.]")
            continue
        file = unnamed_file(stem, holder.mime_type, content)
        with suppress(InputError, ValueError):
            # In a folder of its own, so that no server can replace an upload or another tool's file.
            name = unquote(urlsplit(str(getattr(holder, "uri", ""))).path).rpartition("/")[2]
            file = File(f"{stem}/{without_secrets(name)}", content)
        files.append(file)
    return files


def _block_text(block: Any) -> str | None:
    if block.type == "resource_link":
        return str(block.uri)
    return getattr(getattr(block, "resource", block), "text", None)


def _repeats(texts: list[str], structured: Any) -> bool:
    """Servers are advised to repeat structured content as text, and SDKs wrap a bare value as `result`."""
    forms: list[list[Any]] = []
    if isinstance(structured, dict) and list(structured) == ["result"]:
        inner = structured["result"]
        forms = [[inner], inner] if isinstance(inner, list) else [[inner]]
    is_among_texts = any(_says(text, structured) for text in texts)
    return is_among_texts or any(len(form) == len(texts) and all(map(_says, texts, form)) for form in forms)


def _says(text: str, value: Any) -> bool:
    with suppress(ValueError, RecursionError):
        return bool(text == value or json.loads(text) == value)
    return False
