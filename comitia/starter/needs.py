"""Whether some work needs a key for the model, so that the command and the API refuse it alike."""

import os
from typing import Literal

from sqlalchemy import Connection

from comitia.errors import InputError
from comitia.protocol.public import Action, Gate
from comitia.settings import has_credentials
from comitia.squad.loading.files import read_squad
from comitia.store.records import reading, runs

# What a run is about to use. With `models`, a missing key is an error; with `maybe models`, a warning.
Needs = Literal["nothing", "tools", "maybe models", "models"]


def has_key() -> bool:
    """Tell whether the environment gives a credential, or a model client that has its own."""
    return has_credentials() or bool(os.getenv("COMITIA_MODEL_CLIENT"))


def require_key(remedy: str = "add --rehearse to walk the squad with placeholder replies") -> None:
    """Refuse, before anything starts, work that needs a model when there is no key."""
    if not has_key():
        raise InputError(f"ANTHROPIC_API_KEY is not set. Set it, or {remedy}.")


def decision_needs(db: Connection, run_id: str, gate: Gate, action: Action | Literal["answer"]) -> Needs:
    """Tell whether a decision leads to a model call, so that the last approval of a run asks for no key."""
    if action == "revise" or (gate.kind, action) == ("budget", "approve"):
        return "models"
    # An agent is told of its tool's result, an answer or a refusal, wherever it got the tool.
    if gate.kind in ("tool", "question") and reading.kind_of_step_at(db, run_id, gate.path) != gate.kind:
        return "models"
    manifest = runs.manifest(db, run_id)
    squad = read_squad(manifest and manifest.squad)
    stages = squad.flow.children_where(lambda role: role.in_sequence) or [squad.flow]
    gated = [any(node.is_gate for node in squad.walk(stage)) for stage in stages]
    later = stages[gated.index(True) :] if gate.kind == "approval" and any(gated) else stages
    return "maybe models" if any(squad.agents_under(stage) for stage in later) else "tools"


def message_needs(text: str | None) -> Needs:
    """Tell whether a message leads to a model call. Ending a conversation needs none in itself."""
    return "models" if text else "maybe models"
