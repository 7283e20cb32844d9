"""Deletes a customer's rows and files. Each transaction leaves a note of what its rows pointed to."""

import secrets
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256

from sqlalchemy import Connection, Text, cast, delete, or_, select

from comitia.protocol.erasure import Remains, RunInTemporal
from comitia.protocol.manifest import Manifest
from comitia.protocol.payload import digest, to_json
from comitia.store import content
from comitia.store.database import Store, insert_new
from comitia.store.files.artifacts import DIGEST, ListedFile
from comitia.store.records import anonymous_totals, customers, pot_names, retention
from comitia.store.records.customers import Customer
from comitia.store.records.runs import with_context
from comitia.store.tables import facts, files, run_details, runs, tool_calls
from comitia.store.tables.learning_tables import catalog_entries as entries
from comitia.store.tables.learning_tables import catalog_uses as uses
from comitia.store.tables.web_tables import api_starts


@dataclass
class Cleared:
    """What was deleted from the database, or would be.

    Attributes:
        shared_entries: The names of the catalog's entries that were spared because others have used them.
        reopened: How many lineages were spared because a resume had opened meanwhile.
    """

    rows: Counter[str] = field(default_factory=Counter)
    remains: Remains = field(default_factory=Remains)
    shared_entries: set[str] = field(default_factory=set)
    reopened: int = 0


class RowEraser:
    """Deletes one customer's rows, or in a dry run counts them."""

    def __init__(self, store: Store, customer: Customer, *, dry_run: bool) -> None:
        self._store = store
        self._customer = customer
        self._dry_run = dry_run
        self._notes = facts.c.name.startswith(self._note_prefix)
        self._cleared = Cleared()
        self._lineages: list[str] = []
        self._counted_entries: set[tuple[str, int]] = set()

    @property
    def _note_prefix(self) -> str:
        return f"erasure:{digest(self._customer.mark)}:"

    def unopened_starts(self, db: Connection) -> list[RunInTemporal]:
        """Return the customer's runs that a client noted, and that no worker has opened."""
        unopened = select(api_starts).where(api_starts.c.run_id.not_in(select(runs.c.run_id)))
        theirs = [row for row in db.execute(unopened) if self._customer.has(row.context)]
        return [RunInTemporal(run_id=row.run_id, workflow_id=row.workflow_id) for row in theirs]

    def clear(self, unopened: Remains) -> Cleared:
        """Delete the rows. The result's remains include those of any erasure that was cut short.

        Args:
            unopened: Of the runs that only Temporal knows.
        """
        store, customer, cleared = self._store, self._customer, self._cleared
        with store.reading() as db:
            self._lineages, squads = customer.lineages(db), customers.known_squads(db)
            taken = customer.namespaces_of_others(db, squads)
            for note in db.scalars(select(facts.c.value).where(self._notes)):
                cleared.remains.include(Remains.model_validate_json(note))
        # These are found even if all of the customer's own runs have been pruned.
        unopened.namespaces = {
            name for manifest in squads for name in customer.namespaces_in(manifest)
        } - taken
        with store.reading() if self._dry_run else store.writing() as db:
            theirs = [start.run_id for start in self.unopened_starts(db)]
            for run_id in [] if self._dry_run else theirs:
                db.execute(delete(api_starts).where(api_starts.c.run_id == run_id))
            cleared.rows[api_starts.name] += len(theirs)
            self._finish(db, unopened, [])
            if not self._dry_run:
                pot_names.forget(db, [customer.values])
        for start in range(0, len(self._lineages), retention.LINEAGES_AT_ONCE):
            with store.reading() if self._dry_run else store.writing() as db:
                batch = self._ended(db, self._lineages[start : start + retention.LINEAGES_AT_ONCE])
                self._finish(db, self._remains_of(db, batch, taken), batch)
                if not self._dry_run:
                    anonymous_totals.keep(db, batch)
                contexts = db.scalars(select(runs.c.context).where(runs.c.lineage.in_(batch))).all()
                cleared.rows += retention.clear(db, batch, self._dry_run)
                if not self._dry_run:
                    pot_names.forget(db, contexts)
        return cleared

    def _ended(self, db: Connection, lineages: list[str]) -> list[str]:
        if self._dry_run:
            return lineages
        # A resume takes the same lock, so it is either seen below or finds its parent gone.
        db.execute(select(runs.c.run_id).where(runs.c.run_id.in_(lineages)).with_for_update())
        still_open = select(runs.c.lineage).where(runs.c.lineage.in_(lineages), runs.c.ended_at.is_(None))
        reopened = set(db.scalars(still_open))
        self._cleared.reopened += len(reopened)
        return [lineage for lineage in lineages if lineage not in reopened]

    def _remains_of(self, db: Connection, lineages: list[str], taken: set[str]) -> Remains:
        remains, theirs = Remains(), runs.c.lineage.in_(lineages)
        rows = select(runs, run_details.c.manifest).join(run_details, run_details.c.run_id == runs.c.run_id)
        for row in db.execute(rows.where(theirs)).all():
            manifest = Manifest.model_validate(row.manifest)
            remains.runs.append(RunInTemporal.model_validate(row._asdict()))
            remains.purposes.add(row.purpose)
            remains.uses_memory |= manifest.mode.is_real_work and customers.writes_to_memory(manifest.squad)
            remains.namespaces |= self._customer.namespaces_in(manifest) - taken
            remains.shared_notebooks |= customers.shared_notebooks(manifest.squad)
            if not manifest.input.is_null:
                # Version 0.1.0 kept no row for the file in which a large input was uploaded.
                uploaded = to_json(content.unpack(db, row.lineage, manifest.input))
                remains.files.add(sha256(uploaded.encode()).hexdigest())
        their_runs, result = select(runs.c.run_id).where(theirs), cast(tool_calls.c.result, Text)
        remains.files.update(db.scalars(select(files.c.sha256).where(files.c.run_id.in_(their_runs))))
        returned = select(result).where(tool_calls.c.run_id.in_(their_runs), result.contains('"sha256"'))
        remains.files.update(found for text in db.scalars(returned) for found in DIGEST.findall(text))
        return remains

    def _finish(self, db: Connection, remains: Remains, lineages: list[str]) -> None:
        """Delete what the lineages have taught the catalog, and note the remains."""
        learned = or_(entries.c.scope.in_(remains.namespaces), entries.c.origin_run.in_(lineages))
        own = set(self._lineages)
        for entry in db.execute(select(entries).where(learned)).all():
            its_uses = (uses.c.id == entry.id) & (uses.c.version == entry.version)
            users = set(db.scalars(select(uses.c.used_by).where(its_uses)))
            if entry.scope not in remains.namespaces and users - own:
                self._cleared.shared_entries.add(entry.name)
            elif (entry.id, entry.version) not in self._counted_entries:
                self._counted_entries.add((entry.id, entry.version))
                self._cleared.rows[entries.name] += 1
                remains.catalog_names.add(entry.name)
                if not self._dry_run:
                    db.execute(
                        delete(entries).where(entries.c.id == entry.id, entries.c.version == entry.version)
                    )
                    db.execute(delete(uses).where(its_uses))
        self._cleared.remains.include(remains)
        if not self._dry_run:
            name = self._note_prefix + secrets.token_hex(8)
            insert_new(db, facts, {"name": name, "value": remains.model_dump_json(exclude_defaults=True)})

    def clear_files(
        self, hashes: Collection[str], spared: Collection[str], began: datetime
    ) -> tuple[list[ListedFile], int]:
        """Delete the files that nobody else needs. Return them, and how many others were spared.

        Args:
            began: A file that is kept again after this moment is someone's new upload.
        """
        artifacts = self._store.artifacts
        theirs = [file for file in artifacts.listing() if file.sha256 in hashes] if hashes else []
        going = select(runs.c.lineage).where(*with_context(self._customer.values))
        with self._store.reading() as db:
            needed = retention.needed_files(db, going if self._dry_run else None) if theirs else set()
        removed = [
            file
            for file in theirs
            if file.sha256 not in needed
            and file.sha256 not in spared
            and file.written_at <= began
            and (self._dry_run or artifacts.remove(file))
        ]
        return removed, len(theirs) - len(removed)

    def drop_notes(self, db: Connection) -> None:
        """Delete the notes, once all that they name is gone."""
        db.execute(delete(facts).where(self._notes))
