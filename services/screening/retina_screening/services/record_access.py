"""Authorization of a site-limited key's write to the record that its request names."""

from dataclasses import dataclass
from uuid import UUID

from retina_screening.db.database import Database
from retina_screening.db.models import Image, Patient
from retina_screening.db.queries import create_not_found_error, find_patient, get_clinic_record
from retina_screening.services.visits import require_visit


@dataclass(frozen=True)
class RecordReference:
    """The ids in a request's path."""

    patient_identifier: str | None
    visit_id: str | None
    image_id: UUID | None


def check_record_access(database: Database, clinic_id: int, reference: RecordReference) -> None:
    """Raise `NotFoundError` if a record of `reference` is outside the scope of `database`.

    An unknown patient id passes, because the request may create that patient.
    """
    with database.read_session() as session:
        if reference.image_id:
            get_clinic_record(session, clinic_id, Image, reference.image_id)
        if reference.visit_id:
            require_visit(session, clinic_id, reference.visit_id)
        identifier = reference.patient_identifier
        if identifier is None or find_patient(session, clinic_id, identifier):
            return
    with database.restrict(None).read_session() as session:
        if find_patient(session, clinic_id, identifier):
            raise create_not_found_error(Patient)
