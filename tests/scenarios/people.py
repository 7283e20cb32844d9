"""What people do at a gate. They go by what the gate shows them, as real people would."""

import random
import re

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


def _yes(person, **details):
    return {"action": "approve", "by": person, **details}


def _edit(gate, node):
    # Two calls that were edited to the same words would look like one act done twice.
    text = f"edited at {gate.id}"
    if gate.tool:
        return {"what": text}
    # A ballot or a choice that was edited would no longer be one.
    return text if isinstance(gate.subject, str) and "answer" not in node.traits else None
