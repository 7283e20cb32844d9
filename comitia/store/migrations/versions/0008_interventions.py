"""People's notes to a run, and their pauses of it, have rows of their own."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "interventions",
        sa.Column("run_id", sa.Text(), primary_key=True, autoincrement=False),
        sa.Column("seq", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("trace_id", sa.Text(), nullable=False),
        sa.Column("intervention", sa.JSON(), nullable=False),
    )
