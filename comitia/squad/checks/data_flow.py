"""Follows the data through a squad's flow, to check each reference against what will be there."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from pydantic import PydanticUserError

from comitia.squad.base import Location, Problem
from comitia.squad.checks.expressions import ExpressionChecker
from comitia.squad.code import Code
from comitia.squad.limits import MAX_PROBLEMS, MAX_TEMPLATE_SIZE
from comitia.squad.node import NamedNode, Node
from comitia.squad.people import references_among
from comitia.squad.references import From, is_reference
from comitia.squad.shapes import TEXT, UNKNOWN, StaticShape, either, in_words, schema_problems, shape_of
from comitia.squad.tree import SquadTree, team_of, written_nodes

Steps = Mapping[str, StaticShape]


class Outputs:
    """The shapes that agents and tools declare, but for the agents whose output is `unsound`."""

    def __init__(self, squad: SquadTree, code: Code, unsound: Iterable[str]) -> None:
        self._squad, self._code = squad, code
        self._known = dict.fromkeys(unsound, UNKNOWN)

    def of(self, name: str) -> StaticShape:
        """Return what the agent or tool of that name gives."""
        if name not in self._known:
            self._known[name] = self._read(name)
        return self._known[name]

    def _read(self, name: str) -> StaticShape:
        if (agent := self._squad.agents.get(name)) is None:
            return shape_of(self._code.tools[name].output_schema) if name in self._code.tools else UNKNOWN
        return TEXT if agent.output is None else self._shape(agent.output)

    def declared(self, output: str | dict[str, Any]) -> StaticShape:
        """Return what a node's own `output` says, unless that has mistakes."""
        if isinstance(output, dict) and any(schema_problems(output, ())):
            return UNKNOWN
        with suppress(PydanticUserError):
            return self._shape(output)
        return UNKNOWN

    def _shape(self, output: str | dict[str, Any]) -> StaticShape:
        if isinstance(output, str):
            model = self._code.models.get(output)
            return shape_of(model.model_json_schema(mode="serialization")) if model else UNKNOWN
        return shape_of(output)


def reference_problems(
    squad: SquadTree, outputs: Outputs, input: StaticShape, context: StaticShape
) -> list[Problem]:
    """Find references that cannot work, and cases that a route can never take."""
    flow = _Flow(squad, outputs, context)
    with suppress(_EnoughFoundError):
        flow.output_of(squad.flow, ("flow",), input, {}, False)
        flow.fill(squad.archive, ("archive",), UNKNOWN, None)
    return flow.problems


class _EnoughFoundError(Exception):
    """Ends the walk early. A team is walked wherever it is used, which multiplies the work."""


class _Flow:
    def __init__(self, squad: SquadTree, outputs: Outputs, context: StaticShape) -> None:
        self.problems: list[Problem] = []
        self._squad, self._outputs, self._context = squad, outputs, context
        self._ids = {node.id for node, _ in written_nodes(squad) if node.id}
        self._latest: dict[int, StaticShape] = {}
        self._size = 0

    def _count(self, size: int, at: Location) -> None:
        self._size += size
        if self._size > MAX_TEMPLATE_SIZE:
            message = (
                f"With its teams written out, the squad's inputs and arguments pass {MAX_TEMPLATE_SIZE:,} "
                "values and characters of references. Use an each."
            )
            self.problems.append(Problem(message, at))
        if self._size > MAX_TEMPLATE_SIZE or len(self.problems) >= MAX_PROBLEMS:
            raise _EnoughFoundError

    def fill(self, template: Any, at: Location, input: StaticShape, steps: Steps | None) -> StaticShape:
        self._count(1, at)
        if isinstance(template, From) or is_reference(template):
            expression = template.expression if isinstance(template, From) else template["from"]
            self._count(len(expression), at)
            follower = ExpressionChecker(input, steps, self._ids, self._context)
            shape = follower.follow(expression)
            self.problems += [Problem(mistake, at) for mistake in follower.mistakes]
            return shape
        if isinstance(template, dict):
            return StaticShape(
                "object", {k: self.fill(v, (*at, k), input, steps) for k, v in template.items()}
            )
        if isinstance(template, list) and template:
            items = [self.fill(item, (*at, index), input, steps) for index, item in enumerate(template)]
            return StaticShape("array", items=either(*items))
        return TEXT if isinstance(template, str) else UNKNOWN

    def output_of(
        self, node: Node, at: Location, given: StaticShape, steps: Steps, asked: bool
    ) -> StaticShape:
        """Check a node and all below it. `asked` is true where a role may set a text agent's output."""
        condition = self.fill(node.when, (*at, "when"), given, steps)
        if condition.type not in (None, "boolean"):
            message = (
                f"'when' must be true or false, and this is {in_words(condition)}. Compare it, as with ==."
            )
            self.problems.append(Problem(message, (*at, "when")))
        input = given if node.input is None else self.fill(node.input, (*at, "input"), given, steps)
        input = UNKNOWN if node.summarize else input
        for name, agent in self._squad.agents_of(node).items():
            for namespace in agent.namespaces:
                self.fill(namespace, ("agents", name, "memory"), input, steps)
            for person in references_among(agent.asking.people if agent.asking else ()):
                self.fill(person, ("agents", name, "can_ask", "people"), input, steps)
        output = self._run(node, at, input, steps, asked)
        self._latest[id(node)] = output = either(output, given) if node.when else output
        return output

    def _run(self, node: Node, at: Location, input: StaticShape, steps: Steps, asked: bool) -> StaticShape:
        if team := team_of(self._squad, node):
            return self.output_of(team.flow, ("teams", team.name, "flow"), input, steps, asked)
        found: dict[str, list[StaticShape]] = defaultdict(list)
        for field, template in node.templates().items():
            found[field].append(self.fill(template, (*at, node.kind, field), input, steps))
        if (declared := node.declared_output()) is not None:
            return self._outputs.declared(declared)
        if name := node.name if isinstance(node, NamedNode) else node.answering_agent:
            output = self._outputs.of(name)
            return UNKNOWN if asked and output is TEXT else output
        for keys, child in node.children():
            field, role = str(keys[1]), node.role_of(keys[1])
            given, seen = node.child_input(field, input, found), steps if role.sees_steps else {}
            is_asked = asked or role.is_given_a_shape or bool(role.must_give)
            found[field].append(self.output_of(child, (*at, *keys), given, seen, is_asked))
            if role.in_sequence:
                named = [*child.children_where(lambda inner: inner.shares_id), child]
                steps = {**steps, **{each.id: self._latest[id(each)] for each in named if each.id}}
        self.problems += [problem.under(at) for problem in node.shape_problems(found)]
        return node.output_shape(input, found)
