"""What a decision leads to, so that the command and the API refuse alike one that needs a missing key."""

from typing import Literal

from sqlalchemy import Connection

from comitia.protocol.public import Action, Gate
from comitia.squad.loading.files import read_squad
from comitia.store.records import reading, runs

# What a run is about to use. With `models`, a missing key is an error; with `maybe models`, a warning.
Needs = Literal["nothing", "tools", "maybe models", "models"]


def decision_needs(db: Connection, run_id: str, gate: Gate, action: Action) -> Needs:
    """Tell whether a decision leads to a model call, so that the last approval of a run asks for no key."""
    if action == "revise" or (gate.kind, action) == ("budget", "approve"):
        return "models"
    # An agent is told of its tool's result or refusal, whichever tool it is and wherever it got it.
    if gate.kind == "tool" and reading.kind_of_step_at(db, run_id, gate.path) != "tool":
        return "models"
    manifest = runs.manifest(db, run_id)
    squad = read_squad(manifest and manifest.squad)
    stages = squad.flow.children_where(lambda role: role.in_sequence) or [squad.flow]
    gated = [any(node.is_gate for node in squad.walk(stage)) for stage in stages]
    later = stages[gated.index(True) :] if gate.kind == "approval" and any(gated) else stages
    return "maybe models" if any(squad.agents_under(stage) for stage in later) else "tools"
