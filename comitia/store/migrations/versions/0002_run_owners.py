"""Each run notes which Temporal history may work for it, and on which server."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("runs", sa.Column("history_id", sa.Text(), nullable=True))
    op.add_column("runs", sa.Column("server_marks", sa.JSON(none_as_null=True), nullable=True))
