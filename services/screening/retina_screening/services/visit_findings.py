"""The findings of each eye in a visit, as a given API key may see them, and the status of its report."""

from dataclasses import dataclass

from retina_core.evidence import ImageAssessment
from retina_core.options import Eye
from retina_core.outcome import list_retake_advice
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, Visit
from retina_screening.db.models.events import ReportStatus
from retina_screening.enums import CaptureState
from retina_screening.rules.eye_findings import EyeFinding, iterate_eye_findings
from retina_screening.rules.second_grading import is_blinded
from retina_screening.services.events import get_report_status
from retina_screening.services.patient_evidence import PatientEvidence
from retina_screening.services.visit_evaluation import get_capture_state
from retina_screening.services.visits import require_visit


@dataclass(frozen=True)
class VisitFindings:
    """The findings of one version of a visit."""

    version: int
    report_status: ReportStatus
    eyes: list[EyeFinding]


@dataclass(frozen=True)
class CaptureStatus:
    """Whether a visit has the images that it needs, and what each eye lacks."""

    state: CaptureState
    retake_advice: dict[Eye, str]


def get_visit_findings(database: Database, api_key: ApiKey, visit_id: str) -> VisitFindings:
    """Return the visit's current findings. A blinded second grader gets only the software's."""
    with database.read_session() as session:
        visit = require_visit(session, api_key.clinic_id, visit_id)
        evidence = PatientEvidence.from_database(session, visit.patient)
        images = [evidence.images[image_id] for image_id in _list_image_ids(evidence, visit)]
        findings = iterate_eye_findings(_list_visible_assessments(evidence, visit, api_key))
        return VisitFindings(visit.version, get_report_status(session, visit, images), list(findings))


def get_capture_status(database: Database, api_key: ApiKey, visit: Visit) -> CaptureStatus:
    """Return the capture status of `visit`. A blinded second grader gets the software's."""
    if not is_blinded(visit, api_key):
        return CaptureStatus(visit.capture_state, visit.retake_advice)
    with database.read_session() as session:
        visit = require_visit(session, api_key.clinic_id, visit.id)
        evidence = PatientEvidence.from_database(session, visit.patient)
        assessments = _list_visible_assessments(evidence, visit, api_key)
        advice = list_retake_advice(assessments, evidence.get_visit_eye_states(visit))
    return CaptureStatus(get_capture_state(assessments, advice), advice)


def _list_visible_assessments(
    evidence: PatientEvidence, visit: Visit, api_key: ApiKey
) -> list[ImageAssessment]:
    image_ids = _list_image_ids(evidence, visit)
    if is_blinded(visit, api_key):
        return [evidence.automatic_assessments[image_id] for image_id in image_ids]
    return evidence.assess_images(image_ids)


def _list_image_ids(evidence: PatientEvidence, visit: Visit) -> list[str]:
    """Return the visit's image ids, without any that a concurrent move has removed from `evidence`."""
    return [image_id for image_id in visit.image_ids if image_id in evidence.images]
