"""Add the summaries of `visit_facts`. They start stale, and `env.py` fills them."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

KEY_NAMES = ("clinic_id", "month", "site_name", "camera", "awaits_second_grading")
COUNT_NAMES = (
    *("refer", "pending", "review", "not_screened", "refer_ungradable", "retake", "no_referral"),
    *("needs_grading", "screened", "ungradable"),
    *("true_positives", "false_negatives", "true_negatives", "false_positives"),
)
ROW_VARIABLES_BY_EVENT = {"insert": ["NEW"], "update": ["OLD", "NEW"], "delete": ["OLD"]}
MARK_STALE = """
    INSERT INTO stale_visit_summaries (clinic_id, site_name, start_date)
    VALUES ({row}.clinic_id, coalesce({row}.site, ''), {row}.start_date) ON CONFLICT DO NOTHING;
"""


def upgrade() -> None:
    """Create the summary tables and the triggers, and index the facts by date."""
    op.drop_index("ix_visit_facts_groups", "visit_facts")
    op.drop_column("visit_facts", "month")
    op.create_index("ix_visit_facts_start_date", "visit_facts", ["clinic_id", "start_date", "site"])
    _create_summary_table("daily_visit_summaries", sa.Column("start_date", sa.Date, nullable=False))
    _create_summary_table("monthly_visit_summaries")
    op.create_table(
        "stale_visit_summaries",
        sa.Column("clinic_id", sa.Integer, nullable=False),
        sa.Column("site_name", sa.Text, nullable=False),
        sa.Column("start_date", sa.Date, nullable=False),
        sa.PrimaryKeyConstraint("clinic_id", "site_name", "start_date", name="pk_stale_visit_summaries"),
        sa.ForeignKeyConstraint(["clinic_id"], ["clinics.id"], name="fk_stale_visit_summaries_clinic_id"),
    )
    op.execute(
        "INSERT INTO stale_visit_summaries "
        "SELECT DISTINCT clinic_id, coalesce(site, ''), start_date FROM visit_facts"
    )
    for event, row_variables in ROW_VARIABLES_BY_EVENT.items():
        _create_trigger(event, "".join(MARK_STALE.format(row=row) for row in row_variables))


def _create_summary_table(table_name: str, *key_columns: sa.Column[object]) -> None:
    op.create_table(
        table_name,
        sa.Column("clinic_id", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("month", "site_name", "camera")),
        sa.Column("awaits_second_grading", sa.Boolean, nullable=False),
        *key_columns,
        *(sa.Column(name, sa.Integer, nullable=False) for name in COUNT_NAMES),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("referral_due_ordinals", "seconds_to_grade")),
        sa.PrimaryKeyConstraint(
            *KEY_NAMES, *(column.name for column in key_columns), name=f"pk_{table_name}"
        ),
        sa.ForeignKeyConstraint(["clinic_id"], ["clinics.id"], name=f"fk_{table_name}_clinic_id"),
    )


def _create_trigger(event: str, body: str) -> None:
    name = f"mark_summaries_stale_after_{event}"
    header = f"CREATE TRIGGER {name} AFTER {event} ON visit_facts FOR EACH ROW"
    if op.get_bind().dialect.name == "sqlite":
        op.execute(f"{header} BEGIN {body} END")
    else:
        block = f"$$ BEGIN {body} RETURN NULL; END $$"
        op.execute(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS {block}")
        op.execute(f"{header} EXECUTE FUNCTION {name}()")
