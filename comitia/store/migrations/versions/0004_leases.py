"""Calls can outlive the history that began them."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("runs", sa.Column("leaving_history_id", sa.Text(), nullable=True))
    op.create_table(
        "leases",
        sa.Column("run_id", sa.Text(), primary_key=True, autoincrement=False),
        sa.Column("attempt", sa.Text(), primary_key=True, autoincrement=False),
        sa.Column("trace_id", sa.Text(), nullable=False),
        sa.Column("renewals", sa.Integer(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
    )
