"""What erased runs spent is kept, without anything that says whose they were."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

_COUNTS = (
    "calls",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "web_searches",
)


def upgrade() -> None:
    op.create_table(
        "erased_tasks",
        sa.Column("task", sa.Text(), primary_key=True, autoincrement=False),
        sa.Column("squad", sa.Text(), nullable=False),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("definition", sa.Text(), nullable=True),
        sa.Column("ok", sa.Boolean(), nullable=False),
        sa.Column("ended_at", sa.DateTime(), nullable=False),
    )
    op.create_table(
        "erased_spending",
        sa.Column("task", sa.Text(), primary_key=True, autoincrement=False),
        sa.Column("number", sa.BigInteger(), primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("agent", "model", "state")),
        *(sa.Column(name, sa.Boolean(), nullable=False) for name in ("estimated", "batch")),
        *(sa.Column(name, sa.Double()) for name in ("usd", "context_usd", "uncached_context_usd")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in _COUNTS),
        sa.Column("started_at", sa.DateTime(), nullable=False),
    )
