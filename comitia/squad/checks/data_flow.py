"""Follows the data through a squad's flow, to check each reference against what will be there."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from comitia.errors import did_you_mean
from comitia.squad.base import Location, Problem
from comitia.squad.checks.expressions import ExpressionChecker
from comitia.squad.checks.shapes import BOOLEAN, TEXT, UNKNOWN, StaticShape, either, in_words, shape_of
from comitia.squad.code import Code
from comitia.squad.limits import MAX_PROBLEMS, MAX_TEMPLATE_SIZE
from comitia.squad.node import Node, Step, labels
from comitia.squad.patterns import Approval, Each, Parallel, Pipeline, Route, ToolStep, Vote
from comitia.squad.references import From, is_reference
from comitia.squad.squad import Squad
from comitia.squad.tree import below, team_of, written_nodes

Steps = Mapping[str, StaticShape]

# By the field that holds a child: it gets its parent's input; it is asked for a role's shape; it sees no
# steps; its output is its parent's.
_SHARES_INPUT = ("flow", "producer", "voters", "debaters")
_ASKED_FOR_A_SHAPE = ("reviewer", "skeptic", "verifier", "voters", "planner")
_SEES_NO_STEPS = ("workers", "executors")
_GIVES_OUTPUT = ("flow", "producer", "judge")


class Outputs:
    """The shapes that agents and tools declare, but for the agents whose output is `unsound`."""

    def __init__(self, squad: Squad, code: Code, unsound: Iterable[str]) -> None:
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
        if isinstance(agent.output, str):
            model = self._code.models.get(agent.output)
            return shape_of(model.model_json_schema(mode="serialization")) if model else UNKNOWN
        return TEXT if agent.output is None else shape_of(agent.output)


def reference_problems(squad: Squad, outputs: Outputs) -> list[Problem]:
    """Find references that cannot work, and cases that a route can never take."""
    flow = _Flow(squad, outputs)
    with suppress(_EnoughFoundError):
        flow.output_of(squad.flow, ("flow",), UNKNOWN, {}, False)
        flow.fill(squad.archive, ("archive",), UNKNOWN, None)
    return flow.problems


class _EnoughFoundError(Exception):
    """Ends the walk early. A team is walked wherever it is used, which multiplies the work."""


class _Flow:
    def __init__(self, squad: Squad, outputs: Outputs) -> None:
        self.problems: list[Problem] = []
        self._squad, self._outputs = squad, outputs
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
            follower = ExpressionChecker(input, steps, self._ids)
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
        for name in [node.name] if isinstance(node, Step) else [name for _, name in node.agent_names()]:
            if agent := self._squad.agents.get(name):
                for namespace in agent.namespaces:
                    self.fill(namespace, ("agents", name, "memory"), input, steps)
        output = self._run(node, at, input, steps, asked)
        self._latest[id(node)] = output = either(output, given) if node.when else output
        return output

    def _run(self, node: Node, at: Location, input: StaticShape, steps: Steps, asked: bool) -> StaticShape:
        at_body = (*at, node.kind)
        match node:
            case Step() | ToolStep() if not team_of(self._squad, node):
                self.fill(getattr(node, "arguments", None), (*at_body, "arguments"), input, steps)
                output = self._outputs.of(node.name)
                return UNKNOWN if asked and output is TEXT else output
            case Approval():
                return input
            case Pipeline():
                seen = dict(steps)
                for index, stage in enumerate(node.stages):
                    input = self.output_of(stage, (*at_body, "stages", index), input, seen, asked)
                    named = (*stage.branches, stage) if isinstance(stage, Parallel) else (stage,)
                    seen |= {each.id: self._latest[id(each)] for each in named if each.id}
                return input
            case Parallel():
                outputs = {
                    label: self.output_of(branch, (*at_body, "branches", index), input, steps, asked)
                    for index, (label, branch) in enumerate(
                        zip(labels(node.branches), node.branches, strict=True)
                    )
                }
                joined = StaticShape("object", outputs)
                return (
                    self.output_of(node.merge, (*at_body, "merge"), joined, steps, asked)
                    if node.merge
                    else joined
                )
            case Each():
                item = input.items or UNKNOWN
                output = self.output_of(node.node, (*at_body, "node"), item, steps, asked)
                row = {"item": item, "output": output, "ok": BOOLEAN, "stop_reason": TEXT}
                return StaticShape("array", items=StaticShape("object", row))
            case Route():
                return self._route(node, at, input, steps, asked)
        output = StaticShape("string", values=node.choices) if isinstance(node, Vote) else UNKNOWN
        for field, child, place in below(self._squad, node, at):
            found = self.output_of(
                child,
                place,
                input if field in _SHARES_INPUT else UNKNOWN,
                {} if field in _SEES_NO_STEPS else steps,
                asked or field in _ASKED_FOR_A_SHAPE,
            )
            output = found if field in _GIVES_OUTPUT else output
        return output

    def _route(self, node: Route, at: Location, input: StaticShape, steps: Steps, asked: bool) -> StaticShape:
        if isinstance(node.by, From):
            chosen = self.fill(node.by, (*at, "route", "by"), input, steps)
        else:
            chosen = self.output_of(node.by, (*at, "route", "by"), input, steps, True)
        values = (chosen.fields or {}).get("choice", chosen).values
        for case in node.cases:
            if values is not None and case not in values:
                message = f"'by' never gives '{case}'. {did_you_mean(case, values)}"
                self.problems.append(Problem(message, (*at, "route", "cases", case)))
        cases = [(child, place) for field, child, place in below(self._squad, node, at) if field != "by"]
        return either(*[self.output_of(child, place, input, steps, asked) for child, place in cases])
