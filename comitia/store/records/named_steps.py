"""Finds the steps of a lineage that a person names by their paths, or by the ends of those."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, Select, select

from comitia.errors import InputError, did_you_mean
from comitia.protocol.records import Outcome
from comitia.protocol.values import Value
from comitia.store.tables import approvals, runs, steps

_CONVERSATIONS = ("swarm", "chat")
# Only its function knows whether a flow would ask.
_ASKING_KINDS = ("approval", "question", "flow")


class NamedStep(NamedTuple):
    """A step as it last ran.

    Attributes:
        identity: The path that its keys are made from.
        output: The latest that it finished with, if it ever did.
        is_turn: It is a part of a conversation.
    """

    path: str
    identity: str
    kind: str
    name: str
    output: Value
    is_turn: bool


def _relatives(lineage: str) -> Select[str]:
    return select(runs.c.run_id).where(runs.c.lineage == lineage)


def _runs_of(db: Connection, lineage: str) -> list[str]:
    """Return a lineage's runs. A dry run's steps that were reused whole are in the one that it began from."""
    parent = db.scalar(select(runs.c.parent_run_id).where(runs.c.run_id == lineage))
    source = parent and db.scalar(select(runs.c.lineage).where(runs.c.run_id == parent))
    return [run_id for each in filter(None, (lineage, source)) for run_id in db.scalars(_relatives(each))]


def find(db: Connection, lineage: str, names: Sequence[str]) -> list[NamedStep]:
    """Return the one step that each name stands for.

    Raises:
        InputError: A name fits no step, or several.
    """
    ours = steps.c.run_id.in_(_runs_of(db, lineage))
    kinds = {row.path: row.kind for row in db.execute(select(steps.c.path, steps.c.kind).where(ours))}
    found = []
    for name in names:
        named = [name] if name in kinds else [path for path in kinds if path.endswith(f"/{name}")]
        if len(named) != 1:
            hint = f"Choose from: {', '.join(sorted(named)[:20])}." if named else did_you_mean(name, kinds)
            raise InputError(f"'{name[:200]}' does not name one step of the run. {hint}")
        tries = select(steps).where(ours, steps.c.path == named[0]).order_by(steps.c.started_at.desc())
        rows = db.execute(tries).all()
        outcome = next(
            (Outcome.model_validate(row.outcome) for row in rows if row.status == "done"), Outcome()
        )
        last, is_turn = rows[0], kinds.get(rows[0].parent) in _CONVERSATIONS
        identity = last.state.get("keyed_as", last.path)
        found.append(NamedStep(last.path, identity, last.kind, last.name, outcome.output, is_turn))
    return found


def gate_within(db: Connection, lineage: str, path: str) -> str | None:
    """Return a step at or below a path that may ask a person, or a tool step whose gate is not approved."""
    ours = steps.c.run_id.in_(_relatives(lineage))
    within = (steps.c.path == path) | steps.c.path.startswith(f"{path}/", autoescape=True)
    kinds = {row.path: row.kind for row in db.execute(select(steps.c.path, steps.c.kind).where(ours, within))}
    gates = select(approvals.c.record["gate"]["path"].as_string(), approvals.c.status)
    gates = gates.where(approvals.c.run_id.in_(_relatives(lineage))).order_by(approvals.c.requested_at)
    latest = {row[0]: row.status for row in db.execute(gates)}
    unmet = (
        at for at, kind in kinds.items() if kind in _ASKING_KINDS or latest.get(at, "approved") != "approved"
    )
    return next(unmet, None)
