"""The tables of limits across runs. No row belongs to a run, so pruning and erasing leave them all."""

from sqlalchemy import JSON, BigInteger, Double, Index, Integer, Table

from comitia.store.tables.columns import key, metadata, optional, required

# A limit that is removed and set again gets a new `limit_id`, and so new pots.
limits = Table("limits", metadata, key("name"), required("limit_id"), required("definition", JSON))

# One limit's spending in one period for one value, or its places under `at_once`.
# The id is a hash of these, so that `label`, which spells the value, can be erased.
pots = Table(
    "pots",
    metadata,
    key("pot_id"),
    required("limit_id"),
    required("limit_name"),
    required("period"),
    required("split_by"),
    optional("label"),
    required("usd", Double),
    required("tokens", BigInteger),
    required("calls", BigInteger),
    # The sums of its holds.
    required("held_usd", Double),
    required("held_tokens", BigInteger),
    required("held_calls", BigInteger),
    # The turn of the last call that it let in. See `store/limits/line.py`.
    required("turn", BigInteger),
    # The key of the last notice that went out for it.
    optional("announced"),
    Index("pots_by_limit", "limit_id", "period"),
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
    required("caps", JSON),
    required("alive_until", Double),
    optional("batch_lineage"),
    Index("holds_by_pot", "pot_id", "alive_until"),
)

# The calls at the front of a pot's line.
tickets = Table(
    "tickets",
    metadata,
    key("ticket_id"),
    required("pot_id"),
    required("priority", Integer),
    required("party"),
    required("turn", BigInteger),
    required("since", Double),
    required("alive_until", Double),
)
