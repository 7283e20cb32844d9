"""What people do at a gate. They go by what the gate shows them, as real people would."""

import random
import re

from tests.scenarios.log import UNFIT
from tests.scenarios.toolbox import PLAN_NEEDS
from tests.scenarios.trees import PEOPLE

OUTSIDER = "intern"
_ADDED = {"calls": 3}


def moves_at(gate, life, chapter, resets):
    """Return the decisions to send in order, as fields of a `Decision`. Some should be refused."""
    steps = gate.path.split("/")
    node = (life.tree.line_along(gate.path) or [life.tree])[-1]
    numbers = [step for step in steps if re.fullmatch(r"[\d.]{1,3}|[abc]|repeat|.*~\d+", step)]
    rng = random.Random(repr((life.seed, chapter, resets, node.id, gate.tool, numbers)))
    if gate.kind == "budget":
        return [{"action": "reject", "by": "ana"} if rng.random() < 0.35 else _yes("ana", adds=_ADDED)]
    people = rng.sample(gate.approvers or [OUTSIDER, *PEOPLE], gate.required)
    if gate.kind == "question":
        return _answers(rng, gate, people[0], life.temper.refusals)
    moves = []
    if gate.approvers and rng.random() < 0.4:
        moves.append({"action": rng.choice(["approve", "approve", "reject"]), "by": OUTSIDER})
    if gate.required > 1:
        moves += [_yes(person) for person in people[:-1]] * rng.randint(1, 2)
    last = people[-1]
    if gate.deadline and rng.random() < 0.5:
        return moves
    if rng.random() < life.temper.refusals:
        return [*moves, {"action": "reject", "by": last}, *([_yes(last)] if rng.random() < 0.2 else [])]
    if gate.revisable and rng.random() < 0.2:
        moves.append({"action": "revise", "by": last})
    elif gate.editable and rng.random() < 0.2 and (edit := _edit(gate, node)):
        moves.append(_yes(last, edit=edit))
    return [*moves, _yes(last)]


def _answers(rng, gate, person, refusals):
    moves = []
    if gate.approvers and rng.random() < 0.4:
        moves.append({"action": "answer", "by": OUTSIDER, "answer": _fitting(rng, gate)})
    if (gate.choices or gate.answer_schema) and rng.random() < 0.4:
        moves.append({"action": "answer", "by": person, "answer": UNFIT})
    if gate.deadline and rng.random() < 0.5:
        return moves
    if rng.random() < refusals:
        return [*moves, {"action": "reject", "by": person}]
    return [*moves, {"action": "answer", "by": person, "answer": _fitting(rng, gate)}]


def _fitting(rng, gate):
    fields = (gate.answer_schema or {}).get("properties", {})
    if gate.choices:
        return rng.choice(gate.choices)
    if "approved" in fields:
        return {"approved": rng.random() < 0.7, "reason": "Because."}
    if "tasks" in fields:
        agents = fields["tasks"]["items"]["properties"]["agent"]["enum"]
        tasks = [
            {"id": name, "agent": rng.choice(agents), "task": f"Do {name}.", "needs": needs}
            for name, needs in PLAN_NEEDS.items()
        ]
        return {"tasks": tasks}
    return f"answered at {gate.id}"


def _yes(person, **details):
    return {"action": "approve", "by": person, **details}


def _edit(gate, node):
    # Two calls that were edited to the same words would look like one act done twice.
    text = f"edited at {gate.id}"
    if gate.tool:
        return {"what": text}
    # A ballot or a choice that was edited would no longer be one.
    return text if isinstance(gate.subject, str) and "answer" not in node.traits else None
