"""Timings by case. Revision 4 fills them in."""

import sqlalchemy as sa
from alembic import op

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
