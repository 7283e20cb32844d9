"""Notes to a run's agents, and pauses."""

from contextlib import AbstractAsyncContextManager

from fastapi import APIRouter
from pydantic import Field

from comitia.protocol.failures import RefusedError
from comitia.protocol.public import MAX_NOTE_CHARACTERS, Intervention
from comitia.starter.needs import Needs
from comitia.web.api.access import Here, Operator, Run
from comitia.web.api.bodies import Body

router = APIRouter(tags=["Runs"])


class NewNote(Body):
    """A note in the caller's name, for every agent or for those under `step`."""

    text: str = Field(pattern=r"\S", max_length=MAX_NOTE_CHARACTERS)
    step: str | None = Field(None, max_length=1000)


@router.post("/runs/{run}/steer")
async def steer_run(site: Here, caller: Operator, run: Run, body: NewNote) -> Intervention:
    """Give a run's agents a note, which each reads from its next call on."""
    async with _serving(site, run, "tools"):
        return await run.handle.steer(body.text, by=caller.name, step=body.step)


@router.post("/runs/{run}/pause")
async def pause_run(site: Here, caller: Operator, run: Run) -> Intervention:
    """Let a run's calls in flight finish, and have it start nothing more."""
    async with _serving(site, run, "tools"):
        return await run.handle.pause(by=caller.name)


@router.post("/runs/{run}/unpause")
async def unpause_run(site: Here, caller: Operator, run: Run) -> Intervention:
    """Let a paused run go on."""
    async with _serving(site, run, "models"):
        return await run.handle.unpause(by=caller.name)


def _serving(site: Here, run: Run, needs: Needs) -> AbstractAsyncContextManager[object]:
    if not (row := run.opened()).is_open:
        raise RefusedError(f"The run has ended ({row.status}), so nothing can change it.")
    return site.workers.serving(row, needs)
