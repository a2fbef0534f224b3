"""Named tokens, and the cookies that were signed out. Labels lose the credentials in their URLs."""

import sqlalchemy as sa
from alembic import op

from kernelyard.sources.credentials import public_label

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
    connection = op.get_bind()
    links = sa.text("SELECT name, value, seq FROM labels WHERE name || value LIKE '%://%'")
    for name, value, seq in connection.execute(links).all():
        if (public := (public_label(name), public_label(value), seq)) != (name, value, seq):
            connection.exec_driver_sql(
                "DELETE FROM labels WHERE (name, value, seq) = (?, ?, ?)", (name, value, seq)
            )
            connection.exec_driver_sql("INSERT OR IGNORE INTO labels VALUES (?, ?, ?)", public)
