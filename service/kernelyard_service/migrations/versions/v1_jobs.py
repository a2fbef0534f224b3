"""The first format: jobs, their labels, and their timings by case."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("kind", sa.Text, nullable=False, index=True),
        sa.Column("suite", sa.Text, nullable=False, index=True),
        sa.Column("state", sa.Text, nullable=False, index=True),
        sa.Column("node", sa.Text),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("deaths", sa.Integer, nullable=False),
        sa.Column("key", sa.Text, unique=True),
        sa.Column("fingerprint", sa.Text),
        sa.Column("summary", sa.Text, nullable=False),
        sa.Column("result", sa.Text),
        sa.Column("request", sa.Text),
    )
    op.create_table(
        "labels",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True),
        sqlite_with_rowid=False,
    )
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
