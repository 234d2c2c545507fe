"""Rename tables and columns.

Only `ALTER TABLE ... RENAME` is used. Alembic's batch mode would drop and recreate each SQLite table, which
triggers ON DELETE CASCADE. Constraints keep their names in both databases, since SQLite cannot rename them.
"""

from alembic import op

revision = "0002"
down_revision = "0001"

_TABLE_RENAMES = {"senders": "image_uploaders", "sign_ins": "browser_sessions", "totals": "job_statistics"}
_COLUMN_RENAMES = {
    "analyses": {
        "advice": "status_message",
        "brief": "result_summary",
        "found_eye": "result_eye",
        "known": "parameters",
        "pictures": "artifact_digests",
        "reserved_until": "available_at",
    },
    "batch_files": {"verdict": "status"},
    "browser_sessions": {"digest": "token_hash"},
    "decisions": {"day": "start_date", "last_day": "end_date"},
    "images": {
        "assigned_id": "assigned_patient_id",
        "doubt": "metadata_error",
        "named_ids": "candidate_patient_ids",
    },
    "job_statistics": {"kind": "category"},
    "keys": {"digest": "secret_hash", "holder": "owner"},
    "worklist": {"day": "visit_date", "place": "priority_rank"},
}
# The variable part of each old index name, and the columns between `priority_rank` and `patient_id`.
_WORKLIST_INDEXES = {
    "day": ["visit_date"],
    "site_day": ["site", "visit_date"],
    "reviewed_day": ["reviewed", "visit_date"],
    "recall_date": ["recall_date"],
}


def upgrade() -> None:
    """Rename the tables and columns, and recreate the worklist's indexes under new names."""
    for old_name, new_name in _TABLE_RENAMES.items():
        op.rename_table(old_name, new_name)
    for table_name, renames in _COLUMN_RENAMES.items():
        for old_name, new_name in renames.items():
            op.alter_column(table_name, old_name, new_column_name=new_name)
    for old_infix, columns in _WORKLIST_INDEXES.items():
        op.drop_index(f"ix_worklist_clinic_id_place_{old_infix}_patient_id", "worklist")
        op.create_index(
            f"ix_worklist_{columns[0]}", "worklist", ["clinic_id", "priority_rank", *columns, "patient_id"]
        )
