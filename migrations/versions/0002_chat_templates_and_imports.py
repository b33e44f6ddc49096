"""Registered chat templates, and datasets that have no uploaded file."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "chat_templates",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("template", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_chat_templates"),
    )
    with op.batch_alter_table("datasets") as datasets:
        datasets.alter_column("size_bytes", existing_type=sa.BigInteger(), nullable=True)
        datasets.alter_column("sha256", existing_type=sa.Text(), nullable=True)
