"""What patterns ask of reviewers and voters, and how their answers are read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from comitia.protocol.failures import Fault
from comitia.protocol.manifest import Shape
from comitia.protocol.payload import to_json
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.squad.shapes import as_choice
from comitia.workflows.engine.brief import Role
from comitia.workflows.engine.references import pick
from comitia.workflows.engine.step import StepContext
from comitia.workflows.engine.stops import StepFailedError

VERDICT = "verdict"
# The role of a step whose `output` a flow has named.
FLOW_OUTPUT = "output"


def object_shape(**properties: Any) -> Shape:
    """Make the shape of an object that needs all these properties."""
    return Shape(json_schema={"type": "object", "properties": properties, "required": list(properties)})


_VERDICT_SHAPE = object_shape(approved={"type": "boolean"}, reason={"type": "string"})
REVIEWER = Role(
    VERDICT,
    _VERDICT_SHAPE,
    "Judge whether the work in <input> fulfils the task. "
    "If it does not, say in `reason` exactly what to change.",
)
SKEPTIC = Role(
    VERDICT,
    _VERDICT_SHAPE,
    "Try to refute the work in <input>: look for errors, gaps and unsupported claims. "
    "Approve only if you find none that matters; otherwise name them in `reason`.",
)


def voter(choices: Sequence[str]) -> Role:
    """Make the role of one who picks among choices."""
    shape = object_shape(choice={"type": "string", "enum": list(choices)}, reason={"type": "string"})
    return Role("voter", shape, f"Decide on your own among these choices: {to_json(list(choices))}.")


@dataclass(frozen=True)
class Verdict:
    """Whether work was accepted, and why."""

    approved: bool
    reason: Value

    def as_value(self) -> Value:
        """Return it in the shape that a reviewer gives."""
        return Value(parts={"approved": Value(data=self.approved), "reason": self.reason})


def wants_verdict(step: StepContext) -> bool:
    """Tell whether the step stands as a reviewer, a verifier or a skeptic."""
    return step.brief.role is not None and step.brief.role.name == VERDICT


async def read_verdict(step: StepContext, name: str, outcome: Outcome) -> Verdict:
    """Read a reviewer's output. Only a real `true` accepts; any other shape is a fault."""
    if isinstance(outcome.output.data, bool):
        return Verdict(outcome.output.data, Value(data=""))
    approved = await pick(step, f"{name}/approved", "not_null(input.approved, '')", outcome.output)
    if not isinstance(approved.data, bool):
        message = f"'{name}' must give {{approved: true or false, reason}}, and gave something else."
        raise StepFailedError(Fault.INVALID_OUTPUT, message)
    return Verdict(
        approved.data, await pick(step, f"{name}/reason", "not_null(input.reason, '')", outcome.output)
    )


async def read_choice(step: StepContext, name: str, output: Value) -> str | None:
    """Read a voter's output: `{choice, reason}`, or a choice alone."""
    if output.parts is not None or output.ref or isinstance(output.data, dict):
        output = await pick(step, f"{name}/choice", "not_null(input.choice, `[]`)", output)
    choice = as_choice(output.data)
    return choice if isinstance(choice, str) else None


def excerpt(value: Value) -> str:
    """Return the start of a value, for a step's details."""
    shown = value.preview if value.ref else value.inline()
    return (shown if isinstance(shown, str) else to_json(shown))[:300]
