"""The tables of the catalog, and of what runs have looked up."""

from sqlalchemy import JSON, Boolean, Double, Index, Integer, Table

from comitia.store.tables.columns import Moment, key, metadata, optional, required

# Memory and the catalog change, and a resume must see them as its run did or it would pay again.
lookups = Table(
    "lookups",
    metadata,
    key("key"),
    required("lineage"),
    required("run_id"),
    required("trace_id"),
    required("answer", JSON),
    Index("lookups_by_lineage", "lineage"),
)

# One row for each version. Writers to one catalog compete for the next `number`, which orders them.
catalog_entries = Table(
    "catalog_entries",
    metadata,
    key("squad"),
    key("scope"),
    key("number", Integer),
    required("id"),
    required("version", Integer),
    required("name"),
    required("description"),
    required("signature"),
    required("tasks", JSON),
    required("definition", JSON),
    required("origin"),
    optional("origin_run"),
    optional("origin_path"),
    required("status"),
    optional("approved_by"),
    required("created_at", Moment),
    Index("catalog_entries_by_id", "id"),
    Index("catalog_entries_by_origin", "origin_run"),
)

# `used_by` is a lineage. These rows outlive their runs, so that pruning leaves an entry's record whole.
catalog_uses = Table(
    "catalog_uses",
    metadata,
    key("used_by"),
    key("path"),
    required("id"),
    required("version", Integer),
    required("ok", Boolean),
    optional("usd", Double),
    Index("catalog_uses_by_entry", "id", "version"),
)
