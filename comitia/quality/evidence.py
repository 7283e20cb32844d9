"""Gathers from the store what a judge is shown."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, func, select

from comitia.errors import InputError
from comitia.protocol.manifest import Manifest
from comitia.protocol.messages import StoredMessage, TextBlock, ToolResultBlock, ToolUseBlock
from comitia.protocol.public import StoredFile
from comitia.store import content
from comitia.store.records import prompt_data, reading, runs
from comitia.store.records.prompt_data import RECALLED
from comitia.store.records.reading import StepReport
from comitia.store.records.runs import RunSummary
from comitia.store.tables import calls

MEMORY_STEPS = 8


@dataclass(frozen=True)
class MemoryUse:
    """What one step was asked, recalled and answered. The passages are in the order shown."""

    path: str
    question: str
    passages: list[str]
    answer: Any


@dataclass(frozen=True)
class Evidence:
    """A finished run, as far as it bears on its quality."""

    run: RunSummary
    manifest: Manifest
    task: str
    input: Any
    output: Any
    saved: list[StoredFile]
    memory: list[MemoryUse]


def gather(db: Connection, name: str) -> Evidence:
    """Return the evidence on a run.

    Raises:
        InputError: The run has nothing that could be judged.
    """
    run = runs.find(db, name)
    if run.is_open:
        raise InputError(f"Run {run.run_id} is still open ({run.status}). Judge it when it has ended.")
    if run.rehearsal:
        raise InputError(
            f"Run {run.run_id} was a rehearsal, whose replies are placeholders. Judge a real run."
        )
    output, saved = work_of(db, run), reading.files(db, run.run_id)
    manifest = runs.manifest(db, run.run_id)
    if manifest is None or run.status != "completed" or (output is None and not saved):
        raise InputError(
            f"Run {run.run_id} has no output to judge ({run.stop_reason or run.status}). Resume it."
        )
    task, given = (content.unpack(db, run.lineage, value) for value in (manifest.task, manifest.input))
    has_memory = any("memory" in agent for agent in manifest.squad.get("agents", {}).values())
    return Evidence(run, manifest, task, given, output, saved, _memory_uses(db, run) if has_memory else [])


def work_of(db: Connection, run: RunSummary) -> Any:
    """Return a run's output or, if only tools that did not act followed a skipped approval, its subject."""
    if (result := reading.result(db, run)) is None:
        return None
    gates = reading.gates(db, run_id=run.run_id) if run.purpose == "comparison" else []
    skipped = [gate for gate in gates if gate.kind == "approval" and gate.status == "skipped"]
    # With several, as under an `each`, no one subject is the whole work.
    if len(skipped) == 1:
        last_call = db.scalar(select(func.max(calls.c.started_at)).where(calls.c.run_id == run.run_id))
        if last_call is None or last_call <= skipped[0].requested_at:
            return skipped[0].subject
    return result.output


def _memory_uses(db: Connection, run: RunSummary) -> list[MemoryUse]:
    own = {step.path: step for step in reading.step_reports(db, run)}
    reused = tuple(f"{path}/" for path, step in own.items() if step.reused)
    found: dict[str, StepReport] = {}
    # A step that a resume did not pay for again has its conversation in an earlier run.
    for relative in reversed(runs.search(db, lineage=run.lineage)):
        if relative.created_at <= run.created_at:
            for step in own.values() if relative.run_id == run.run_id else reading.step_reports(db, relative):
                counts = step.path in own or step.path.startswith(reused)
                if counts and step.heads and step.details.get("recalled") and step.output is not None:
                    found[step.path] = step
    uses = [_use(db, run, step) for step in list(found.values())[-MEMORY_STEPS:]]
    return [use for use in uses if use.passages]


def _use(db: Connection, run: RunSummary, step: StepReport) -> MemoryUse:
    conversations = [content.conversation(db, run.lineage, head)[1:] for head in step.heads]
    recalls = [text for messages in conversations for text in _recalls(messages)]
    shown = [passage.text for text in recalls for passage in prompt_data.passages(db, run.lineage, text)]
    question = "\n".join(text for text in conversations[0][0].texts if not text.startswith(RECALLED))
    return MemoryUse(step.path, question, list(dict.fromkeys(shown)), step.output)


def _recalls(messages: list[StoredMessage]) -> Iterator[str]:
    """Give the text of each recall in a conversation, whether it began a turn or answered the tool."""
    searches = set()
    for message in messages:
        for block in message.blocks:
            match block:
                case ToolUseBlock(name="recall"):
                    searches.add(block.id)
                case ToolResultBlock() if block.tool_use_id in searches:
                    yield str(block.content)
                case TextBlock() if message.role == "user" and block.text.startswith(RECALLED):
                    yield block.text
