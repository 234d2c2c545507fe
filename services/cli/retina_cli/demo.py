"""The demonstration clinic. Its images go through the API, and every outcome is the service's own."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import httpx2

from retina_cli import demo_images
from retina_core.exceptions import ConflictError
from retina_screening.context import AppContext
from retina_screening.services.api_keys import create_key
from retina_screening.services.clinics import DEMO_CLINIC_NAME, create_clinic

ANALYSIS_TIMEOUT_SECONDS = 300


class DemoPatient(NamedTuple):
    """A record of the demonstration clinic, and the source of its left eye's image."""

    identifier: str
    description: str
    create_image: Callable[[], bytes]


DEMO_PATIENTS = (
    DemoPatient("demo", "unaltered sample", demo_images.read_sample),
    DemoPatient("demo-blurred", "blurred copy", demo_images.create_blurred_copy),
    DemoPatient("demo-lesions", "synthetic lesions", demo_images.create_copy_with_lesions),
)


def run_demo(context: AppContext, base_url: str) -> None:
    """Create the clinic, its patients and an API key, and print the outcomes and how to view them."""
    with suppress(ConflictError):  # an earlier run created it
        create_clinic(context.database, DEMO_CLINIC_NAME)
    api_key = create_key(context.database, DEMO_CLINIC_NAME, "admin", "Demonstration key")
    print("Analysing the sample and two altered copies of it...", flush=True)
    headers = {"Authorization": f"Bearer {api_key}"}
    with httpx2.Client(
        base_url=base_url, headers=headers, timeout=ANALYSIS_TIMEOUT_SECONDS + 30, trust_env=False
    ) as client:
        try:
            image_ids = [_upload_patient(client, patient) for patient in DEMO_PATIENTS]
            lines = [
                _describe_outcome(client, patient, image_id)
                for patient, image_id in zip(DEMO_PATIENTS, image_ids, strict=True)
                if image_id
            ]
        except httpx2.HTTPError as error:
            print(f"retina: creating the demonstration failed: {error}", file=sys.stderr)
            return
    print(
        "\nThese are demonstration records. The sample is a left eye, so each right eye is marked absent.",
        *lines,
        f"\nReport:  {base_url}/v1/patients/{DEMO_PATIENTS[0].identifier}/report",
        f"API key: {api_key}\n",
        f"Open the report and sign in with the key. The worklist, grading and uploads are at {base_url}/",
        f"Every route is described at {base_url}/docs\n",
        sep="\n",
        flush=True,
    )


def _upload_patient(client: httpx2.Client, patient: DemoPatient) -> str | None:
    """Return the id of the patient's image, or None if a user has erased it since an earlier run."""
    fields = {"patient_id": patient.identifier, "eye": "left"}
    response = client.post("/v1/images", files={"file": ("left.jpg", patient.create_image())}, data=fields)
    if response.status_code == httpx2.codes.GONE:
        return None
    image_id: str = response.raise_for_status().json()["id"]
    record = {"name": f"Demonstration: {patient.description}", "right_eye": "absent"}
    client.put(f"/v1/patients/{patient.identifier}", json=record).raise_for_status()
    return image_id


def _describe_outcome(client: httpx2.Client, patient: DemoPatient, image_id: str) -> str:
    """Wait for the analysis of `image_id`, and return a line with the outcome of each visit of `patient`."""
    client.get(f"/v1/images/{image_id}", params={"wait": ANALYSIS_TIMEOUT_SECONDS}).raise_for_status()
    response = client.get("/v1/visits", params={"patient_id": patient.identifier})
    visits: list[dict[str, Any]] = response.raise_for_status().json()["items"]
    outcomes = [
        visit["outcome"] + (", in the grading queue" if visit["needs_grading"] else "") for visit in visits
    ]
    return f"  {patient.identifier:<14}{patient.description:<19}{'; '.join(outcomes) or 'no visit'}"
