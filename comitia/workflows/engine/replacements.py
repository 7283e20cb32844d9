"""A step whose output a resume has set."""

from comitia.protocol.failures import Fault
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.squad.node import Node
from comitia.workflows.engine.base_step import BaseStep
from comitia.workflows.engine.stops import StepFailedError


def replaced_outcome(step: BaseStep, node: Node, output: Value) -> Outcome:
    """Give the output that was set, and run nothing of the step.

    The run checked the steps that are on record as it opened. A gate that no run has reached, or that an
    edit has added, shows only here.
    """
    if not step.mode.is_dry and any(map(_may_ask, step.squad.walk(node))):
        raise StepFailedError(
            Fault.BAD_INPUT,
            "Setting this step's output could pass over a person's decision in it. "
            f"Undo that with --from {step.path}, and set a step before that decision.",
        )
    step.note(replaced=True)
    parts = output.parts or {}
    branches = node.children_where(lambda role: role.shares_id)
    return Outcome(output=output, named={each.id: parts[each.id] for each in branches if each.id in parts})


def _may_ask(node: Node) -> bool:
    return node.is_gate or node.flow_name is not None or node.kind == "question"
