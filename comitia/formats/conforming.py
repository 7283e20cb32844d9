"""Gives text from a table, a form or a command line the types that a JSON schema declares."""

import math
import re
from typing import Any

_INTEGER = re.compile(r"[+-]?[0-9]{1,30}")
# No separator of thousands and no decimal comma, since 1,234 could be either.
_NUMBER = re.compile(r"[+-]?([0-9]{1,30}(\.[0-9]{0,30})?|\.[0-9]{1,30})([eE][+-]?[0-9]{1,3})?")
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_MOST_FORMS = 50

Schema = dict[str, Any]


def conformed(schema: Schema, value: Any) -> Any:
    """Return a value with its text read as the declared numbers and truths, and with defaults filled in.

    Blank text that the schema would not take counts as left out. What cannot be read stays as it is, for
    validation to name.
    """
    return _Conformer(schema).read(schema, value)


class _Conformer:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._forms: dict[int, list[Schema]] = {}

    def read(self, schema: Any, value: Any) -> Any:
        if isinstance(value, str):
            return _from_text(value, self._types(schema))
        kind = "object" if isinstance(value, dict) else "array" if isinstance(value, list) else None
        forms = [form for form in self._forms_of(schema) if kind in _types_of(form)]
        if len(forms) != 1:
            return value
        if kind == "array":
            return [self.read(forms[0].get("items"), item) for item in value]
        return self._fields(forms[0], value)

    def _fields(self, schema: Schema, value: dict[str, Any]) -> dict[str, Any]:
        declared, fields = schema.get("properties", {}), {}
        for name, item in value.items():
            field = declared.get(name, schema.get("additionalProperties"))
            if not (name in declared and self._is_left_blank(field, item)):
                fields[name] = self.read(field, item)
            elif name in schema.get("required", ()):
                fields[name] = None if "null" in self._types(field) else item
            elif "null" in self._types(field) and "default" not in field:
                fields[name] = None
        for name, field in declared.items():
            if name not in fields and isinstance(field, dict) and "default" in field:
                fields[name] = field["default"]
        return fields

    def _is_left_blank(self, schema: Any, value: Any) -> bool:
        if not isinstance(value, str) or value.strip() or not (forms := self._forms_of(schema)):
            return False
        return not any(
            _types_of(form) & {"string", "any"}
            and value in form.get("enum", [value])
            and not form.keys() & {"format", "pattern", "minLength"}
            for form in forms
        )

    def _types(self, schema: Any) -> set[str]:
        return {kind for form in self._forms_of(schema) for kind in _types_of(form)}

    def _forms_of(self, schema: Any) -> list[Schema]:
        """Return the schemas of which a value must match one, with references followed."""
        if id(schema) not in self._forms:
            forms, waiting = [], [schema]
            for _ in range(_MOST_FORMS):
                if not waiting or not isinstance(form := waiting.pop(), dict):
                    continue
                if isinstance(form.get("$ref"), str):
                    waiting.append(self._root.get("$defs", {}).get(form["$ref"].removeprefix("#/$defs/"), {}))
                elif (options := form.get("anyOf") or form.get("oneOf")) and _types_of(form) == {"any"}:
                    waiting += options
                else:
                    forms.append(form)
            self._forms[id(schema)] = forms
        return self._forms[id(schema)]


def _types_of(schema: Schema) -> set[str]:
    if kinds := schema.get("type"):
        return {kinds} if isinstance(kinds, str) else set(kinds)
    if "enum" in schema:
        return {_TYPE_NAMES.get(type(choice), "any") for choice in schema["enum"]}
    return {"object" if "properties" in schema else "array" if "items" in schema else "any"}


def _from_text(text: str, types: set[str]) -> Any:
    word = text.strip()
    if types & {"string", "any"}:
        return text
    if types & {"integer", "number"} and _INTEGER.fullmatch(word):
        return int(word)
    if types & {"integer", "number"} and _NUMBER.fullmatch(word) and math.isfinite(number := float(word)):
        return int(number) if "number" not in types and number.is_integer() else number
    return _TRUTHS.get(word.lower(), text) if "boolean" in types else text
