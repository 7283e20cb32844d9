"""Each run notes a digest of its definition, and the words by which it can be found."""

import sqlalchemy as sa
from alembic import op

from comitia.store.records.words import words_of

revision = "0005"
down_revision = "0004"

_AT_ONCE = 2000


def upgrade() -> None:
    op.add_column("runs", sa.Column("definition", sa.Text(), nullable=True))
    op.add_column("runs", sa.Column("words", sa.Text(), nullable=True))
    op.create_index("runs_by_definition", "runs", ["definition", "created_at"])
    op.drop_index("runs_by_time", "runs")
    op.create_index("runs_by_time", "runs", ["created_at", "run_id"])
    _add_words()


def _add_words() -> None:
    texts = [sa.column(name, sa.Text()) for name in ("run_id", "workflow_id", "squad", "task", "words")]
    db, runs = op.get_bind(), sa.table("runs", *texts, sa.column("context", sa.JSON()))
    fill = sa.update(runs).where(runs.c.run_id == sa.bindparam("run"))
    page, last = sa.select(runs).order_by(runs.c.run_id).limit(_AT_ONCE), ""
    while rows := db.execute(page.where(runs.c.run_id > last)).all():
        words = [words_of(row.task, row.squad, row.workflow_id, row.context) for row in rows]
        db.execute(fill, [{"run": row.run_id, "words": text} for row, text in zip(rows, words, strict=True)])
        last = rows[-1].run_id
