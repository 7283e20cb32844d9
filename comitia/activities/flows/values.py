"""Turns a flow's Python values into JSON for its steps, and their JSON back into the types it expects."""

from collections.abc import Set as AbstractSet
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter
from sqlalchemy import Connection

from comitia.formats.inputs import is_deeper
from comitia.formats.json_schema import check_against
from comitia.protocol import keys
from comitia.protocol.manifest import FLOW_MODEL, Shape
from comitia.protocol.payload import MAX_JSON_DEPTH, repaired
from comitia.protocol.records import RunRef
from comitia.protocol.values import Value
from comitia.squad.flow_function import FlowFunction
from comitia.squad.shapes import schema_problems
from comitia.squad.tools.tool import Tool
from comitia.squad.typed.adapter import dump_result, origin_of, typed_as
from comitia.squad.typed.dumps import fields_of, texts_in
from comitia.squad.typed.origins import Origin
from comitia.store import content, origins


@dataclass
class Whole:
    """A value's whole JSON, with its origin.

    Attributes:
        facts: Holds no JSON, but what travels beside it: its shape, sources and files.
    """

    data: Any = None
    origin: Origin | None = None
    facts: Value = field(default_factory=Value)

    @classmethod
    def read(cls, db: Connection | None, lineage: str, value: Value) -> "Whole":
        """Fetch a value. One that `is_at_hand` needs no connection."""
        facts = Value(shape=value.shape, sources=value.all_sources, files=value.all_files)
        if db is None:
            return cls(value.inline(), None, facts)
        return cls(content.unpack(db, lineage, value), origins.read(db, lineage, value), facts)

    @classmethod
    def of(
        cls, value: Any, function: FlowFunction[Any], disclosed: AbstractSet[str] = frozenset()
    ) -> "Whole":
        """Dump a Python value.

        Raises:
            ValueError: JSON cannot hold it.
        """
        shown = dump_result(value)
        if is_deeper(shown, MAX_JSON_DEPTH):
            raise ValueError("it is nested too deeply.")
        whole = cls(repaired(shown), origin_of(value, shown, disclosed))
        if isinstance(value, BaseModel):
            with suppress(PydanticUserError):
                whole.facts.shape = FLOW_MODEL + function.name_model(type(value))
        return whole

    def write(self, db: Connection, run: RunRef) -> Value:
        """Return it as a value, storing whatever is large."""
        value = origins.attach(db, run, content.pack(db, run, self.data), self.origin)
        return value.model_copy(
            update={name: getattr(self.facts, name) for name in ("shape", "sources", "files")}
        )

    def as_type(self, wanted: Any, *, is_placeholder: bool = False) -> Any:
        """Return a fresh copy of it as a type, or checked against a JSON schema.

        Raises:
            ValueError: It does not match.
        """
        data = repaired(self.data)
        try:
            if isinstance(wanted, dict):
                check_against(wanted, data)
            elif wanted is not Any and wanted is not None:
                return typed_as(wanted).load(data, self.origin).value
        except ValueError:
            if not is_placeholder:
                raise
            # A rehearsal's placeholder need not pass the user's validators.
            if isinstance(wanted, type) and issubclass(wanted, BaseModel) and isinstance(data, dict):
                return wanted.model_construct(**data)
        return data

    def as_type_if_it_fits(self, wanted: Any, *, is_placeholder: bool = False) -> Any:
        """Return it as a type that it was only likely to have, and otherwise as JSON."""
        try:
            return self.as_type(wanted, is_placeholder=is_placeholder)
        except (ValueError, PydanticUserError, NameError):
            return repaired(self.data)


class GivenValues:
    """What a flow has been given, so that a value which it hands on keeps its schema, files and secrets.

    Attributes:
        sources: Of all of them. The flow's own output rests on these.
    """

    def __init__(self) -> None:
        self.sources: dict[str, None] = {}
        self._facts: dict[str, Value] = {}
        self._disclosed: set[str] = set()

    def note(self, given: Whole) -> None:
        """Remember what came with a value."""
        if given.origin:
            self._disclosed |= texts_in(given.origin)
        if given.facts != Value():
            self._facts[keys.value_ref(given.data)] = given.facts
            self.sources |= dict.fromkeys(given.facts.sources)

    def dumped(self, value: Any, function: FlowFunction[Any]) -> Whole:
        """Do as `Whole.of` does, and add what came with the same JSON."""
        whole = Whole.of(value, function, self._disclosed)
        if self._facts and (facts := self._facts.get(keys.value_ref(whole.data))):
            whole.facts = facts.model_copy(update={"shape": whole.facts.shape or facts.shape})
        return whole


def is_at_hand(value: Value) -> bool:
    """Tell whether the whole of a value can be had without the store."""
    return value.is_inline and not value.whole_origin


def shape_for(output: Any, function: FlowFunction[Any]) -> Shape | None:
    """Return what an agent must be asked for, to give a type. Text needs no shape.

    Raises:
        ValueError: It is no type and no JSON schema.
    """
    if output is None or output is str or output is Any:
        return None
    if isinstance(output, dict):
        if problem := next(schema_problems(output, ()), None):
            raise ValueError(problem.message)
        return Shape(json_schema=output)
    try:
        schema = TypeAdapter(output).json_schema()
    except (PydanticUserError, TypeError, NameError):
        raise ValueError(
            f"{output!r:.80} has no JSON schema. Give a pydantic model, or a type like list[str]."
        ) from None
    is_model = isinstance(output, type) and issubclass(output, BaseModel)
    return Shape(json_schema=schema, model=function.name_model(output) if is_model else None)


def type_like(value: Any) -> Any:
    """Return the type in which to give back a value that a person has approved, and perhaps edited."""
    if isinstance(value, list) and value and len({type(item) for item in value}) == 1:
        return list[type(value[0])] if fields_of(value[0]) is not None else Any  # type: ignore[misc]
    return Any if value is None or type(value) in (dict, list, int) else type(value)


def names_arguments(tool: Tool[..., Any], data: Any) -> bool:
    """Tell whether a step's input is a tool's arguments by name, and not its first argument."""
    if not isinstance(data, dict):
        return False
    parameters = tool.input_schema.get("properties", {})
    first: dict[str, Any] = next(iter(parameters.values()), {})
    if first.get("type", "object") != "object" or len(tool.input_schema.get("required", ())) > 1:
        return True
    return len(parameters) > 1 and bool(data) and data.keys() <= parameters.keys()
