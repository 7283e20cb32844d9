"""The tables of limits across runs. No row belongs to a run, so pruning and erasing leave them all."""

from sqlalchemy import BigInteger, Boolean, Double, Index, Integer, Table

from comitia.store.tables.columns import key, metadata, optional, required

limits = Table("limits", metadata, key("name"), required("definition"))

# What has settled, for one limit, period and value. The id is a hash of the three, so `label` can be erased.
pots = Table(
    "pots",
    metadata,
    key("pot_id"),
    required("limit_name"),
    required("period"),
    optional("label"),
    required("usd", Double),
    required("tokens", BigInteger),
    required("calls", BigInteger),
    required("is_announced", Boolean),
    Index("pots_by_limit", "limit_name", "period"),
)

# The worst case of each attempt that has not reported. It is in flight until `alive_until`, and then lost.
holds = Table(
    "holds",
    metadata,
    key("attempt_id"),
    key("pot_id"),
    required("usd", Double),
    required("tokens", BigInteger),
    required("calls", Integer),
    required("alive_until", Double),
    optional("batch_lineage"),
    Index("holds_by_pot", "pot_id"),
)

# The calls that wait for a place under `at_once`.
limit_queue = Table(
    "limit_queue",
    metadata,
    key("pot_id"),
    key("ticket"),
    required("priority", Integer),
    required("party"),
    required("turn", BigInteger),
    required("alive_until", Double),
)
