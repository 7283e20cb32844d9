"""Keeps the deliverables of runs that ended well, for later runs to recall or adapt."""

import asyncio
from contextlib import suppress
from typing import Any

from comitia.activities.memory.access import with_memory
from comitia.activities.registration import implements
from comitia.activities.services import Services
from comitia.errors import InputError
from comitia.formats import decode_text
from comitia.protocol.failures import Fault, fault
from comitia.protocol.manifest import Hook, Manifest, RunEvent
from comitia.protocol.memory import ARCHIVE_RUN, ARCHIVE_WORKFLOW, namespace_from
from comitia.protocol.payload import to_json
from comitia.protocol.public import Result
from comitia.protocol.records import Nothing, RunRef
from comitia.protocol.values import as_text
from comitia.squad.patterns import Triage
from comitia.squad.references import BrokenReferenceError, evaluate, is_reference
from comitia.squad.squad import Squad
from comitia.store.learning import catalog_writing
from comitia.store.records import reading, runs
from comitia.store.records.customers import OWNERS, owner_mark

_TASK_CHARACTERS = 4000
_INPUT_CHARACTERS = 2000
_DELIVERABLE_CHARACTERS = 500_000


def is_real(manifest: Manifest) -> bool:
    """Tell whether a run may leave anything for later ones."""
    return manifest.mode.is_real_work


def deliverables_of(manifest: Manifest) -> dict[str, Any]:
    """Return the metadata that marks a squad's deliverables in its archive."""
    return {"kind": "deliverable", "squad": manifest.squad["name"]}


def is_per_tenant(manifest: Manifest) -> bool:
    """Tell whether the archive's namespace differs from run to run."""
    return is_reference(manifest.squad.get("archive"))


async def manifest_of(services: Services, run: RunRef) -> Manifest:
    """Return a run's manifest."""
    manifest = await services.store.read(runs.manifest, run.run_id)
    if manifest is None:
        raise InputError(f"The store has no run {run.run_id}. Restore it from a backup.")
    return manifest


async def archive_namespace(services: Services, manifest: Manifest) -> str | None:
    """Return the namespace of a run's archive, if it has one."""
    if not is_per_tenant(manifest):
        return manifest.squad.get("archive")
    task, input = [await services.unpack(manifest.run, value) for value in (manifest.task, manifest.input)]
    return _named(manifest, task, input)


def _named(manifest: Manifest, task: Any, input: Any) -> str:
    expression = manifest.squad["archive"]["from"]
    try:
        scope = {"task": task, "input": input, "context": manifest.context}
        return namespace_from(evaluate(expression, scope), expression)
    except (BrokenReferenceError, ValueError) as error:
        raise fault(Fault.BROKEN_REFERENCE, f"archive: {error}") from None


def archive_hook(services: Services, squad: Squad, manifest: Manifest) -> Hook | None:
    """Refuse, before it spends anything, a run whose archive has no name; and archive a real one."""
    if is_per_tenant(manifest):
        expression = manifest.squad["archive"]["from"]
        values = {"task": manifest.task, "input": manifest.input}
        if all(value.is_inline or name not in expression for name, value in values.items()):
            _named(manifest, manifest.task.data, manifest.input.data)
    if is_real(manifest) and (squad.archive or any(isinstance(node, Triage) for node in squad.walk())):
        return Hook(workflow=ARCHIVE_WORKFLOW, events=["run_ended"], wait=True)
    return None


@implements(ARCHIVE_RUN)
async def archive_run(services: Services, event: RunEvent) -> Nothing:
    """Index an accepted deliverable with its task, or tell the catalog that a person rejected the work."""
    from comitia.memory import Document

    manifest = await manifest_of(services, event.run)
    result = await services.store.read(reading.result_of, event.run.run_id)
    if result is None or not is_real(manifest):
        return Nothing()
    if result.stop_reason == "rejected":
        await services.write_patiently(catalog_writing.disown, manifest.run.lineage)
    if not result.ok or (namespace := await archive_namespace(services, manifest)) is None:
        return Nothing()
    task = (await services.unpack(manifest.run, manifest.task))[:_TASK_CHARACTERS]
    input = await services.unpack(manifest.run, manifest.input)
    deliverable = await asyncio.to_thread(_deliverable, services, result)
    sections = {
        "Task": task,
        "Input": input is not None and as_text(input)[:_INPUT_CHARACTERS],
        "Deliverable": deliverable[:_DELIVERABLE_CHARACTERS],
    }
    is_whole = result.stop_reason == "done" and len(deliverable) <= _DELIVERABLE_CHARACTERS
    document = Document(
        # A resume's deliverable replaces that of the run before it.
        id=f"runs/{manifest.run.lineage}",
        text="\n\n".join(f"# {heading}\n\n{text}" for heading, text in sections.items() if text),
        metadata=deliverables_of(manifest)
        | {"run_id": result.run_id, "task": task[:500], "adaptable": is_whole and not result.unverified}
        | ({OWNERS: [owner_mark(manifest.context)]} if manifest.context else {}),
    )
    if deliverable.strip():
        await with_memory(services, lambda memory: memory.add(document, namespace))
    return Nothing()


def _deliverable(services: Services, result: Result[Any]) -> str:
    """Write the output and the saved text files as one text."""
    output = result.output
    if isinstance(output, dict) and all(isinstance(value, str) for value in output.values()):
        pieces = [f"## {name}\n\n{value}" for name, value in output.items()]
    else:
        pieces = [] if output is None else [as_text(output)]
    said = {"".join(text.split()) for text in (as_text(output), to_json(output))}
    for file in result.files:
        if file.bytes + sum(map(len, pieces)) <= _DELIVERABLE_CHARACTERS:
            # A file that is not text has nothing to index.
            with suppress(InputError):
                text = decode_text(file.name, services.store.artifacts.get(file))
                pieces += [] if "".join(text.split()) in said else [f"## {file.name}\n\n{text}"]
    return "\n\n".join(pieces)
