"""Named tokens, and the cookies that were signed out."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.create_table(
        "tokens",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False, unique=True),
        sa.Column("created", sa.Integer, nullable=False),
    )
    op.create_table(
        "ended_cookies",
        sa.Column("signature", sa.Text, primary_key=True),
        sa.Column("expiry", sa.Integer, nullable=False),
    )
