"""History by branch and commit, with each row's facts. It is filled from the jobs that are already stored."""

import logging

import sqlalchemy as sa
from alembic import op

from kernelyard.schema import Job
from kernelyard_service.storage.history import record, record_run

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, nullable=False, unique=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("job", "created_at", "suite", "branch")),
        sa.Column("commit", sa.Text),
        sa.Column("modified", sa.Boolean, nullable=False),
        sa.Column("warnings", sa.Text, nullable=False),
    )
    op.create_index("ix_runs_commit", "runs", ["suite", "branch", "commit", "modified", "seq"])
    op.create_table(
        "row_facts",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("text", sa.Text, nullable=False, unique=True),
    )
    op.add_column("points", sa.Column("branch", sa.Text, nullable=False, server_default=""))
    op.add_column("points", sa.Column("facts", sa.Integer))
    _fill(op.get_bind())
    op.create_index("ix_points_branch", "points", ["trend", "branch", "seq"])


def _fill(connection: sa.Connection) -> None:
    """`record` writes today's tables: a later revision that changes them must take this filling over."""
    # Jobs whose timings are indexed are older than rows' facts, so their short summaries are enough.
    indexed = connection.scalar(sa.text("SELECT 1 FROM points LIMIT 1"))
    column = "summary" if indexed else "result"
    ended = sa.text(f"SELECT {column} FROM jobs WHERE kind = 'bench' AND result IS NOT NULL ORDER BY seq")
    for done, text in enumerate(connection.scalars(ended), 1):
        (record_run if indexed else record)(connection, Job.model_validate_json(text))
        if done % 10_000 == 0:
            logging.getLogger("kernelyard_service").info("upgrading the store: %d jobs indexed", done)
    if indexed:
        connection.exec_driver_sql(
            "UPDATE points SET branch = (SELECT branch FROM runs WHERE runs.seq = points.seq)"
            " WHERE seq IN (SELECT seq FROM runs WHERE branch != '')"
        )
