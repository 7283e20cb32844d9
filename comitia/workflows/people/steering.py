"""Notes to a run's agents, and pauses."""

import asyncio
import re

from temporalio import workflow

from comitia.errors import did_you_mean
from comitia.protocol.failures import RefusedError
from comitia.protocol.public import Intervention, Pause, Steer
from comitia.workflows.engine.run import Run
from comitia.workflows.people.guarding import guarded_or_refused

# Notes ride in the next history's input, in the state, and in the first call of every later agent.
_MOST_NOTES = 200
_NOTE_BYTES = 128 * 1024
_POSITION = re.compile(r"[\d.]+")
_SENT_BACK = re.compile(r"~\d+")


def check(run: Run, action: str, request: Steer | Pause) -> None:
    """Raise `RefusedError` if a note, a pause or the end of one cannot apply."""
    if run.root.is_closed or run.error:
        raise RefusedError("The run is ending, so nothing can change it.")
    if action == "pause" and run.paused_by is not None:
        raise RefusedError(f"The run is already paused, by {run.paused_by}.")
    if action == "unpause" and run.paused_by is None:
        raise RefusedError("The run is not paused.")
    if isinstance(request, Steer) and run.is_open:
        _check_note(run, request)


def _check_note(run: Run, note: Steer) -> None:
    earlier = run.all_notes
    size = sum(len(one.model_dump_json().encode()) for one in (*earlier, note))
    if len(earlier) >= _MOST_NOTES or size > _NOTE_BYTES:
        raise RefusedError(
            f"A run and its resumes take {_MOST_NOTES} notes, of {_NOTE_BYTES // 1024} KB in all. "
            "Cancel it, and resume it with new instructions."
        )
    agents = run.squad.agents_under()
    if not agents:
        raise RefusedError("This run has no agent that could read a note.")
    step = _step_of(note)
    if step and not any(_is_under(path, step) for path in run.checkpoint.open):
        # A step that has yet to start has no path, so only the names in it can be checked.
        known = {*agents, *(node.label for node in run.squad.walk())}
        names = [re.split("[#~]", part)[0] for part in step.split("/") if not _POSITION.fullmatch(part)]
        if unknown := [name for name in names[:1] + names[-1:] or [step] if name not in known]:
            raise RefusedError(f"The run has no step '{step[:200]}'. {did_you_mean(unknown[0][:80], known)}")


async def apply(run: Run, action: str, request: Steer | Pause) -> Intervention:
    """Take a note, or pause the run or let it go on, and queue the record of it.

    Raises:
        RefusedError: It cannot apply, and nothing changed.
    """
    if not run.is_open or run.notes.arriving:
        run.notes.arriving += 1
        await workflow.wait_condition(lambda: run.is_open or run.error is not None)
        run.notes.arriving -= 1
    if run.is_guarded:
        request = await _guarded(run, request)
    check(run, action, request)
    done = Intervention.model_validate({"action": action, "by": request.by, "at": workflow.now()})
    if isinstance(request, Steer):
        done.text, done.step = request.text, _step_of(request)
        done.number = 1 + max((note.number for note in run.all_notes), default=0)
        run.notes.sent.append(done)
        run.notes.unread.append(done.number)
    else:
        run.set_pause(request.by if action == "pause" else None)
    run.outbox.others.interventions[run.outbox.next_seq()] = done
    run.outbox.is_urgent = True
    run.progress += 1
    return done


class _InOrder(asyncio.Lock):
    """Keeps the end of a pause from overtaking a note that the guards are still reading."""


async def _guarded(run: Run, request: Steer | Pause) -> Steer | Pause:
    run.notes.arriving += 1
    try:
        async with run.shared(_InOrder):
            return await guarded_or_refused(run, request) if isinstance(request, Steer) else request
    finally:
        run.notes.arriving -= 1


def notes_for(run: Run, path: str, agent: str, after: int) -> list[Intervention]:
    """Return the notes for an agent at a path that come after the one with a number."""
    return [
        note
        for note in run.all_notes
        if note.number > after and (note.step in (None, agent) or _is_under(path, str(note.step)))
    ]


def mark_read(run: Run, path: str, agent: str, up_to: int) -> None:
    """Note that an agent has replied to a conversation which holds its notes up to a number."""
    read = {note.number for note in notes_for(run, path, agent, 0) if note.number <= up_to}
    run.notes.unread = [number for number in run.notes.unread if number not in read]


def close(run: Run) -> None:
    """End any pause, and list the notes that came too late for every agent of a finished run."""
    run.set_pause(None)
    for note in run.notes.sent:
        if note.number in run.notes.unread and run.outcome and run.outcome.ok:
            run.refuse("steer", f"The run completed before any agent read the note: {str(note.text)[:200]}")


def _step_of(note: Steer) -> str | None:
    return note.step.strip().strip("/") if note.step else None


def _is_under(path: str, step: str) -> bool:
    """A stage that a person sent back is still the same stage."""
    return any(f"/{step}/" in f"/{spelled}/" for spelled in (path, _SENT_BACK.sub("", path)))
