"""The cohort export: a clinic's biomarkers as a table with one row per image."""

from collections.abc import Iterator, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from retina_core import table
from retina_screening.db.database import Database
from retina_screening.db.models import Image, Patient
from retina_screening.db.pagination import iterate_in_batches
from retina_screening.rules.conditions import CONDITION_COLUMN_PREFIX, normalize_condition
from retina_screening.services.results import list_unique_images, load_result

PATIENT_BATCH_SIZE = 50

type ExportRow = dict[str, object]


def export_biomarkers(database: Database, clinic_id: int) -> tuple[list[str], Iterator[list[ExportRow]]]:
    """Return the column names, and a lazy iterator over batches of rows in order of patient identifier."""
    columns = list_columns(database, clinic_id)
    condition_columns = [column for column in columns if column.startswith(CONDITION_COLUMN_PREFIX)]

    def build_rows(session: Session, patients: list[Patient]) -> list[ExportRow]:
        patient_indices = {patient.id: index for index, patient in enumerate(patients)}
        images = list_unique_images(session, patient_indices, with_results=True)
        pairs = [(image.patient, image) for image in images if image.patient]
        pairs.sort(key=lambda pair: patient_indices[pair[0].id])
        return [_build_row(patient, image, condition_columns) for patient, image in pairs]

    query = select(Patient).filter_by(clinic_id=clinic_id).order_by(Patient.identifier)
    return columns, iterate_in_batches(database.read_session, query, PATIENT_BATCH_SIZE, build_rows)


def list_columns(database: Database, clinic_id: int) -> list[str]:
    """Return the columns of `retina analyze`'s table, with patient columns after the identity columns."""
    query = select(Patient.conditions).filter_by(clinic_id=clinic_id).where(Patient.conditions.is_not(None))
    with database.read_session() as session:
        condition_lists = session.scalars(query.execution_options(yield_per=1000))
        conditions = {condition for condition_list in condition_lists for condition in condition_list or ()}
    patient_columns = ["age", "sex", "site", *sorted(set(map(_get_condition_column, conditions)))]
    return list(dict.fromkeys([*table.IDENTITY_COLUMNS, *patient_columns, *table.COLUMNS]))


def _get_condition_column(condition: str) -> str:
    return CONDITION_COLUMN_PREFIX + normalize_condition(condition)


def _build_row(patient: Patient, image: Image, condition_columns: Sequence[str]) -> ExportRow:
    result = load_result(image.latest_finished_analysis)
    row: ExportRow = table.build_table_row(result) if result else {"status": image.latest_analysis.status}
    if patient.conditions is not None:
        positive_columns = set(map(_get_condition_column, patient.conditions))
        row |= {column: int(column in positive_columns) for column in condition_columns}
    return row | {
        "image": str(image.id),
        "frame": image.frame,
        "patient_id": patient.identifier,
        "captured_at": image.captured_at and image.captured_at.isoformat(),
        "eye": image.effective_eye,
        "age": image.patient_age and round(image.patient_age, 2),
        "sex": patient.sex,
        "site": image.site,
    }
