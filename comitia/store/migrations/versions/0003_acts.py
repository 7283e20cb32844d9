"""A tool's acts are known by what they do, so that a resume finds them wherever they stand in a list."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    required = ("lineage", "trace_id", "signature", "call_key", "place", "layout", "claimed_in")
    op.create_table(
        "acts",
        sa.Column("idempotency_key", sa.Text(), primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in required),
        sa.Column("reserved_for", sa.Text(), nullable=True),
    )
    op.create_index("acts_by_call", "acts", ["call_key"])
    op.create_index("acts_by_signature", "acts", ["signature"])
    op.create_index("acts_by_lineage", "acts", ["lineage"])
