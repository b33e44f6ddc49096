"""The verdicts from which leaderboards are made."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "ballot_boxes",
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("job_id", "project", "board", "prompt_set")),
        sa.Column("judge", sa.JSON(none_as_null=True), nullable=False),
        *(sa.Column(name, sa.JSON(), nullable=False) for name in ("entrants", "ballots")),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_ballot_boxes_job_id"),
        sa.PrimaryKeyConstraint("job_id", name="pk_ballot_boxes"),
    )
    op.create_index("ix_ballot_boxes_board", "ballot_boxes", ["board"])
