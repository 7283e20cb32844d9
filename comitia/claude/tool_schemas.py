"""Translates tools into what the Messages API takes, and a model's calls of them back.

The API refuses a whole request for one tool that it dislikes. Arguments are always checked against the tool's
own schema, so the one that is sent may be looser, with the rest said in words.
"""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, SchemaError

from comitia.claude.schemas import COMBINATORS
from comitia.formats.placeholders import ref_target
from comitia.protocol.payload import digest, to_json

Schema = dict[str, Any]

_PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_SCHEMAS = (
    *COMBINATORS,
    *("items", "prefixItems", "contains", "additionalProperties", "not", "if", "then", "else"),
)


@dataclass
class Aliases:
    """How a tool was renamed for the API. `properties` maps each alias to the real name."""

    tool: str
    properties: dict[str, str] = field(default_factory=dict)

    def restored(self, arguments: Any) -> Any:
        """Return a call's arguments under their real names, at any depth."""
        if isinstance(arguments, dict):
            return {self.properties.get(key, key): self.restored(item) for key, item in arguments.items()}
        return [self.restored(item) for item in arguments] if isinstance(arguments, list) else arguments


def translated_tools(
    tools: Iterable[Schema], taken: set[str], *, in_words: bool
) -> tuple[list[Schema], dict[str, Aliases]]:
    """Return tools as they can be sent, and the aliases of those that needed any, by the name that is sent.

    Args:
        taken: Names that the API's own tools have in this request.
        in_words: The API has refused a schema even so, and every one goes into its tool's description.
    """
    sent, aliases = [], {}
    for tool in tools:
        own = to_json(tool["input_schema"])
        schema, names = (None if in_words else _translated(own)) or ({"type": "object"}, None)
        name = _alias(tool["name"]) if tool["name"] in taken else tool["name"]
        changes: Schema = {"name": name, "input_schema": schema}
        if names is None:
            changes["description"] = _with_words(tool, f"Its input must match this JSON schema: {own}")
        if names or name != tool["name"]:
            aliases[name] = Aliases(tool["name"], names or {})
        sent.append(tool | changes)
    return sent, aliases


@lru_cache(maxsize=1024)
def _translated(text: str) -> tuple[Schema, dict[str, str]] | None:
    """Return a schema that the API takes and its aliases, or None if only words can carry it."""
    schema, names = json.loads(text), dict[str, str]()
    refs: list[str] = []

    def rename(part: Schema) -> Schema:
        refs.extend([part["$ref"]] if "$ref" in part else [])
        return _with_aliases(part, names)

    try:
        # The API holds every schema to this draft, whichever it names. Its patterns are not Python's.
        Draft202012Validator.check_schema(schema, format_checker=FormatChecker(()))
        sent = _rewritten(_as_one_object(schema), rename)
    except (SchemaError, RecursionError, TypeError, AttributeError):
        return None
    is_whole = all(ref.startswith("#") and ref_target(sent, ref) for ref in refs)
    return (sent, names) if is_whole else None


def _as_one_object(schema: Any) -> Schema:
    """Merge the alternatives at the top of a schema, where the API takes only a plain object."""
    root: Schema = schema if isinstance(schema, dict) else {}
    rules = {name: root[name] for name in (*COMBINATORS, "$ref") if name in root}
    if not rules:
        return root | {"type": "object"}
    properties, required = _members(root, root, set())
    kept = {name: value for name, value in root.items() if name not in (*rules, "additionalProperties")}
    description = _with_words(root, f"The input must also match: {to_json(rules)}")
    return kept | {
        "type": "object",
        "properties": properties,
        "required": required,
        "description": description,
    }


def _members(root: Schema, schema: Any, seen: set[str]) -> tuple[Schema, list[str]]:
    """Return every property that an object may have, and the names that it must have in any case."""
    if not isinstance(schema, dict):
        return {}, []
    always = list(schema.get("allOf", ()))
    if (ref := schema.get("$ref")) and ref not in seen:
        # Each definition is read once, so that shared ones cannot multiply the work.
        seen.add(ref)
        always.append(ref_target(root, ref))
    groups = [*([part] for part in always), *filter(None, (schema.get("anyOf"), schema.get("oneOf")))]
    forms: dict[str, dict[str, Any]] = {}
    required = list(schema.get("required", ()))
    for group in groups:
        options = [_members(root, option, seen) for option in group]
        required += [name for name in options[0][1] if all(name in names for _, names in options)]
        for name, form in (item for properties, _ in options for item in properties.items()):
            forms.setdefault(name, {})[to_json(form)] = form
    merged = {
        name: {"anyOf": list(found.values())} if len(found) > 1 else next(iter(found.values()))
        for name, found in forms.items()
    }
    return merged | schema.get("properties", {}), list(dict.fromkeys(required))


def _rewritten(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """Apply a change to a schema and to every schema inside it."""
    if isinstance(schema, list):
        return [_rewritten(item, change) for item in schema]
    if not isinstance(schema, dict):
        return schema
    inner = {key: _rewritten(schema[key], change) for key in _SCHEMAS if key in schema}
    for key in filter(schema.__contains__, _MAPS_OF_SCHEMAS):
        inner[key] = {name: _rewritten(item, change) for name, item in schema[key].items()}
    return change(schema | inner)


def _with_aliases(schema: Schema, names: dict[str, str]) -> Schema:
    """Rename one object's properties where the API needs it, and add the aliases to `names`."""

    def sent(name: str) -> str:
        if _PROPERTY_NAME.fullmatch(name):
            return name
        names[_alias(name)] = name
        return _alias(name)

    def described(name: str, part: Any) -> Any:
        # An alias may keep nothing of a name in another script, and errors use the real name.
        is_renamed = isinstance(part, dict) and sent(name) != name
        return part | {"description": _with_words(part, f"This is {to_json(name)}.")} if is_renamed else part

    changes: Schema = {}
    if "properties" in schema:
        changes["properties"] = {
            sent(name): described(name, part) for name, part in schema["properties"].items()
        }
    if "required" in schema:
        changes["required"] = [sent(name) for name in schema["required"]]
    return schema | changes


def _alias(name: str) -> str:
    """The hash keeps an alias apart from every real name, and from the keys of any map in the arguments."""
    plain = re.sub(r"[^a-zA-Z0-9_-]", "", unicodedata.normalize("NFKD", name))
    return f"{plain[:50]}_{digest(name)[:6]}"


def _with_words(holder: Schema, words: str) -> str:
    return f"{holder.get('description') or ''}\n{words}".strip()
