"""The gates at which runs wait for a person to approve a catalog entry."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, select

from comitia.protocol.catalog import Entry
from comitia.protocol.records import GateRecord
from comitia.store.records.runs import RunSummary, with_context
from comitia.store.tables import approvals, runs
from comitia.store.tables.learning_tables import lookups


def waiting_for(
    db: Connection, versions: Sequence[Entry], context: Mapping[str, Any]
) -> list[tuple[RunSummary, str]]:
    """Return the run and the id of each pending gate that asks about one of an entry's versions."""
    entry, numbers = versions[0], {version.version for version in versions}
    query = (
        select(runs, approvals.c.record)
        .join_from(approvals, runs, approvals.c.run_id == runs.c.run_id)
        .where(approvals.c.status == "pending", runs.c.squad == entry.squad, *with_context(context))
        .where(approvals.c.record[("gate", "path")].as_string().endswith("/entry"))
    )
    found = []
    for row in db.execute(query.order_by(approvals.c.requested_at)).all():
        record = GateRecord.model_validate(row.record)
        about = {name: part.data for name, part in (record.subject.parts or {}).items()}
        is_named = about.get("name") == entry.name and about.get("version") in numbers
        if is_named and _was_offered(db, row.lineage, entry.id):
            found.append((RunSummary.model_validate(row._asdict()), record.gate.id))
    return found


def _was_offered(db: Connection, lineage: str, entry_id: str) -> bool:
    """Tell by a run's shortlists whether it means this entry. Another tenant's may have the same name."""
    answers = db.scalars(select(lookups.c.answer).where(lookups.c.lineage == lineage)).all()
    shortlists = (answer.get("candidates", ()) for answer in answers if isinstance(answer, dict))
    return any(candidate.get("id") == entry_id for shortlist in shortlists for candidate in shortlist)
