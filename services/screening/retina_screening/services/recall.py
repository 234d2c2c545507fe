"""A coordinator's changes to a patient's recall."""

from datetime import date
from typing import TypedDict

from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, WorklistEntry, utc_now
from retina_screening.db.queries import require_patient
from retina_screening.db.transactions import clinic_transaction
from retina_screening.enums import ScreeningStatus
from retina_screening.services import audit
from retina_screening.services.visit_sync import refresh_patients


class RecallUpdate(TypedDict, total=False):
    """The values to change. A `recall_date` of None cancels the recall."""

    screening_status: ScreeningStatus
    recall_date: date | None


def update_recall(
    database: Database, api_key: ApiKey, identifier: str, update: RecallUpdate
) -> WorklistEntry:
    """Set a patient's screening status or next recall date, and return the updated worklist entry."""
    with clinic_transaction(database, api_key.clinic_id) as session:
        patient = require_patient(session, api_key.clinic_id, identifier)
        entry = session.get_one(WorklistEntry, patient.id)
        previous_values = {"screening_status": patient.screening_status, "recall_date": entry.recall_date}
        patient.screening_status = update.get("screening_status", patient.screening_status)
        patient.is_registered = True
        if "recall_date" in update:
            patient.recall_date, patient.recall_set_at = update["recall_date"], utc_now()
        if changes := audit.compute_changes(previous_values, update):
            audit.record_change(session, api_key, "patient.recall_changed", patient, changes)
        refresh_patients(session, [patient])
        entry.patient = patient
    return entry
