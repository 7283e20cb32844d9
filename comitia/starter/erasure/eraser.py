"""One erasure, in an order that a repeat can pick up wherever it was cut short."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio.client import ScheduleActionStartWorkflow
from temporalio.common import RawValue
from temporalio.service import RPCError

from comitia.errors import ComitiaError
from comitia.protocol.erasure import Erased, Remains, Unreached
from comitia.protocol.failures import RefusedError
from comitia.stack import running_server
from comitia.stack.folder import StackFolder
from comitia.stack.scrubbing import scrub_temporal
from comitia.starter.connection import Connection
from comitia.starter.erasure import memories
from comitia.starter.erasure.histories import Histories, Unrecorded, each
from comitia.starter.handle import RunHandle
from comitia.store.access import tokens
from comitia.store.database import Store
from comitia.store.limits import definitions
from comitia.store.records import runs
from comitia.store.records.customers import Customer
from comitia.store.records.erasing import Cleared, RowEraser
from comitia.store.records.runs import RunSummary

_SETTLING_SECONDS = 60
# A run that ended longer ago is no longer archiving its deliverable.
_HOOKS_TIME = timedelta(hours=1)
_NAMED_RUNS = 5
_OUTSIDE = Unreached(
    what="Copies outside Comitia",
    remedy="See to the model's provider, backups, logs, traces, exports, notices and tools' own systems.",
)


class Eraser:
    """Erases one customer, or in a dry run counts what that would remove."""

    def __init__(self, store: Store, connection: Connection, customer: Customer, *, dry_run: bool) -> None:
        self._store = store
        self._connection = connection
        self._customer = customer
        self._dry_run = dry_run
        self._rows = RowEraser(store, customer, dry_run=dry_run)
        self._erased = Erased(dry_run=dry_run)
        self._histories: Histories | None = None

    async def erase(self, *, cancel: bool) -> Erased:
        """Do it all, and say what was done.

        Raises:
            RefusedError: Runs are open and may not be cancelled. Nothing was changed.
        """
        erased, store = self._erased, self._store
        # Rows deleted beside the wrong files would leave the right ones unaccounted for.
        await asyncio.to_thread(store.require_artifacts, claim=False)
        await store.read(self._customer.require_whole_values)
        unrecorded = await self._unrecorded()
        await self._end_runs(unrecorded, cancel=cancel)
        began = datetime.now(UTC)
        cleared = await asyncio.to_thread(self._rows.clear, unrecorded.remains)
        erased.rows = dict(sorted((+cleared.rows).items()))
        erased.runs, erased.catalog_entries = cleared.rows["runs"], cleared.rows["catalog_entries"]
        with self._reaching("Their files"):
            given = (cleared.remains.files, unrecorded.others_files, began)
            removed, erased.shared_files = await asyncio.to_thread(self._rows.clear_files, *given)
            erased.files, erased.bytes = len(removed), sum(file.bytes for file in removed)
        with self._reaching("Their histories in Temporal"):
            await self._delete_histories(cleared.remains)
        with self._reaching("Their archive and notes in memory"):
            asked = (store.home, self._customer, cleared.remains)
            forgotten = await asyncio.to_thread(memories.forget, *asked, dry_run=self._dry_run)
            erased.documents, erased.namespaces = forgotten.documents, forgotten.namespaces
            erased.unreached += forgotten.unreached
        await self._list_what_is_left(cleared)
        if not self._dry_run:
            if erased.is_complete:
                await store.write(self._rows.drop_notes)
            with self._reaching("The bytes of their deleted rows"):
                await asyncio.to_thread(store.scrub)
        return erased

    @contextmanager
    def _reaching(self, what: str) -> Iterator[None]:
        """Go on past a part that fails, so that all the rest is erased now."""
        try:
            yield
        except (ComitiaError, RPCError, OSError) as error:
            self._leave(what, f"{str(error).rstrip('.')}. Then erase again.", needs_repeat=True)

    def _leave(self, what: str, remedy: str, *, needs_repeat: bool = False) -> None:
        self._erased.unreached.append(Unreached(what=what, remedy=remedy, needs_repeat=needs_repeat))
        self._erased.is_complete &= not needs_repeat

    async def _unrecorded(self) -> Unrecorded:
        noted = await self._store.read(self._rows.unopened_starts)
        with self._reaching("Their histories in Temporal"):
            histories = Histories(self._store, self._connection, await self._connection.get(), self._customer)
            found = await histories.unrecorded(noted)
            self._histories = histories
            return found
        return Unrecorded(Remains(runs=noted))

    def _handle(self, run: RunSummary) -> RunHandle[Any]:
        return RunHandle(self._store, self._connection, run.run_id, run.workflow_id)

    async def _end_runs(self, unrecorded: Unrecorded, *, cancel: bool) -> None:
        store, open_runs = self._store, self._customer.open_runs
        if self._histories:
            await each(await store.read(open_runs), lambda run: self._handle(run).reconcile())
        ids = [run.run_id for run in await store.read(open_runs)] + [run.run_id for run in unrecorded.waiting]
        self._erased.open_runs = ids = list(dict.fromkeys(ids))
        if self._dry_run:
            return
        if ids and not cancel:
            named = ", ".join(ids[:_NAMED_RUNS]) + (", …" if len(ids) > _NAMED_RUNS else "")
            raise RefusedError(
                f"Nothing was erased, because runs of theirs are still open: {named}. "
                "Wait for them, or have them cancelled with --cancel (in Python and over HTTP, `cancel`)."
            )
        if self._histories:
            await each(unrecorded.waiting, self._histories.terminate)
        await each(await store.read(open_runs) if cancel else (), self._cancel)
        if self._histories:
            latest = await store.read(runs.search, context=self._customer.values, limit=200)
            recent = datetime.now(UTC) - _HOOKS_TIME
            await each((run for run in latest if run.ended_at and run.ended_at > recent), self._settle)

    async def _cancel(self, run: RunSummary) -> None:
        # It is refused once the run has ended. What a gentle cancellation does not end in time, force does.
        for force in (self._histories is None, True):
            with suppress(RefusedError):
                await self._handle(run).cancel(force=force)
                await self._settle(run)

    async def _settle(self, run: RunSummary) -> None:
        """Let calls in flight and hooks finish, or they would write again what was just erased."""
        with suppress(ComitiaError, TimeoutError):
            await asyncio.wait_for(self._handle(run).closed(), _SETTLING_SECONDS)

    async def _delete_histories(self, remains: Remains) -> None:
        if (histories := self._histories) is None:
            return
        found = await histories.of(remains.runs)
        self._erased.histories = len(found)
        if histories.elsewhere:
            remedy = "Erase again with that server's TEMPORAL_ADDRESS, unless its retention has ended them."
            self._leave(
                f"The histories of {histories.elsewhere:,} runs on another Temporal server",
                remedy,
                needs_repeat=True,
            )
        for parent in sorted(histories.parents):
            self._leave(f"The workflow '{parent}', which started runs of theirs", "Delete it in Temporal.")
        if self._dry_run:
            return
        await histories.delete(found)
        embedded, address = (
            running_server(self._store.home),
            histories.temporal.service_client.config.target_host,
        )
        if embedded and embedded.address == address.replace("localhost:", "127.0.0.1:"):
            database = StackFolder(self._store.home).database
            await asyncio.to_thread(scrub_temporal, database, [history.run_id for history in found])
        elif found:
            self._leave(
                "Temporal's own disks and archives", "Its operator knows when deleted bytes are overwritten."
            )

    async def _list_what_is_left(self, cleared: Cleared) -> None:
        if cleared.reopened:
            self._leave("Runs that were resumed meanwhile", "Erase again.", needs_repeat=True)
        for name in sorted(cleared.shared_entries):
            remedy = "Others use it. See it with `comitia catalog show`."
            self._leave(f"The catalog's entry '{name}', which a run of theirs taught", remedy)
        if "comparison" in cleared.remains.purposes:
            remedy = (
                "They hold others' tasks too. Delete them in Temporal; `comitia prune` removes their files."
            )
            self._leave("The Compare workflows that had tasks of theirs", remedy)
        for token in await self._store.read(tokens.everyone):
            if self._customer.has(token.context):
                self._leave(f"The token '{token.name}'", "Revoke it with `comitia token revoke`.")
        for limit in (await self._store.read(definitions.read)).limits:
            if self._customer.has(limit.where):
                self._leave(
                    f"The limit '{limit.name}', which names them", "Remove it with `comitia limit remove`."
                )
        with self._reaching("Their schedules"):
            for name in await self._schedules():
                remedy = "It holds their task, and starts new runs. Remove it with `comitia schedule delete`."
                self._leave(f"The schedule '{name}'", remedy)
        if self._store.sqlite_file is None:
            remedy = "Deleted rows stay on its disks until they are vacuumed, and in its log and replicas."
            self._leave("PostgreSQL's own files", remedy)
        self._erased.unreached.append(_OUTSIDE)

    async def _schedules(self) -> list[str]:
        if self._histories is None:
            return []
        temporal, names = self._histories.temporal, []
        async for listed in await temporal.list_schedules():
            with suppress(RPCError, ValueError, LookupError, TypeError, AttributeError):
                action = (await temporal.get_schedule_handle(listed.id).describe()).schedule.action
                if isinstance(action, ScheduleActionStartWorkflow):
                    [raw] = await temporal.data_converter.decode(action.args, [RawValue])
                    if self._customer.has(json.loads(raw.payload.data)["context"]):
                        names.append(listed.id)
        return sorted(names)
