"""Each run notes a digest of its definition, and the words by which it can be found."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("runs", sa.Column("definition", sa.Text(), nullable=True))
    op.add_column("runs", sa.Column("words", sa.Text(), nullable=True))
    op.create_index("runs_by_definition", "runs", ["definition", "created_at"])
