"""A conversation's messages have rows of their own."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "chat_messages",
        sa.Column("lineage", sa.Text(), primary_key=True, autoincrement=False),
        sa.Column("number", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("role", sa.Text(), primary_key=True, autoincrement=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("trace_id", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("details", sa.JSON(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
    )
    op.create_index("chat_messages_by_key", "chat_messages", ["lineage", "key"])
    op.create_index("chat_messages_by_run", "chat_messages", ["run_id"])
    op.create_index("run_events_by_version", "run_events", ["run_id", "version"])
    op.create_index("api_starts_by_time", "api_starts", ["created_at"])
