"""A clinic's screening policy."""

from collections.abc import Mapping

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from retina_core.outcome import Outcome
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, ScreeningPolicy, WorklistEntry
from retina_screening.db.transactions import ClinicSession, clinic_transaction
from retina_screening.rules.recall import DEFAULT_RECALL_MONTHS, add_months
from retina_screening.services import audit

DEFAULT_SAMPLE_FRACTION = 0.1


def load_policy(session: Session, clinic_id: int) -> ScreeningPolicy:
    """Return the clinic's stored policy, or a transient one with the defaults."""
    return session.get(ScreeningPolicy, clinic_id) or ScreeningPolicy(
        clinic_id=clinic_id,
        recall_months=DEFAULT_RECALL_MONTHS,
        second_grading=False,
        sample_fraction=DEFAULT_SAMPLE_FRACTION,
    )


def get_policy(database: Database, clinic_id: int) -> ScreeningPolicy:
    """Return the clinic's policy."""
    with database.read_session() as session:
        return load_policy(session, clinic_id)


def update_policy(
    database: Database,
    api_key: ApiKey,
    recall_months: Mapping[Outcome, int],
    second_grading: bool | None,
    sample_fraction: float | None,
) -> ScreeningPolicy:
    """Change the given settings. New intervals also apply to existing visits."""
    with clinic_transaction(database, api_key.clinic_id) as session:
        policy = load_policy(session, api_key.clinic_id)
        previous_values = _get_audited_values(policy)
        policy.recall_months = {**policy.recall_months, **recall_months}
        if second_grading is not None:
            policy.second_grading = second_grading
        if sample_fraction is not None:
            policy.sample_fraction = sample_fraction
        session.add(policy)
        if changes := audit.compute_changes(previous_values, _get_audited_values(policy)):
            audit.record_change(session, api_key, "policy.changed", api_key, changes)
        if "recall_months" in changes:
            _update_recall_dates(session, api_key.clinic_id, recall_months)
    return policy


def _get_audited_values(policy: ScreeningPolicy) -> dict[str, object]:
    return {
        "recall_months": policy.recall_months,
        "second_grading": policy.second_grading,
        "sample_fraction": policy.sample_fraction,
    }


def _update_recall_dates(
    session: ClinicSession, clinic_id: int, recall_months: Mapping[Outcome, int]
) -> None:
    query = select(WorklistEntry.patient_id, WorklistEntry.recall_outcome, WorklistEntry.recall_start_date)
    rows = [
        {"patient_id": patient_id, "recall_date": add_months(start_date, recall_months[outcome])}
        for patient_id, outcome, start_date in session.execute(query.filter_by(clinic_id=clinic_id))
        if start_date and outcome and outcome in recall_months
    ]
    if rows:
        session.execute(update(WorklistEntry), rows)
