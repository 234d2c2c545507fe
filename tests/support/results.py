"""Constructed analysis results, and helpers that store them as a worker would."""

from uuid import UUID

from sqlalchemy import select
from sqlalchemy.orm import joinedload

from retina_core.result import Diabetes, Exudates, OtherDisease, Result, Retinopathy, Scale, Versions
from retina_screening.db.models import Analysis
from retina_screening.services import analyses
from retina_screening.services.api_keys import create_key
from tests.support.api_calls import assert_success, get_report, make_jpeg, post_image

DIABETES_LABEL = "dr_in_person: diabetic retinopathy in either eye, not diabetes status."


def make_gradable_result(grade=0, macular_grade=0, other_disease=False, diabetes=0.1, **overrides):
    """Return the result of a gradable, macula-centred colour image."""
    defaults = {
        "status": "analysed",
        "modality": "colour",
        "field": "macula",
        "region": "posterior_pole",
        "scale": Scale(microns_per_pixel=7, source="given"),
        "biomarkers": {"crae": 150.0, "avr": 0.7},
        "retinopathy": Retinopathy(score=grade / 4, referable=grade >= 2, grade=grade),
        "exudates": Exudates(score=0.5, present=bool(macular_grade), macular_grade=macular_grade),
        "other_disease": OtherDisease(score=0.5, suspected=other_disease),
        "diabetes": Diabetes(score=diabetes, trained_on=DIABETES_LABEL, prevalence=0.2),
        "versions": Versions(pipeline="1"),
    }
    return Result(**defaults | overrides)


def make_ungraded_result(status, modality=None, reason=None, **fields):
    """Return a result without disease grades."""
    return Result(status=status, modality=modality, reason=reason, versions=Versions(pipeline="1"), **fields)


DARK_RESULT = make_ungraded_result("ungradable", "colour", "Too dark.")
NORMAL_RESULT, MODERATE_RESULT, SEVERE_RESULT = (make_gradable_result(grade) for grade in (0, 2, 3))
SLO_RESULT = make_ungraded_result("analysed", "slo")


def get_latest_job(context, image_id):
    query = select(Analysis).filter_by(image_id=UUID(image_id)).options(joinedload(Analysis.image))
    with context.database.read_session() as session:
        return session.scalar(query.order_by(Analysis.id.desc()))


def complete_latest_job(context, image_id, result, artifacts=None):
    """Store `result` and `artifacts`, a mapping from name to bytes, for the image's latest job."""
    job = get_latest_job(context, image_id)
    artifact_digests = context.files.put_artifacts(job.image, artifacts or {})
    assert analyses.complete_job(context.database, job, result, artifact_digests)


class ClinicDriver:
    """Drives one clinic of a service without workers. The test supplies each image's result."""

    def __init__(self, service, client):
        self.context, self.client = service.context, client

    @classmethod
    def create_user(cls, service, clinic_name, role, owner):
        """Return a driver with a new key of an existing clinic."""
        key = create_key(service.context.database, clinic_name, role, owner)
        return cls(service, service.create_client(key=key))

    def upload_images(self, patient_id, capture_date, **results_by_eye):
        """Upload one image per eye, and return their ids. A result of None leaves its job queued."""
        image_ids = []
        for eye, result in results_by_eye.items():
            response = post_image(
                self.client, make_jpeg(), patient_id=patient_id, eye=eye, captured_at=capture_date
            )
            image_ids.append(assert_success(response)["id"])
            if result:
                complete_latest_job(self.context, image_ids[-1], result)
        return image_ids

    def get_worklist(self, **filters):
        return assert_success(self.client.get("/v1/patients", params=filters))["items"]

    def list_patient_ids(self, **filters):
        return [entry["patient_id"] for entry in self.get_worklist(**filters)]

    def get_visit(self, patient_id="P1"):
        """Return the patient's only visit."""
        [visit] = get_report(self.client, patient_id)["visits"]
        return visit

    def list_visits(self, **filters):
        return assert_success(self.client.get("/v1/visits", params=filters))["items"]

    def list_queued_patient_ids(self):
        return [visit["patient_id"] for visit in self.list_visits(needs_grading=True)]

    def correct_image(self, image_id, result=None, **fields):
        """Correct an image, and store `result` for the analysis that the correction queues."""
        assert_success(self.client.patch(f"/v1/images/{image_id}", json=fields))
        if result:
            complete_latest_job(self.context, image_id, result)

    def post_closure(self, visit, **fields):
        return self.client.post(f"/v1/visits/{visit['id']}/referral/closure", json=fields)

    def post_review(self, visit, **fields):
        return self.client.post(f"/v1/visits/{visit['id']}/reviews", json=fields)
