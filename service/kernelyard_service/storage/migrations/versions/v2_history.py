"""Timings by case, filled from the jobs that are already stored."""

import logging

import sqlalchemy as sa
from alembic import op

from kernelyard.schema import Job
from kernelyard_service.storage.history import record

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "trends",
        sa.Column("id", sa.Integer, primary_key=True),
        *(
            sa.Column(name, sa.Text, nullable=False)
            for name in ("suite", "params", "device", "mode", "timer")
        ),
        sa.Column("paired", sa.Boolean, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("impl", "differs")),
        sa.UniqueConstraint("suite", "params", "device", "mode", "timer", "paired", "impl", "differs"),
    )
    op.create_table(
        "points",
        sa.Column("trend", sa.Integer, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.Float, nullable=False) for name in ("median_us", "low_us", "high_us")),
        sa.Column("warnings", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    # `record` writes today's tables: a later revision that changes them must take this filling over.
    connection = op.get_bind()
    ended = sa.text("SELECT result FROM jobs WHERE kind = 'bench' AND result IS NOT NULL ORDER BY seq")
    for done, result in enumerate(connection.scalars(ended), 1):
        record(connection, Job.model_validate_json(result))
        if done % 10_000 == 0:
            logging.getLogger("kernelyard_service").info("upgrading the store: %d jobs indexed", done)
