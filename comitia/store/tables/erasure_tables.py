"""What erased runs spent. The columns are named as in `runs` and `calls`, so that reports can read both."""

from sqlalchemy import BigInteger, Boolean, Double, Table

from comitia.protocol.usage import COUNTS
from comitia.store.tables.columns import Moment, key, metadata, optional, required

# One row for each erased lineage, under a random id.
erased_tasks = Table(
    "erased_tasks",
    metadata,
    key("task"),
    required("squad"),
    required("purpose"),
    optional("definition"),
    required("ok", Boolean),
    required("ended_at", Moment),
)

erased_spending = Table(
    "erased_spending",
    metadata,
    key("task"),
    key("number", BigInteger),
    required("agent"),
    required("model"),
    required("state"),
    required("estimated", Boolean),
    required("batch", Boolean),
    optional("usd", Double),
    optional("context_usd", Double),
    optional("uncached_context_usd", Double),
    *(required(name, BigInteger) for name in COUNTS),
    required("started_at", Moment),
)
