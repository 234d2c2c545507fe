"""Store visits, reviews, gradings and referrals in place of `decisions`.

Each date of a patient becomes a visit of version 0, with the id that release 0.1.0 derived from that date.
Once the schema is current, `env.py` evaluates these visits, which merges retakes and keeps their ids as
aliases. No table is recreated, because dropping a SQLite table triggers ON DELETE CASCADE.
"""

from collections import defaultdict
from datetime import UTC, date, datetime
from itertools import batched
from typing import Any
from uuid import UUID

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_PATIENT_BATCH_SIZE = 500
_UNGRADABLE, _ROUTINE, _URGENT = 1, 2, 3
_EYE_PREFIXES = {"Left eye: ": "left", "Right eye: ": "right", "A picture of an unknown eye: ": None}
_UUID_COLUMNS = ("id", "patient_id", "image_id", "key_id", "subject_id")

type Row = sa.Row[*tuple[Any, ...]]
type NewRows = dict[str, list[dict[str, Any]]]


def upgrade() -> None:
    """Create the tables, convert the decisions, and date the eye records."""
    _create_visit_tables()
    _create_decision_tables()
    _add_columns()
    tables = _reflect_tables()
    patients = op.get_bind().execute(sa.select(tables["patients"])).all()
    for patient_batch in batched(patients, _PATIENT_BATCH_SIZE, strict=False):
        _convert_patients(tables, {patient.id: patient for patient in patient_batch})
    for patient in patients:
        if patient.left_eye or patient.right_eye:
            _backfill_eye_record_dates(tables, patient)
    worklist = tables["worklist"]
    op.execute(
        worklist.update().where(worklist.c.outcome.is_(None)).values(recall_date=worklist.c.visit_date)
    )
    op.drop_table("decisions")


def _define_columns(column_type: Any, *names: str, nullable: bool = False) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, nullable=nullable) for name in names]


def _define_reference(
    table_name: str, name: str, column_type: Any, target: str, *, cascades: bool
) -> sa.Column[Any]:
    foreign_key = sa.ForeignKey(
        target, name=f"fk_{table_name}_{name}", ondelete="CASCADE" if cascades else None
    )
    return sa.Column(name, column_type, foreign_key, nullable=False, index=cascades)


def _create_visit_tables() -> None:
    op.create_table(
        "visits",
        _define_reference("visits", "clinic_id", sa.Integer, "clinics.id", cascades=False),
        _define_reference("visits", "patient_id", sa.Uuid, "patients.id", cascades=True),
        *_define_columns(sa.Text, "id", "state_digest", "outcome", "capture_state"),
        *_define_columns(sa.Text, "site", "regrading_reason", "next_stage", nullable=True),
        *_define_columns(sa.DateTime, "created_at"),
        *_define_columns(sa.Date, "start_date", "end_date"),
        *_define_columns(sa.Integer, "version", "priority_rank"),
        *_define_columns(sa.Boolean, "is_sampled", "urgent", "reviewed", "closed", "needs_grading"),
        *_define_columns(sa.JSON, "image_ids", "departed_image_ids", "reasons", "grader_names"),
        *_define_columns(sa.JSON, "automatic_decision", "retake_advice"),
        sa.PrimaryKeyConstraint("id", name="pk_visits"),
    )
    for columns in (["start_date"], *([name, "start_date"] for name in ("site", "needs_grading", "closed"))):
        op.create_index(f"ix_visits_{columns[0]}", "visits", ["clinic_id", "priority_rank", *columns, "id"])
    op.create_table(
        "visit_aliases",
        *_define_columns(sa.Text, "id"),
        _define_reference("visit_aliases", "visit_id", sa.Text, "visits.id", cascades=True),
        sa.PrimaryKeyConstraint("id", name="pk_visit_aliases"),
    )
    op.create_table(
        "screening_policies",
        _define_reference("screening_policies", "clinic_id", sa.Integer, "clinics.id", cascades=False),
        *_define_columns(sa.JSON, "recall_months"),
        *_define_columns(sa.Boolean, "second_grading"),
        *_define_columns(sa.Double, "sample_fraction"),
        sa.PrimaryKeyConstraint("clinic_id", name="pk_screening_policies"),
    )


def _create_decision_tables() -> None:
    columns_by_table = {
        "reviews": [
            _define_reference("reviews", "visit_id", sa.Text, "visits.id", cascades=True),
            _define_reference("reviews", "key_id", sa.Uuid, "keys.id", cascades=False),
            *_define_columns(sa.Text, "outcome"),
            *_define_columns(sa.Text, "reviewer", "on_behalf_of", "request_digest", "note", nullable=True),
            *_define_columns(sa.Text, "stage", "next_stage", nullable=True),
            *_define_columns(sa.Integer, "visit_version"),
            *_define_columns(sa.Boolean, "is_confirmation", "urgent", "closed"),
            *_define_columns(sa.Date, "recall_date", nullable=True),
            *_define_columns(sa.JSON, "image_keys", "gradings", "cleared_image_ids", "reasons"),
            *_define_columns(sa.JSON, "eye_states", nullable=True),
        ],
        "image_gradings": [
            _define_reference("image_gradings", "image_id", sa.Uuid, "images.id", cascades=True),
            _define_reference("image_gradings", "key_id", sa.Uuid, "keys.id", cascades=False),
            *_define_columns(sa.JSON, "covered_image_ids", "grading"),
        ],
        "referrals": [
            _define_reference("referrals", "visit_id", sa.Text, "visits.id", cascades=True),
            *_define_columns(sa.JSON, "findings"),
            *_define_columns(sa.Boolean, "is_confirmed"),
            *_define_columns(sa.DateTime, "closed_at", nullable=True),
            *_define_columns(sa.Text, "evidence_digest", "closed_by", nullable=True),
            *_define_columns(sa.Text, "closing_reason", "closing_note", nullable=True),
        ],
    }
    for table_name, columns in columns_by_table.items():
        op.create_table(
            table_name,
            *_define_columns(sa.Integer, "id"),
            *_define_columns(sa.DateTime, "created_at"),
            *columns,
            sa.PrimaryKeyConstraint("id", name=f"pk_{table_name}"),
            sqlite_autoincrement=True,
        )


def _add_columns() -> None:
    for column in (
        *_define_columns(sa.Date, "left_eye_since", "right_eye_since", "recall_date", nullable=True),
        *_define_columns(sa.DateTime, "recall_set_at", nullable=True),
        sa.Column("is_registered", sa.Boolean, nullable=False, server_default=sa.true()),
        sa.Column("screening_status", sa.Text, nullable=False, server_default="active"),
    ):
        op.add_column("patients", column)
    for column in (
        *_define_columns(sa.Text, "visit_id", "recall_outcome", nullable=True),
        *_define_columns(sa.Date, "recall_start_date", nullable=True),
    ):
        op.add_column("worklist", column)
    op.drop_column("worklist", "reasons")
    op.create_index("ix_images_clinic_id_patient_id", "images", ["clinic_id", "patient_id"])


def _reflect_tables() -> dict[str, sa.Table]:
    metadata = sa.MetaData()

    @sa.event.listens_for(metadata, "column_reflect")
    def restore_uuid_type(_inspector: object, _table: object, column: dict[str, Any]) -> None:
        if column["name"] in _UUID_COLUMNS and isinstance(column["type"], sa.CHAR):  # SQLite has no UUID type
            column["type"] = sa.Uuid()

    metadata.reflect(op.get_bind())
    return dict(metadata.tables)


def _convert_patients(tables: dict[str, sa.Table], patients: dict[UUID, Row]) -> None:
    connection = op.get_bind()
    images, analyses, decisions = tables["images"], tables["analyses"], tables["decisions"]
    finished_analyses = sa.select(analyses.c.result_eye).where(
        analyses.c.image_id == images.c.id, analyses.c.finished_at.is_not(None)
    )
    image_query = sa.select(
        images,
        finished_analyses.exists().label("is_finished"),
        finished_analyses.order_by(analyses.c.id.desc()).limit(1).scalar_subquery().label("result_eye"),
    )
    images_by_patient: dict[UUID, dict[str, Row]] = defaultdict(dict)
    for image in connection.execute(image_query.where(images.c.patient_id.in_(patients))):
        images_by_patient[image.patient_id][str(image.id)] = image
    decisions_by_patient = defaultdict(list)
    decision_query = sa.select(decisions).where(decisions.c.patient_id.in_(patients)).order_by(decisions.c.id)
    for decision in connection.execute(decision_query):
        decisions_by_patient[decision.patient_id].append(decision)

    new_rows: NewRows = {"visits": [], "reviews": [], "image_gradings": [], "referrals": []}
    for patient_id, patient in patients.items():
        _add_visits(new_rows, patient, images_by_patient[patient_id], decisions_by_patient[patient_id])
        _add_reviews(new_rows, images_by_patient[patient_id], decisions_by_patient[patient_id])
        _add_referrals(new_rows, images_by_patient[patient_id], decisions_by_patient[patient_id])
    for table_name, rows in new_rows.items():
        if rows:
            connection.execute(tables[table_name].insert(), rows)


def _format_visit_id(patient_id: UUID, visit_date: date) -> str:
    return f"{patient_id.hex}-{visit_date:%Y%m%d}"


def _add_visits(new_rows: NewRows, patient: Row, images: dict[str, Row], decisions: list[Row]) -> None:
    image_ids_by_date: dict[date, list[str]] = {decision.start_date: [] for decision in decisions}
    for image_id, image in images.items():
        image_ids_by_date.setdefault(image.captured_at.date(), []).append(image_id)
    new_rows["visits"] += [
        {
            "id": _format_visit_id(patient.id, visit_date),
            "clinic_id": patient.clinic_id,
            "patient_id": patient.id,
            "created_at": patient.created_at,
            "start_date": visit_date,
            "end_date": visit_date,
            "image_ids": image_ids,
            "state_digest": "",
            "outcome": "pending",
            "capture_state": "waiting",
            **dict.fromkeys(("version", "priority_rank"), 0),
            **dict.fromkeys(("is_sampled", "urgent", "reviewed", "closed", "needs_grading"), False),
            **{name: [] for name in ("departed_image_ids", "reasons", "grader_names")},
            **{name: {} for name in ("automatic_decision", "retake_advice")},
        }
        for visit_date, image_ids in image_ids_by_date.items()
    ]


def _add_reviews(new_rows: NewRows, images: dict[str, Row], decisions: list[Row]) -> None:
    reviews = [decision for decision in decisions if decision.key_id]
    for index, review in enumerate(reviews):
        copied_names = (
            "created_at",
            "key_id",
            "reviewer",
            "outcome",
            "urgent",
            "reasons",
            "note",
            "recall_date",
        )
        new_rows["reviews"].append(
            {
                **{name: review._mapping[name] for name in (*copied_names, "closed")},
                "visit_id": _format_visit_id(review.patient_id, review.start_date),
                "visit_version": 0,
                "is_confirmation": False,
                "gradings": {},
                "image_keys": {
                    image_id: f"{image.eye}|{image.modality}" if (image := images.get(image_id)) else ""
                    for image_id in review.image_ids
                },
                "cleared_image_ids": review.image_ids if review.outcome == "no_referral" else [],
            }
        )
        # A review that overrode the automatic outcome with one of these rejected the images it covers.
        is_rejection = review.outcome in ("retake", "refer_ungradable", "not_screened")
        if is_rejection and review.reasons == ["A grader decided this."]:
            rejected_ids = (images.keys() & review.image_ids).difference(
                *(later_review.image_ids for later_review in reviews[index + 1 :])
            )
            new_rows["image_gradings"] += [
                {
                    "image_id": UUID(image_id),
                    "created_at": review.created_at,
                    "key_id": review.key_id,
                    "covered_image_ids": sorted(rejected_ids),
                    "grading": {"grade": "ungradable", "maculopathy": False, "other_disease": False},
                }
                for image_id in rejected_ids
            ]


def _add_referrals(new_rows: NewRows, images: dict[str, Row], decisions: list[Row]) -> None:
    """Add, for each date, the most severe referral that was open, or else the one that a review closed."""
    referrals_by_date = defaultdict(list)
    for decision in decisions:
        if decision.outcome in ("refer", "refer_ungradable") and not _is_superseded(
            decision, images, decisions
        ):
            referrals_by_date[decision.start_date].append(decision)
    for visit_date, referrals in referrals_by_date.items():
        referral = max(referrals, key=lambda decision: (not decision.closed, _get_severity(decision)))
        signer_name = referral.reviewer or f"Key {referral.key_id.hex[:8]}" if referral.closed else None
        new_rows["referrals"].append(
            {
                "visit_id": _format_visit_id(referral.patient_id, visit_date),
                "created_at": min(
                    decision.created_at for decision in decisions if decision.start_date == visit_date
                ),
                "findings": [
                    finding
                    for reason in referral.reasons
                    for finding in _parse_reason(reason, referral, images)
                ],
                "is_confirmed": any(
                    decision.key_id and decision.closed == referral.closed for decision in referrals
                ),
                "closed_at": referral.created_at if referral.closed else None,
                "closed_by": signer_name,
                "closing_reason": "other" if referral.closed else None,
            }
        )


def _get_severity(decision: Row) -> int:
    return _URGENT if decision.urgent else _ROUTINE if decision.outcome == "refer" else _UNGRADABLE


def _is_superseded(referral: Row, images: dict[str, Row], decisions: list[Row]) -> bool:
    """Return whether a later review, or a further image of an automatic `refer_ungradable`, replaced it."""
    if any(
        review.key_id
        and review.id > referral.id
        and review.start_date <= referral.start_date <= review.end_date
        for review in decisions
    ):
        return True
    return (
        referral.outcome == "refer_ungradable"
        and referral.key_id is None
        and any(
            image.is_finished and referral.start_date <= image.captured_at.date() <= referral.end_date
            for image_id, image in images.items()
            if image_id not in referral.image_ids
        )
    )


def _parse_reason(reason: str, referral: Row, images: dict[str, Row]) -> list[dict[str, Any]]:
    """Return a finding for each image that `reason` describes and that is still in the visit."""
    image_ids = [
        image_id
        for image_id in referral.image_ids
        if image_id in images
        and referral.start_date <= images[image_id].captured_at.date() <= referral.end_date
    ]
    prefix = next(filter(reason.startswith, _EYE_PREFIXES), "")
    if prefix:
        image_ids = [
            image_id
            for image_id in image_ids
            if (images[image_id].eye or images[image_id].result_eye) == _EYE_PREFIXES[prefix]
        ]
    return [
        {
            "image_id": image_id,
            "text": reason.removeprefix(prefix) if image_id else reason,
            "severity": _get_severity(referral),
            "is_eye_specific": bool(prefix and image_id),
        }
        for image_id in image_ids or [None]
    ]


def _backfill_eye_record_dates(tables: dict[str, sa.Table], patient: Row) -> None:
    """Date each eye record by the audit entry that last changed it."""
    patients, entries = tables["patients"], tables["audit_entries"]
    query = sa.select(entries).where(entries.c.subject_id == patient.id).order_by(entries.c.created_at)
    changed_at: dict[str, datetime] = {
        name: entry.created_at for entry in op.get_bind().execute(query) for name in entry.changes
    }
    dates = {
        f"{name}_since": changed_at.get(name, patient.created_at).replace(tzinfo=UTC).astimezone().date()
        for name in ("left_eye", "right_eye")
        if patient._mapping[name]
    }
    op.get_bind().execute(patients.update().where(patients.c.id == patient.id).values(dates))
