"""Read the formats that are Comitia's own: JSON Lines of documents, and files of facts."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from comitia.formats.inputs import is_deeper
from comitia.memory.reading.converted import UnreadableError
from comitia.memory.types import Document, Facts, Failure, Source

_MAX_FACTS_CHARACTERS = 5_000_000
_MAX_DEPTH = 64
_TOO_DEEP = f"It is nested over {_MAX_DEPTH} levels deep. Flatten it."
_ALIAS_GROWTH = 10


def explain(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'])) or 'the top level'}: {first['msg']}"


def read_facts(text: str) -> Facts:
    """Read entities and relations from YAML or JSON."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    if len(text) > _MAX_FACTS_CHARACTERS:
        raise UnreadableError(
            f"It is over the limit of {_MAX_FACTS_CHARACTERS // 10**6} MB for facts. Split it."
        )
    # The base loader leaves every scalar as text, so a campaign may be called 2024-01-01 or 1.10.
    yaml = YAML(typ="base", pure=True)
    yaml.Scanner = _shallow_scanner()
    try:
        data = yaml.load(text) or {}
        _require_no_larger(data, _ALIAS_GROWTH * len(text) + 1000)
        return Facts.model_validate(data)
    except (YAMLError, RecursionError, TypeError) as error:
        raise UnreadableError(
            f"It is not valid YAML or JSON: {' '.join(str(error).split())[:300]}"
        ) from error
    except ValidationError as error:
        raise UnreadableError(
            f"{explain(error)}. Give entities (name, type, aliases) and relations (source, type, target)."
        ) from error


def _shallow_scanner() -> type:
    from ruamel.yaml.scanner import Scanner

    class FactsScanner(Scanner):
        def fetch_more_tokens(self) -> Any:
            # The scanner takes quadratic time in the depth of brackets.
            if self.flow_level > _MAX_DEPTH:
                raise UnreadableError(_TOO_DEEP)
            return super().fetch_more_tokens()

    return FactsScanner


def _require_no_larger(data: object, room: int) -> None:
    """Refuse data that YAML's aliases have multiplied."""
    waiting = [data]
    while waiting:
        value = waiting.pop()
        room -= 1 + (len(value) if isinstance(value, str | list | dict) else 0)
        if room < 0:
            raise UnreadableError("Its aliases repeat too much. Write the facts out.")
        waiting += (
            [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else ()
        )


def read_lines(text: str, source: Source) -> Iterator[Document | Failure]:
    for number, line in enumerate(text.split("\n"), source.line):
        if line.strip():
            try:
                yield _line(line, source.name)
            except UnreadableError as error:
                yield Failure(source=f"{source.name}, line {number}", reason=str(error))


def _line(line: str, source: str) -> Document:
    form = 'Each line must be an object such as {"id": "a1", "text": "..."}.'
    try:
        fields = json.loads(line, parse_constant=lambda _: None)
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"It is not valid JSON. {form}") from error
    if not isinstance(fields, dict):
        raise UnreadableError(f"It is not an object. {form}")
    if is_deeper(fields, _MAX_DEPTH):
        raise UnreadableError(_TOO_DEEP)
    fields = {key: value for key, value in fields.items() if value is not None}
    id = fields.pop("id") if "id" in fields else fields.pop("_id", None)
    facts = {key: fields.pop(key) for key in ("entities", "relations") if key in fields}
    if id is None or not ("text" in fields or facts):
        raise UnreadableError(f"It has no {'id' if id is None else 'text'}. {form}")
    known = {key: fields.pop(key) for key in ("text", "title") if key in fields}
    metadata = fields.pop("metadata", {})
    try:
        return Document(
            id=id,
            metadata=fields | metadata if isinstance(metadata, dict) else metadata,
            facts=Facts(**facts) if facts else None,
            markdown=False,
            source=source,
            **known,
        )
    except ValidationError as error:
        raise UnreadableError(f"{explain(error)}. {form}") from error
