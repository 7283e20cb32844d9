"""Limits hold across runs."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("runs", sa.Column("limit", sa.Text(), nullable=True))
    op.create_table(
        "limits",
        sa.Column("name", sa.Text(), primary_key=True, autoincrement=False),
        sa.Column("limit_id", sa.Text(), nullable=False),
        sa.Column("definition", sa.JSON(), nullable=False),
    )
    op.create_table(
        "pots",
        sa.Column("pot_id", sa.Text(), primary_key=True, autoincrement=False),
        sa.Column("limit_id", sa.Text(), nullable=False),
        sa.Column("limit_name", sa.Text(), nullable=False),
        sa.Column("period", sa.Text(), nullable=False),
        sa.Column("split_by", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=True),
        sa.Column("usd", sa.Double(), nullable=False),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("calls", sa.BigInteger(), nullable=False),
        sa.Column("held_usd", sa.Double(), nullable=False),
        sa.Column("held_tokens", sa.BigInteger(), nullable=False),
        sa.Column("held_calls", sa.BigInteger(), nullable=False),
        sa.Column("turn", sa.BigInteger(), nullable=False),
        sa.Column("announced", sa.Text(), nullable=True),
    )
    op.create_index("pots_by_limit", "pots", ["limit_id", "period"])
    op.create_table(
        "holds",
        sa.Column("attempt_id", sa.Text(), primary_key=True, autoincrement=False),
        sa.Column("pot_id", sa.Text(), primary_key=True, autoincrement=False),
        sa.Column("usd", sa.Double(), nullable=False),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("calls", sa.Integer(), nullable=False),
        sa.Column("caps", sa.JSON(), nullable=False),
        sa.Column("alive_until", sa.Double(), nullable=False),
        sa.Column("batch_lineage", sa.Text(), nullable=True),
    )
    op.create_index("holds_by_pot", "holds", ["pot_id", "alive_until"])
    op.create_table(
        "tickets",
        sa.Column("ticket_id", sa.Text(), primary_key=True, autoincrement=False),
        sa.Column("pot_id", sa.Text(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("party", sa.Text(), nullable=False),
        sa.Column("turn", sa.BigInteger(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("alive_until", sa.Double(), nullable=False),
    )
