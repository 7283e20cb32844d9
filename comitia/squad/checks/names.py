"""Checks that each name in a squad means one thing, to Comitia and to the model."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from pydantic import PydanticUserError

from comitia.errors import did_you_mean
from comitia.squad.agent import Agent
from comitia.squad.base import Location, Problem
from comitia.squad.code import Code
from comitia.squad.declared import model_named
from comitia.squad.flow_function import FlowFunction
from comitia.squad.node import NamedNode, Offer, Step
from comitia.squad.people import ASK_PERSON_TOOL
from comitia.squad.references import is_reference
from comitia.squad.shapes import schema_problems
from comitia.squad.tools.tool import Tool, api_name
from comitia.squad.tree import SquadTree, written_nodes


def name_problems(squad: SquadTree, code: Code, complete: bool) -> Iterator[Problem]:
    """Find unknown and clashing names. Unless `code` is `complete`, a worker may serve more."""
    kinds: dict[str, Collection[str]] = {
        "a tool set": code.toolsets,
        "a tool": code.tools,
        "a flow": code.flows,
        "a team": squad.teams,
        "an agent": squad.agents,
    }
    meanings: dict[str, str] = {}
    for kind, names in kinds.items():
        for name in names:
            if (first := meanings.setdefault(name, kind)) != kind:
                at: Location = {"a team": ("teams", name), "an agent": ("agents", name)}.get(kind, ())
                yield Problem(f"'{name}' is the name of {kind} and of {first}. Rename one.", at)

    def expect(name: str, at: Location, noun: str, *wanted: str) -> Iterator[Problem]:
        if any(name in kinds[kind] for kind in wanted):
            return
        if name not in meanings and not complete and {"a tool", "a flow"} & set(wanted):
            return
        known = [other for kind in wanted for other in kinds[kind]]
        hint = did_you_mean(name, known)
        if not known:
            hint = "Define it under agents." if "an agent" in wanted else "Define it under @tool in tools.py."
            hint = "Define it under @flow in tools.py." if wanted == ("a flow",) else hint
        if name in meanings:
            yield Problem(
                f"'{name}' is {meanings[name]}, and only {' or '.join(wanted)} fits here. {hint}", at
            )
        else:
            yield Problem(f"Unknown {noun} '{name}'. {hint}", at)

    for name, agent in squad.agents.items():
        for index, tool in enumerate(agent.tools):
            yield from expect(tool, ("agents", name, "tools", index), "tool", "a tool", "a tool set")
        yield from _collisions(agent, code, ())
    rubric = squad.judging and squad.judging.rubric
    for index, check in enumerate(rubric.checks if rubric else ()):
        yield from expect(check, ("judging", "rubric", "checks", index), "check", "a tool")
    used_by: dict[int, FlowFunction[Any]] = {}
    for node, at in written_nodes(squad):
        for keys, name in node.agent_names():
            yield from expect(name, (*at, *keys), "agent", "an agent")
        if flow := node.flow_name:
            yield from expect(flow, (*at, node.kind, "name"), "flow", "a flow")
            used_by |= {id(used): code.flows[flow] for _, used in node.children() if flow in code.flows}
        if isinstance(node, Step) and (function := used_by.get(id(node))):
            # Its function gives a tool's arguments, and is where the name is written.
            for problem in expect(node.name, (), "agent, team, tool or flow", *node.may_name):
                yield function.problem(problem.message, ("uses",))
        elif isinstance(node, NamedNode):
            noun = "tool" if node.may_name == ("a tool",) else "agent, team or tool"
            yield from expect(node.name, (*at, *node.name_keys), noun, *node.may_name)
            if meanings.get(node.name) == "a tool":
                yield from _argument_problems(node, at, code.tools[node.name])
        for name, offers in node.offers().items():
            if name in squad.agents:
                placed = [(spelled, what, (*at, *keys)) for spelled, what, keys in offers]
                yield from _collisions(squad.agents[name], code, placed)


def guard_problems(squad: SquadTree, code: Code, complete: bool) -> Iterator[Problem]:
    """Find listed guards that are no guards."""
    lists: dict[Location, tuple[str, ...]] = {(): squad.guards}
    lists |= {("agents", name): agent.guards for name, agent in squad.agents.items()}
    for at, names in lists.items():
        for index, name in enumerate(names):
            if name not in code.guards and (complete or name in code.tools):
                hint = (
                    did_you_mean(name, code.guards) if code.guards else "Define it under @guard in tools.py."
                )
                yield Problem(f"Unknown guard '{name}'. {hint}", (*at, "guards", index))


def output_problems(squad: SquadTree, code: Code, complete: bool) -> Iterator[Problem]:
    """Find invalid schemas and unknown models."""
    outputs: list[tuple[Any, Location]] = [
        (agent.output, ("agents", name, "output")) for name, agent in squad.agents.items()
    ]
    outputs += [(node.declared_output(), (*at, node.kind, "output")) for node, at in written_nodes(squad)]
    for field, declared in (("input", squad.input), ("context", squad.context)):
        outputs.append((declared if isinstance(declared, dict) else model_named(declared), (field,)))
    is_list = isinstance(squad.context, tuple)
    if is_list or (isinstance(squad.context, dict) and squad.context.get("type", "object") != "object"):
        yield Problem("A context is a mapping of names to values. Declare its type as object.", ("context",))
    for output, at in [*outputs, (squad.output, ("output",))]:
        if isinstance(output, dict):
            yield from schema_problems(output, at)
        elif output in code.models:
            try:
                code.models[output].model_json_schema()
            except PydanticUserError as error:
                yield Problem(f"'{output}' has no JSON schema. {str(error).splitlines()[0]}", at)
        elif output is not None and complete:
            hint = (
                did_you_mean(output, code.models) if code.models else "Define it in tools.py, with pydantic."
            )
            yield Problem(f"Unknown {at[-1]} model '{output}'. {hint}", at)


def _argument_problems(node: NamedNode, at: Location, tool: Tool[..., object]) -> Iterator[Problem]:
    parameters = list(tool.input_schema.get("properties", {}))
    arguments = node.tool_arguments()
    if is_reference(arguments):
        return
    given = parameters[:1] if arguments is None else list(arguments)
    if unknown := [name for name in given if name not in parameters]:
        for name in unknown:
            message = f"'{tool.name}' has no argument '{name}'. {did_you_mean(name, parameters)}"
            yield Problem(message, (*at, "tool", "arguments", name))
    elif missing := [name for name in tool.input_schema.get("required", ()) if name not in given]:
        remedy = f"Give every argument, as in {{tool: {{name: {tool.name}, arguments: {{…}}}}}}."
        yield Problem(f"'{tool.name}' also needs {', '.join(map(repr, missing))}. {remedy}", (*at, node.kind))


def _collisions(agent: Agent, code: Code, more: Iterable[Offer]) -> Iterator[Problem]:
    at = ("agents", agent.name)
    granted = {"recall": agent.memory, "remember": agent.remember, "web_search": agent.web_search}
    granted[ASK_PERSON_TOOL] = bool(agent.can_ask)
    offers: list[Offer] = [(name, f"the built-in '{name}'", at) for name, on in granted.items() if on]
    for index, name in enumerate(agent.tools):
        if name not in code.toolsets:
            offers.append((api_name(name), f"the tool '{name}'", (*at, "tools", index)))
    offered: dict[str, str] = {}
    for spelled, what, place in [*offers, *more]:
        if offered.get(spelled) == what:
            yield Problem(f"'{agent.name}' has {what} twice. Remove one.", place)
        elif spelled in offered:
            message = (
                f"'{agent.name}' would see both {offered[spelled]} and {what} as '{spelled}'. Rename one."
            )
            yield Problem(message, place)
        offered.setdefault(spelled, what)
