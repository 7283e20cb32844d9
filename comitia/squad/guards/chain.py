"""Runs guards one after another over a text, some JSON or a file. Clients and workers share this."""

import asyncio
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from comitia.errors import InputError
from comitia.formats.paths import safe_name
from comitia.formats.text import decode_text
from comitia.squad.guards.guard import Blocked, Guard, GuardContext

# Stands for a text of which a guard left nothing, since the API takes no blank one.
REMOVED = "[removed]"
# A whole number as long as this may be a card's, a phone's or a person's.
_LEAST_IDENTIFIER = 10**6
# A key like this is a program's word, on which references and tools rely. Any other key may be data.
_FIELD_NAME = re.compile(r"[a-z_][A-Za-z_]{0,39}")


@dataclass(frozen=True)
class GuardChain:
    """Guards in order, each with its context. Every method raises `Blocked` or `GuardError` as they do."""

    links: Sequence[tuple[Guard, GuardContext]] = ()

    def __bool__(self) -> bool:
        return bool(self.links)

    @property
    def names(self) -> list[str]:
        """The guards' names."""
        return [guard.name for guard, _ in self.links]

    async def text(self, text: str) -> str:
        """Return a text as the guards leave it."""
        passed: str = await self.data(text)
        return passed if passed.strip() or passed == text else REMOVED

    async def aside(self, text: str) -> str:
        """Guard a text that can be done without, so that blocking it leaves nothing and stops nothing."""
        try:
            passed: str = await self.data(text)
        except Blocked:
            return ""
        return passed

    async def sent(self, data: Any) -> Any:
        """Guard what may be a text, which must not become blank, or any other JSON."""
        return await (self.text(data) if isinstance(data, str) else self.data(data))

    async def leaves_alone(self, data: Any, spared: Collection[str] = ()) -> bool:
        """Tell whether the guards neither change nor block some JSON."""
        try:
            return bool(await self.data(data, spared) == data)
        except Blocked:
            return False

    async def data(self, data: Any, spared: Collection[str] = ()) -> Any:
        """Return JSON with each of its texts, keys and long whole numbers guarded on its own.

        Args:
            spared: Texts that are the developer's own, such as the names of fields.
        """
        if not self.links:
            return data
        given = await asyncio.to_thread(lambda: [t for t in dict.fromkeys(_texts(data)) if t not in spared])
        passed = given
        for guard, context in self.links if given else ():
            passed = await guard.rewrite(passed, context)
        changes = {old: new for old, new in zip(given, passed, strict=True) if old != new}
        return await asyncio.to_thread(_changed, data, changes) if changes else data

    async def file(self, name: str, content: bytes) -> tuple[str, bytes]:
        """Return a file's name and content as the guards leave them. They see only content that is text."""
        if not self.links:
            return name, content
        text = await asyncio.to_thread(_text_of, name, content)
        if (passed := await self.text(text)) != text:
            content = passed.encode()
        # A name is no message, so it can be masked but is never a reason to block.
        with suppress(Blocked, InputError):
            name = safe_name(await self.text(name))
        return name, content


def words_of(schema: Any) -> set[str]:
    """Return the texts that a JSON schema itself lays down: the names of fields, and fixed choices."""
    words, waiting = set[str](), [schema]
    while waiting:
        part = waiting.pop()
        if isinstance(part, dict):
            fields = part.get("properties")
            words.update(fields if isinstance(fields, dict) else ())
            words.update(_texts([part.get("enum"), part.get("const")]))
        if isinstance(part, dict | list):
            waiting += part.values() if isinstance(part, dict) else part
    return words


def _text_of(name: str, content: bytes) -> str:
    try:
        return "" if b"%PDF-" in content[:16] else decode_text(name, content)
    except InputError:
        return ""


def _spelled(value: Any) -> str | None:
    if isinstance(value, str):
        return value if value.strip() else None
    return str(value) if isinstance(value, int) and abs(value) >= _LEAST_IDENTIFIER else None


def _texts(data: Any) -> Iterator[str]:
    waiting = [data]
    while waiting:
        part = waiting.pop()
        if isinstance(part, dict):
            pairs = [(None if _FIELD_NAME.fullmatch(key) else key, item) for key, item in part.items()]
            waiting += reversed([member for pair in pairs for member in pair])
        elif isinstance(part, list):
            waiting += reversed(part)
        elif text := _spelled(part):
            yield text


def _changed(data: Any, changes: Mapping[str, str]) -> Any:
    if isinstance(data, list):
        return [_changed(item, changes) for item in data]
    if not isinstance(data, dict):
        return changes.get(_spelled(data) or "", data)
    changed: dict[str, Any] = {}
    repeats: dict[str, int] = {}
    for key, item in data.items():
        # Two keys may be masked alike, and neither's value may be lost.
        new = masked = key if _FIELD_NAME.fullmatch(key) else changes.get(key, key)
        while new in changed or (new != key and new in data and new not in changes):
            repeats[masked] = repeats.get(masked, 1) + 1
            new = f"{masked} ({repeats[masked]})"
        changed[new] = _changed(item, changes)
    return changed
