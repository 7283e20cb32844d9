"""Warns, as a worker starts, of the open runs that began with other code than it has."""

from collections import defaultdict
from collections.abc import Iterator

from comitia.activities.services import Services, log
from comitia.protocol.manifest import Manifest
from comitia.squad.code import Code
from comitia.squad.tools.versions import code_version, version_of
from comitia.store.records import definitions

_NAMED_RUNS = 50


async def warn_of_changed_code(services: Services, task_queue: str) -> None:
    """Log each tool, flow, guard or output model that has changed under open runs, and name those runs."""
    affected: dict[str, list[tuple[Manifest, str]]] = defaultdict(list)
    for manifest, run_ids in await services.store.read(definitions.open_on, task_queue):
        for change in _changes(manifest, services.code):
            affected[change] += [(manifest, run_id) for run_id in run_ids]
    for change, runs in affected.items():
        named = ", ".join(run_id for _, run_id in runs[:_NAMED_RUNS])
        if rest := runs[_NAMED_RUNS:]:
            digests = sorted({manifest.definition or "" for manifest, _ in rest} - {""})
            named += f", and {len(rest):,} more"
            named += (
                f" that `comitia list --definition` finds under {' and '.join(digests)}" if digests else ""
            )
        log.warning("%s Open runs that began with the old one: %s", change, named)


def _changes(manifest: Manifest, code: Code) -> Iterator[str]:
    for name, then in manifest.tools.items():
        if name not in code.tools:
            yield f"The tool '{name}' is gone from this worker, so a step that calls it will fail."
            continue
        now = version_of(code.tools[name])
        # A run of version 0.1.0 noted no parts.
        if parts := [part for part, digest in then.version.items() if now.get(part, digest) != digest]:
            yield f"The tool '{name}' has changed in its {' and '.join(parts)}, and the new one will run."
    flows = {name: flow.version for name, flow in code.flows.items()}
    guards = {name: code_version(guard) for name, guard in code.guards.items()}
    for kind, noted, served in (("flow", manifest.flows, flows), ("guard", manifest.guard_versions, guards)):
        for name, version in noted.items():
            if name not in served:
                yield f"The {kind} '{name}' is gone from this worker, so a step that needs it will fail."
            elif served[name] != version:
                yield f"The {kind} '{name}' has changed, and the new one will run."
    for model, schema in {shape.model: shape.json_schema for shape in manifest.shapes.values()}.items():
        if model and model not in code.models:
            yield f"The model '{model}' is gone from this worker, so only its schema will be checked."
        elif model and code.models[model].model_json_schema() != schema:
            yield f"The model '{model}' has changed, and replies to the old schema must pass the new one."
