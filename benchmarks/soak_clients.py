"""The simulated cameras and graders of `benchmarks.soak`."""

import itertools
import random
import re
import time
import traceback
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from uuid import uuid4

import httpx2

from benchmarks.soak_deployment import CLINIC_NAME
from tests.support.api_calls import assert_success, make_dicom
from tests.support.fundus_images import make_unique_copy
from tests.support.servers import wait_until

EYES = ("left", "right")
SCENARIOS = ("complete", "one eye", "complete", "held image", "complete", "wrong id", *["complete"] * 4)
GRADES = (0, 0, 0, 0, 1, 2, 4, "ungradable")
CLOSURE_PROBABILITY = 0.3
GRADER_PAUSE_SECONDS = (5, 15)
BACKLOG_TIMEOUT_SECONDS = 900
CAPTURE_DATE = datetime.now(UTC).date()


@dataclass(frozen=True)
class ExpectedImage:
    """What a camera knows about an acknowledged image."""

    patient_id: str
    eye: str
    is_held: bool = False


@dataclass
class ClientLog:
    """What the service acknowledged to the clients, and the errors that they got."""

    images: dict[str, ExpectedImage] = field(default_factory=dict)  # by image id
    review_notes: list[str] = field(default_factory=list)  # each is unique
    wrong_patient_ids: set[str] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)

    @contextmanager
    def record_errors(self):
        """Print and record an exception of the block, so that the client can continue."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.errors.append(repr(error))


class FailoverClient:
    """Sends each request to a random API process, and repeats it after an outage."""

    def __init__(self, deployment, log, role, owner):
        key = deployment.service.create_key(CLINIC_NAME, role, owner)
        self._clients = [deployment.service.create_client(key=key, port=port) for port in deployment.ports]
        self._log = log

    def send_request(self, method, path, **options):
        """Return the first response that is not a 503."""

        def try_request():
            with suppress(httpx2.TransportError):
                response = random.choice(self._clients).request(method, path, **options)
                if response.status_code != 503:
                    return response
            self._log.counts["repeated requests"] += 1
            time.sleep(1)
            return None

        return wait_until(try_request, "an available API process")


class Camera:
    """Photographs patients at random intervals, and waits for their results."""

    _patient_numbers = itertools.count()

    def __init__(self, deployment, log, index, image_pairs):
        self._client = FailoverClient(deployment, log, "upload", f"Camera {index}")
        self._supervisor_client = FailoverClient(deployment, log, "grade", f"Supervisor {index}")
        self._upload_started, self._log, self._image_pairs = deployment.upload_started, log, image_pairs

    def run_until_stopped(self, stop_event, mean_interval_seconds):
        """Screen one patient every `mean_interval_seconds` on average."""
        arrival_time = time.monotonic() + random.uniform(0, mean_interval_seconds)
        while not stop_event.wait(max(0, arrival_time - time.monotonic())):
            with self._log.record_errors():
                self._screen_patient(next(self._patient_numbers))
            arrival_time += random.uniform(0.5, 1.5) * mean_interval_seconds

    def _screen_patient(self, number):
        scenario = SCENARIOS[number % len(SCENARIOS)]
        patient_id = typed_id = f"PATIENT-{number}"
        if scenario == "wrong id":
            typed_id = f"PATIENT-TYPO-{number}"
            self._log.wrong_patient_ids.add(typed_id)
        contents = dict(zip(EYES, random.choice(self._image_pairs), strict=True))
        image_ids = [
            self._upload_image(make_unique_copy(contents[eye]), ExpectedImage(typed_id, eye))
            for eye in (EYES[:1] if scenario == "one eye" else EYES)
        ]
        if scenario == "held image":
            content = make_dicom(PatientID="PATIENT-OTHER", AcquisitionDateTime=f"{CAPTURE_DATE:%Y%m%d}")
            self._upload_image(content, ExpectedImage(patient_id, "left", is_held=True))
        for image_id in image_ids:
            self._wait_for_result(image_id)
        if scenario == "wrong id":
            for image_id in image_ids:
                self._move_image(image_id, patient_id)
        self._log.counts[f"patients, {scenario}"] += 1

    def _upload_image(self, content, image):
        fields = {"patient_id": image.patient_id, "eye": image.eye, "captured_at": str(CAPTURE_DATE)}
        self._upload_started.set()
        response = self._client.send_request("POST", "/v1/images", files={"file": content}, data=fields)
        image_id = assert_success(response)["id"]
        self._log.images[image_id] = image
        return image_id

    def _wait_for_result(self, image_id):
        def has_result():
            response = self._client.send_request("GET", f"/v1/images/{image_id}", params={"wait": 30})
            return assert_success(response)["status"] not in ("queued", "running")

        wait_until(has_result, "a result", timeout_seconds=BACKLOG_TIMEOUT_SECONDS)

    def _move_image(self, image_id, patient_id):
        correction = {"patient_id": patient_id}
        assert_success(
            self._supervisor_client.send_request("PATCH", f"/v1/images/{image_id}", json=correction)
        )
        self._log.images[image_id] = replace(self._log.images[image_id], patient_id=patient_id)


class Grader:
    """Makes the requests of the grading workstation, and gives random grades."""

    def __init__(self, deployment, log, index):
        self._client = FailoverClient(deployment, log, "grade", f"Grader {index}")
        self._log = log
        self._skipped_ids = []

    def run_until_stopped(self, stop_event):
        """Grade the next visit of the queue after each pause."""
        while not stop_event.wait(random.uniform(*GRADER_PAUSE_SECONDS)):
            with self._log.record_errors():
                response = self._client.send_request(
                    "GET", "/grading/next", params={"skip": self._skipped_ids}
                )
                assert response.status_code == 303, response.text
                if visit_id := response.headers["location"].removeprefix("/grading").strip("/"):
                    self._grade_visit(visit_id)

    def _grade_visit(self, visit_id):
        response = self._client.send_request("GET", f"/v1/visits/{visit_id}")
        if response.status_code == 404:  # its images were moved
            return
        visit = assert_success(response)
        images = [image for image in visit["images"] if image["status"] not in ("queued", "running")]
        if not images:
            self._skipped_ids.append(visit_id)
            return
        self._view_visit(visit_id)
        review = {image["eye"]: {"grade": random.choice(GRADES)} for image in images}
        review |= {"version": visit["version"], "note": f"Simulated grading {uuid4()}."}
        if self._submit_decision(f"/grading/{visit_id}/preview", review) and (
            stored_review := self._submit_decision(f"/v1/visits/{visit_id}/reviews", review)
        ):
            self._log.review_notes.append(review["note"])
            if stored_review["outcome"] == "refer" and random.random() < CLOSURE_PROBABILITY:
                closure = self._submit_decision(
                    f"/v1/visits/{visit_id}/referral/closure", {"reason": "attended"}
                )
                self._log.counts["closed referrals"] += bool(closure)

    def _view_visit(self, visit_id):
        """Load the visit's page, and each original and layer that it refers to."""
        page = self._client.send_request("GET", f"/grading/{visit_id}")
        assert page.status_code in (200, 404), page.text
        for path in set(re.findall(r"/grading/images/[\w-]+/\w+\.\w+|/v1/images/[\w-]+/original", page.text)):
            self._client.send_request("GET", path).raise_for_status()
            self._log.counts["viewed files"] += 1

    def _submit_decision(self, path, body):
        """Return the response's body, or None if the visit has changed or was deleted."""
        response = self._client.send_request("POST", path, json=body)
        return None if response.status_code in (404, 409) else assert_success(response)
