"""The inbox, decisions and answers."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query
from pydantic import Field

from comitia.errors import InputError, NotFoundError
from comitia.protocol.failures import RefusedError
from comitia.protocol.public import DECIDED_STATUSES, Action, Gate
from comitia.squad.budget import Budget
from comitia.starter.needs import decision_needs
from comitia.store.records import inbox
from comitia.store.records.inbox import Inbox, InboxItem
from comitia.web.api.access import Approver, ContextFilter, Here, Limit, Offset, Run, Viewer
from comitia.web.api.bodies import Body

router = APIRouter(tags=["Approvals"])

GateId = Annotated[str, Path(max_length=200)]


class NewDecision(Body):
    """A decision, made in the caller's name.

    With `approve`, `edit` replaces the subject, and at a budget gate `budget` says how much to add.
    """

    action: Action
    comment: str | None = Field(None, max_length=20_000)
    edit: Any = None
    budget: Budget | None = None


class NewAnswer(Body):
    """An answer, given in the caller's name. Where a question has a schema, text may spell its JSON."""

    answer: Any


@router.get("/approvals")
async def list_approvals(
    site: Here,
    caller: Viewer,
    context: ContextFilter,
    mine: Annotated[bool, Query(description="Leave out those that name other approvers.")] = True,
    limit: Limit = 20,
    offset: Offset = 0,
) -> Inbox:
    """List what waits for a decision, across runs."""
    approver = caller.name if mine else None
    return await site.store.read(
        inbox.waiting, approver=approver, context=context, limit=limit, offset=offset
    )


@router.get("/approvals/{id}")
async def find_approval(site: Here, caller: Viewer, id: GateId) -> InboxItem:
    """Return an approval by its id alone, as a notification's link gives it."""
    if not (found := await site.store.read(inbox.by_id, id, caller.context)):
        raise NotFoundError(f"There is no approval '{id}' that you may see. Check the address.")
    return found


@router.get("/runs/{run}/approvals/{id}")
async def get_approval(site: Here, run: Run, id: GateId) -> InboxItem:
    """Return an approval, decided or not."""
    if not (found := await site.store.read(inbox.of_run, run.handle.run_id, id)):
        raise NotFoundError(f"The run has no approval '{id}'. Its state lists the pending ones.")
    return found[0]


@router.get("/runs/{run}/approvals/{id}/schema")
async def get_edit_schema(site: Here, run: Run, id: GateId) -> dict[str, Any]:
    """Return the JSON Schema that an edit must fit. It is empty if this server does not know one."""
    gate, squad = await get_approval(site, run, id), site.squads.get(run.squad)
    if gate.tool:
        tool = squad.code.tools.get(gate.tool) if squad else None
        return tool.input_schema if tool else {}
    return await site.store.read(inbox.subject_schema, run.handle.run_id, id) or {}


@router.post("/runs/{run}/approvals/{id}")
async def decide(site: Here, caller: Approver, run: Run, id: GateId, body: NewDecision) -> Gate:
    """Approve, revise or reject. If someone else decided first, the answer is 409 and names them."""
    await run.handle.reconcile()
    _require_pending(gate := await get_approval(site, run, id))
    needs = await site.store.read(decision_needs, run.handle.run_id, gate, body.action)
    async with site.workers.serving(run.opened(), needs):
        try:
            return await run.handle.decide(
                body.action, id, by=caller.name, comment=body.comment, edit=body.edit, budget=body.budget
            )
        except RefusedError:
            _require_pending(await get_approval(site, run, id))
            raise


@router.post("/runs/{run}/approvals/{id}/answer")
async def answer_question(site: Here, caller: Approver, run: Run, id: GateId, body: NewAnswer) -> Gate:
    """Answer a question. If the answer does not fit, the status is 409 and the question still stands."""
    if body.answer is None:
        raise InputError("The 'answer' is null. Give one, or reject the question to decline it.")
    await run.handle.reconcile()
    _require_pending(gate := await get_approval(site, run, id))
    needs = await site.store.read(decision_needs, run.handle.run_id, gate, "answer")
    async with site.workers.serving(run.opened(), needs):
        return await run.handle.answer(id, body.answer, by=caller.name)


def _require_pending(gate: Gate) -> None:
    if gate.status in DECIDED_STATUSES and gate.decisions:
        raise RefusedError(f"This was already {gate.status} by {gate.decisions[-1].by}. Nothing was changed.")
    if gate.status != "pending":
        raise RefusedError(f"This approval is {gate.status}, so it can no longer be decided.")
