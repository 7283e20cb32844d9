"""The tools of an MCP server. Only a worker's own code can say which command or URL that is."""

import json
import re
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for

from comitia.errors import did_you_mean, needs_extra
from comitia.formats.json_schema import schema_errors
from comitia.squad.base import Problem, SquadError, parse_duration
from comitia.squad.people import PeopleLike
from comitia.squad.tools.arguments import Bound
from comitia.squad.tools.options import (
    DEFAULT_RESULT_TOKENS,
    checked_gate,
    checked_result_tokens,
    checked_switch,
)
from comitia.squad.tools.tool import Tool, ToolContext, ToolSet, api_name
from comitia.squad.typed.origins import Origin

if TYPE_CHECKING:
    from comitia.squad.tools.mcp_connection import McpConnection

Approval = bool | Callable[..., Any]


class McpServer(ToolSet):
    """An MCP server, connected for the life of the worker. An agent that names it gets its tools.

    A model sees the server's tool `search` as `NAME__search`; the options here take the server's own names.

    Args:
        command: The program and its arguments, for a server on standard input and output.
        env: Added to the few variables that the program inherits. Its values are treated as secrets.
        url: For a server on Streamable HTTP.
        headers: Sent with each request. Their values are treated as secrets.
        only: The tools to offer; by default all.
        approval: True to gate every tool, the names of those to gate, or a map from a name to a condition.
        idempotent: True, or the names of the tools that may be retried. The server's hints are not trusted.
        approvers: As for `tool`, at each of the server's gates. So are `required` and `approval_timeout`.
        timeout: For one call.
        max_result_tokens: As for `tool`: one limit for all, or a map from a name to its limit.
    """

    def __init__(
        self,
        name: str,
        *,
        command: Sequence[str | PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
        cwd: str | PathLike[str] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        only: Collection[str] | None = None,
        approval: bool | Collection[str] | Mapping[str, Approval] = False,
        idempotent: bool | Collection[str] = False,
        approvers: PeopleLike = (),
        required: int = 1,
        approval_timeout: float | str | timedelta | None = None,
        timeout: float | str | timedelta = "5m",
        max_result_tokens: int | Mapping[str, int | None] | None = DEFAULT_RESULT_TOKENS,
    ) -> None:
        self.name = name
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,32}", name):
            raise self._error("Its name starts its tools' names. Use up to 32 of A-Z, a-z, 0-9, _ and -.")
        if bool(command) == bool(url) or (url and (env or cwd)) or (command and headers):
            raise self._error("Give either a command, with any env and cwd, or a url, with any headers.")
        lists = {"command": command, "only": only, "approval": approval, "idempotent": idempotent}
        for option, value in (lists | {"approvers": approvers}).items():
            if isinstance(value, str):
                raise self._error(f"'{option}' is one text. Give a list.")
        if callable(approval):
            raise self._error("A condition belongs to one tool. Write approval={'TOOL': condition}.")
        # Copied, because a generator would be empty, and its tools ungated, the second time it was read.
        self._only = None if only is None else list(only)
        try:
            self._approval = _by_name("approval", approval)
            self._idempotent = _by_name("idempotent", idempotent)
            self._result_tokens = (
                {name: checked_result_tokens(limit) for name, limit in max_result_tokens.items()}
                if isinstance(max_result_tokens, Mapping)
                else checked_result_tokens(max_result_tokens)
            )
            conditions = self._approval.values() if isinstance(self._approval, dict) else [self._approval]
            gates = [checked_gate(condition, (), 1, None)[0] for condition in conditions]
            is_gated = any(gate is not False for gate in gates)
            _, people = checked_gate(is_gated, approvers, required, approval_timeout)
            for duration in (timeout, *([] if approval_timeout is None else [approval_timeout])):
                parse_duration(duration)
        except ValueError as error:
            raise self._error(str(error)) from None
        self.command, self.env, self.cwd = [str(part) for part in command], dict(env or {}), cwd
        self.url, self.headers = url, dict(headers or {})
        self._timeout = timeout
        self._gate = {"approvers": people, "required": required, "approval_timeout": approval_timeout}

    @asynccontextmanager
    async def open(self) -> AsyncIterator[list[Tool[..., Any]]]:
        """Connect, and give the server's tools as they are now."""
        with needs_extra("mcp", f"The MCP server '{self.name}'"):
            from comitia.squad.tools.mcp_connection import McpConnection

        link = McpConnection(self)
        try:
            listed = await link.list_tools()
            self._require_known([tool.name for tool in listed])
            yield [self._member(link, t) for t in listed if self._only is None or t.name in self._only]
        finally:
            await link.close()

    def _require_known(self, offered: list[str]) -> None:
        # A typo, or a tool that the server has renamed, must not leave that tool without its gate.
        options = {
            "only": self._only,
            "approval": self._approval,
            "idempotent": self._idempotent,
            "max_result_tokens": self._result_tokens,
        }
        for option, names in options.items():
            for name in names if isinstance(names, Collection) else ():
                if name not in offered:
                    raise self._error(
                        f"'{option}' names '{name}', which it lacks. {did_you_mean(name, offered)}"
                    )

    def _member(self, link: "McpConnection", listed: Any) -> Tool[..., Any]:
        def chosen(option: bool | dict[str, Any]) -> Any:
            return option if isinstance(option, bool) else option.get(listed.name, False)

        approval, limit = chosen(self._approval), self._result_tokens
        return _Member(
            link,
            listed,
            name=api_name(listed.name, f"{self.name}__"),
            description=link.without_secrets(listed.description or listed.name),
            approval=approval,
            idempotent=chosen(self._idempotent),
            timeout=self._timeout,
            max_result_tokens=limit.get(listed.name, DEFAULT_RESULT_TOKENS)
            if isinstance(limit, dict)
            else limit,
            **(self._gate if approval else {}),
        )

    def _error(self, message: str) -> SquadError:
        return SquadError([Problem(message, ("MCP server", self.name))])


def _by_name(option: str, value: Any) -> bool | dict[str, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    return dict.fromkeys(value, True) if isinstance(value, Iterable) else checked_switch(option, value)


class _Member(Tool[..., Any]):
    """One of a server's tools."""

    def __init__(self, link: "McpConnection", listed: Any, **options: Any) -> None:
        self._link = link
        self._own_name = listed.name
        self.input_schema = link.without_secrets(listed.input_schema)
        self.output_schema = None
        self.binder = _SchemaBinder(self.input_schema)
        self._argument_names = list(self.input_schema.get("properties", {}))
        super().__init__(self._call, **options)

    async def _call(self, arguments: dict[str, Any], key: str) -> Any:
        return await self._link.call(self._own_name, arguments, key, may_repeat=self.idempotent)

    async def run(self, values: dict[str, Any], context: ToolContext) -> Any:
        return await self._call(values, context.idempotency_key)


class _SchemaBinder:
    """Checks arguments against a JSON schema. They are plain JSON, so what is shown is all there is."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._properties = schema.get("properties", {})
        # Servers drop an argument that they do not know, so a person would approve what never runs.
        # Alternatives may add properties of their own, which only the second keyword takes into account.
        has_options = any(key in schema for key in ("anyOf", "oneOf", "allOf", "$ref"))
        closing = "unevaluatedProperties" if has_options else "additionalProperties"
        closed = {closing: False} if "properties" in schema else {}
        self._errors = partial(schema_errors, closed | schema)
        self._draft = validator_for(schema, Draft202012Validator)

    def bind(self, given: Any, origin: Origin | None = None, *, from_model: bool = False) -> Bound:
        arguments = self._with_text_parsed(given)
        if problem := best_match(self._errors(arguments, self._draft)):
            raise ValueError(f"{problem.json_path}: {problem.message[:300]}")
        # Defaults are written out, so that a gate sees the values that will run.
        defaults = {
            name: schema["default"]
            for name, schema in self._properties.items()
            if isinstance(schema, dict) and "default" in schema and name not in arguments
        }
        valid = {
            name: v for name, v in defaults.items() if not self._errors(arguments | {name: v}, self._draft)
        }
        return Bound(arguments | valid, arguments | valid)

    def _with_text_parsed(self, given: Any) -> Any:
        """Read each argument that does not fit, and is a list or an object written as JSON text."""
        tried: set[Any] = set()
        while misfits := {e.path[0] for e in self._errors(given, self._draft) if e.path} - tried:
            tried.add(name := misfits.pop())
            with suppress(ValueError, TypeError, RecursionError):
                if isinstance(parsed := json.loads(given[name]), dict | list):
                    json.dumps(parsed, allow_nan=False)
                    given = given | {name: parsed}
        return given

    def origin_of(self, bound: Bound) -> Origin | None:
        return None

    def shows_all(self, bound: Bound) -> bool:
        return True

    def as_shown(self, fresh: Bound, shown: dict[str, Any], origin: Origin | None) -> Bound:
        return self.edit(fresh, shown, shown)

    def edit(self, bound: Bound, shown: dict[str, Any], wanted: dict[str, Any]) -> Bound:
        new = self.bind(wanted)
        if added := [name for name in new.shown if name not in wanted]:
            raise ValueError(
                f"the server now adds '{added[0]}', which nobody has seen. Ask for approval again."
            )
        return new
