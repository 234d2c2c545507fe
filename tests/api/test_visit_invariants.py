"""A state machine that checks the invariants of visits after random sequences of API calls."""

from collections import Counter
from dataclasses import dataclass
from uuid import uuid4

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from retina_core.result import Result
from tests.support.api_calls import assert_success, get_report, make_dicom, post_image
from tests.support.results import (
    DARK_RESULT,
    MODERATE_RESULT,
    NORMAL_RESULT,
    SEVERE_RESULT,
    SLO_RESULT,
    ClinicDriver,
    complete_latest_job,
)

PATIENT_IDS = st.sampled_from(["P1", "P1", "P2", "P3"])
CAPTURE_DATES = st.sampled_from(["2024-03-05", "2024-03-05", "2024-03-12", "2025-03-05"])
EYES = st.sampled_from(["left", "right"])
RESULTS = st.sampled_from(
    [NORMAL_RESULT, NORMAL_RESULT, DARK_RESULT, MODERATE_RESULT, SEVERE_RESULT, SLO_RESULT]
)
INDICES = st.integers(0, 11)
GRADINGS = st.fixed_dictionaries({"grade": st.sampled_from([0, 2, 4, "ungradable"])})
REVIEWS = st.one_of(
    st.dictionaries(EYES, GRADINGS, min_size=1),
    st.sampled_from(
        [{"outcome": outcome} for outcome in ("no_referral", "refer", "retake", "refer_ungradable")]
    ),
    st.sampled_from([{}, {"closed": True}, {"outcome": "refer", "urgent": True}, {"urgent": False}]),
)


@dataclass
class ExpectedImage:
    """What the test knows about an image, independently of the service."""

    patient_id: str
    eye: str
    capture_date: str
    result: Result | None
    is_held: bool = False
    is_queued: bool = False
    grade: int | str | None = None
    is_lowered: bool = False

    @property
    def is_referable(self):
        is_found = (
            self.result in (MODERATE_RESULT, SEVERE_RESULT) if self.grade is None else self.grade in (2, 4)
        )
        return is_found and not self.is_lowered

    @property
    def is_view(self):
        is_readable = self.result in (NORMAL_RESULT, MODERATE_RESULT, SEVERE_RESULT)
        return self.grade != "ungradable" and (is_readable or self.grade is not None)


def get_referral_severity(visit):
    referral = visit["open_referral"]
    return 0 if not referral or referral["outcome"] != "refer" else 2 if referral["urgent"] else 1


class VisitMachine(RuleBasedStateMachine):
    def __init__(self, service):
        super().__init__()
        clinic_name = f"Clinic {uuid4()}"
        self.admin = ClinicDriver(service, service.create_client(clinic_name))
        self.graders = [
            ClinicDriver.create_user(service, clinic_name, "grade", f"Grader {n}") for n in (1, 2, 3)
        ]
        self.images = {}
        self.retained_patient_ids = set()
        self.visits = []
        self.signed_visit_id = None

    def teardown(self):
        for driver in (self.admin, *self.graders):
            driver.client.close()

    def select_image(self, index):
        return list(self.images.items())[index % len(self.images)]

    def select_visit(self, index):
        visit = self.visits[index % len(self.visits)]
        self.signed_visit_id = visit["id"]
        return visit

    @initialize(second_grading=st.sampled_from([False, False, True]), left=RESULTS, right=RESULTS)
    def create_clinic(self, second_grading, left, right):
        policy = {"second_grading": second_grading, "sample_fraction": 1}
        assert_success(self.admin.client.patch("/v1/policy", json=policy))
        self.upload_images("P1", "2024-03-05", {"left": left, "right": right})

    @rule(
        patient_id=PATIENT_IDS,
        capture_date=CAPTURE_DATES,
        results=st.dictionaries(EYES, RESULTS | st.none(), min_size=1),
    )
    def upload_images(self, patient_id, capture_date, results):
        image_ids = self.admin.upload_images(patient_id, capture_date, **results)
        for image_id, (eye, result) in zip(image_ids, results.items(), strict=True):
            self.images[image_id] = ExpectedImage(
                patient_id, eye, capture_date, result, is_queued=result is None
            )

    @rule(patient_id=PATIENT_IDS, eye=EYES)
    def upload_held_image(self, patient_id, eye):
        response = post_image(self.admin.client, make_dicom(PatientID="X"), patient_id=patient_id, eye=eye)
        image = ExpectedImage(patient_id, eye, "2024-03-05", None, is_held=True, is_queued=True)
        self.images[assert_success(response)["id"]] = image

    @precondition(lambda self: self.images)
    @rule(index=INDICES, result=RESULTS)
    def analyze_image(self, index, result):
        image_id, image = self.select_image(index)
        assert_success(self.admin.client.post(f"/v1/images/{image_id}/analyses"))
        complete_latest_job(self.admin.context, image_id, result)
        image.result, image.is_queued = result, False

    @precondition(lambda self: self.images)
    @rule(index=INDICES, eye=EYES, capture_date=CAPTURE_DATES)
    def correct_image(self, index, eye, capture_date):
        image_id, image = self.select_image(index)
        result = image.result if eye != image.eye else None
        self.admin.correct_image(image_id, result, eye=eye, captured_at=capture_date)
        image.eye, image.capture_date = eye, capture_date

    @precondition(lambda self: self.images)
    @rule(index=INDICES, patient_id=PATIENT_IDS)
    def move_image(self, index, patient_id):
        image_id, image = self.select_image(index)
        self.admin.correct_image(image_id, patient_id=patient_id)
        image.patient_id, image.is_held = patient_id, False

    @precondition(lambda self: self.images)
    @rule(index=INDICES)
    def erase_image(self, index):
        image_id, image = self.select_image(index)
        self.admin.client.delete(f"/v1/images/{image_id}").raise_for_status()
        self.retained_patient_ids.add(image.patient_id)
        del self.images[image_id]

    @rule(
        patient_id=PATIENT_IDS,
        eye=EYES,
        state=st.sampled_from(["absent", "unphotographable", None]),
        since=CAPTURE_DATES,
    )
    def record_eye_state(self, patient_id, eye, state, since):
        record = {f"{eye}_eye": state, f"{eye}_eye_since": state and since}
        assert_success(self.admin.client.put(f"/v1/patients/{patient_id}", json=record))
        self.retained_patient_ids.add(patient_id)

    @precondition(lambda self: self.visits)
    @rule(index=INDICES, grader_index=st.integers(0, 2), fields=REVIEWS)
    def review_visit(self, index, grader_index, fields):
        visit = self.select_visit(index)
        response = self.graders[grader_index].post_review(
            visit, version=visit["version"], note="Seen.", **fields
        )
        if response.status_code in (409, 422):
            assert response.json()["code"] != "stale_version"
            return
        assert_success(response)
        images = [image for item in visit["images"] if (image := self.images[item["id"]]).result]
        for eye in fields.keys() & {"left", "right"}:
            eye_images = [image for image in images if image.eye == eye]
            for image in [image for image in eye_images if image.grade != "ungradable"] or eye_images:
                image.grade, image.is_lowered = fields[eye]["grade"], False
        if not fields.keys() & {"left", "right"}:
            outcome = fields.get("outcome", visit["outcome"])
            rejects_images = outcome in ("retake", "refer_ungradable") and "outcome" in fields
            is_rejected = rejects_images and "A grader decided this." in self.get_reasons(visit)
            for image in images:
                if outcome == "no_referral" or rejects_images:
                    image.is_lowered = True
                if is_rejected and visit["outcome"] == "no_referral":
                    image.grade = "ungradable"

    def get_reasons(self, visit):
        return assert_success(self.admin.client.get(f"/v1/visits/{visit['id']}"))["reasons"]

    @precondition(lambda self: self.visits)
    @rule(index=INDICES, reason=st.sampled_from(["attended", "raised_in_error"]))
    def close_referral(self, index, reason):
        visit = self.select_visit(index)
        response = self.graders[0].post_closure(visit, reason=reason, note="Closed.")
        assert response.is_success or not visit["open_referral"]

    @precondition(lambda self: {"P1", "P2"} <= {visit["patient_id"] for visit in self.visits})
    @rule()
    def merge_and_unmerge_patients(self):
        assert_success(self.admin.client.post("/v1/patients/P2/merge", json={"into": "P1"}))
        self.retained_patient_ids |= {"P1", "P2"}
        merged_images = [image for image in self.images.values() if image.patient_id == "P2"]
        for image in merged_images:
            image.patient_id = "P1"
        self.check_visits()
        assert_success(self.admin.client.delete("/v1/patients/P2/merge"))
        for image in merged_images:
            image.patient_id = "P2"

    @invariant()
    def check_visits(self):
        worklist = {entry["patient_id"]: entry for entry in self.admin.get_worklist()}
        previous_visits = self.visits
        self.visits = [
            visit
            for patient_id in sorted(worklist)
            for visit in get_report(self.admin.client, patient_id)["visits"]
        ]
        queued_ids = {visit["id"] for visit in self.admin.list_visits(needs_grading=True)}
        for visit in self.visits:
            images = [self.images[image["id"]] for image in visit["images"]]
            if visit["outcome"] == "no_referral":
                self.check_clearance(visit, images)
            if any(image.is_referable for image in images):
                assert visit["outcome"] == "refer" or visit["id"] in queued_ids
            self.check_queues(visit, queued_ids, worklist[visit["patient_id"]])
        self.check_referrals(previous_visits)
        self.check_ownership(worklist)
        self.check_statistics(queued_ids)
        self.signed_visit_id = None

    def check_statistics(self, queued_ids):
        """The statistics equal a recount of the visits in the reports."""
        statistics = assert_success(self.admin.client.get("/v1/statistics"))
        assert Counter((visit["date"][:7], visit["outcome"]) for visit in self.visits) == {
            (month, outcome): count
            for month, group in statistics["by_month"].items()
            for outcome, count in group["outcomes"].items()
            if count
        }
        assert statistics["total"]["needs_grading"] == len(queued_ids)
        assert statistics["total"]["open_referrals"] == sum(
            visit["outcome"].startswith("refer") and not visit["closed"] for visit in self.visits
        )

    def check_clearance(self, visit, images):
        """Each eye has a view or was absent, no finding is outstanding, and no held image could belong."""
        for eye in ("left", "right"):
            record = assert_success(self.admin.client.get(f"/v1/patients/{visit['patient_id']}"))
            since = record[f"{eye}_eye"] == "absent" and record[f"{eye}_eye_since"]
            is_absent = since and since <= (visit["retake_date"] or visit["date"])
            assert is_absent or any(image.eye == eye and image.is_view for image in images)
        assert not any(image.is_queued for image in images)
        assert not any(
            image.is_held
            and image.patient_id == visit["patient_id"]
            and image.capture_date in (visit["date"], visit["retake_date"])
            for image in self.images.values()
        )

    def check_queues(self, visit, queued_ids, entry):
        """Every visit that needs a person is in a queue."""
        if (
            visit["outcome"] == "review"
            or visit["next_stage"]
            or (visit["open_referral"] and not visit["reviewed"])
            or any(not referral["closed_at"] and not referral["confirmed"] for referral in visit["referrals"])
        ):
            assert visit["id"] in queued_ids and not entry["reviewed"]
        if visit["outcome"] in ("refer", "refer_ungradable"):
            assert visit["open_referral"] or visit["closed"]
        if visit["open_referral"]:
            assert (
                entry["outcome"].startswith("refer")
                and not entry["closed"]
                and entry["urgent"] >= visit["urgent"]
            )

    def check_referrals(self, previous_visits):
        """No referral ends or loses urgency without a named person."""
        severities = {visit["id"]: get_referral_severity(visit) for visit in self.visits}
        for visit in previous_visits:
            if visit["id"] == self.signed_visit_id:
                continue
            image_ids = {image["id"] for image in visit["images"]}
            successor_severities = [
                severities[successor["id"]]
                for successor in self.visits
                if successor["id"] == visit["id"]
                or image_ids & {image["id"] for image in successor["images"]}
                or (visit["patient_id"], visit["date"]) == (successor["patient_id"], successor["date"])
            ]
            assert max(successor_severities, default=0) >= get_referral_severity(visit)
        for visit in self.visits:
            assert sum(not referral["closed_at"] for referral in visit["referrals"]) <= 1
            for referral in visit["referrals"]:
                assert not referral["closed_at"] or referral["closed_by"]

    def check_ownership(self, worklist):
        """Each image counts once, for its patient and eye, and an undone mistake leaves no record."""
        actual = [
            (image["id"], visit["patient_id"], image["eye"])
            for visit in self.visits
            for image in visit["images"]
        ]
        expected = [
            (image_id, image.patient_id, image.eye)
            for image_id, image in self.images.items()
            if not image.is_held
        ]
        assert sorted(actual) == sorted(expected)
        assert all(visit["images"] or visit["reviews"] or visit["referrals"] for visit in self.visits)
        assert worklist.keys() <= self.retained_patient_ids | {visit["patient_id"] for visit in self.visits}


def test_visits_hold_invariants_after_random_operations(idle_service, request):
    example_count, step_count = (100, 30) if request.config.getoption("--full") else (6, 15)
    run_state_machine_as_test(
        lambda: VisitMachine(idle_service),
        settings=settings(
            max_examples=example_count,
            stateful_step_count=step_count,
            suppress_health_check=list(HealthCheck),
        ),
    )
