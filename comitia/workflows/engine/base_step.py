"""A step's own work: its keys, what it keeps across a continue-as-new, and the values that it stores."""

from collections.abc import Awaitable, Callable
from pathlib import PurePosixPath
from typing import Any, TypeVar

from pydantic import BaseModel

from comitia.protocol import keys
from comitia.protocol.data import PACK_VALUE, SAVE_FILE, PackRequest, SaveRequest
from comitia.protocol.public import StepStatus, StoredFile
from comitia.protocol.values import INLINE_BYTES, Value
from comitia.workflows.engine.brief import Brief
from comitia.workflows.engine.checkpoint import OpenStep, record
from comitia.workflows.engine.place import Place
from comitia.workflows.engine.run import Run

Kept = TypeVar("Kept", bound=BaseModel)

# Beyond this, a map of outputs is stored as one value.
_COMPOSED_BYTES = 4 * INLINE_BYTES


class BaseStep:
    """One step of a run, and the work that it does itself.

    A pattern may be run again from its top after a continue-as-new. Children that had finished answer
    at once; anything else that must not be done twice goes through `once` or `keep`.
    """

    def __init__(self, run: Run, entry: OpenStep, place: Place, brief: Brief) -> None:
        self.run = run
        self.brief = brief
        self.place = place
        self.path = place.path
        self.manifest, self.squad, self.mode = run.manifest, run.squad, run.manifest.mode
        self.call, self.wait = run.call, run.wait
        self._entry = entry

    def key(self, *asked: Any) -> str:
        """Hash something that this step asks for, so that a resume finds the answer under the same key."""
        identity, ref = self.place.identity, self.run.ref
        salts = self.run.journal.salt_from_above(identity)
        return keys.step_key(ref.key_lineage, identity, salts, *asked) + ref.key_suffix

    def forget(self, prefix: str) -> None:
        """Drop what is kept under a name or a child's path. A long loop does so as it moves on."""
        for kept in (self._entry.finished, self._entry.kept):
            for name in [name for name in kept if f"{name}/".startswith(f"{prefix}/")]:
                del kept[name]

    def keep(self, name: str, kind: type[Kept], initial: Callable[[], Kept] | None = None) -> Kept:
        """Return a mutable object that is checkpointed with the step."""
        kept = self._entry.kept
        if name not in kept:
            kept[name] = initial() if initial else kind()
        elif isinstance(kept[name], dict):
            kept[name] = kind.model_validate(kept[name])
        value: Kept = kept[name]
        return value

    async def once(self, name: str, kind: type[Kept], work: Callable[[], Awaitable[Kept]]) -> Kept:
        """Do something, and give the same result whenever the step is run again."""
        if name not in self._entry.kept:
            self._entry.kept[name] = await work()
            self.run.progress += 1
        return self.keep(name, kind)

    def note(self, **details: Any) -> None:
        """Show small facts on the step, in the state and the record."""
        state = self._entry.state
        if (merged := {**state.details, **details}) != state.details:
            state.details = merged
            record(self.run.outbox, state)

    def set_status(self, status: StepStatus) -> None:
        """Show the step as `running` or `waiting`."""
        if self._entry.state.status != status:
            self._entry.state.status = status
            record(self.run.outbox, self._entry.state)

    async def pack(self, value: Value, name: str = "output") -> Value:
        """Return a value that is small to carry, storing it if need be."""
        if value.ref or value.carried_size <= _COMPOSED_BYTES:
            return value
        return await self.once(f"pack/{name}", Value, lambda: self.call(PACK_VALUE, PackRequest(value=value)))

    async def save(self, name: str, value: Value, *, even_if_stopped: bool = False) -> None:
        """Add a value to the run's files. Inside an `each`, the item's number goes into the name."""
        path = PurePosixPath(name)
        numbered = str(path.with_stem("-".join([path.stem, *map(str, self.brief.item)])))
        request = SaveRequest(name=numbered, value=value)
        await self.once(
            "save", StoredFile, lambda: self.call(SAVE_FILE, request, even_if_stopped=even_if_stopped)
        )
