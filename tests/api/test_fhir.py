"""The FHIR Bundle of a visit."""

import base64
from itertools import chain
from pathlib import Path

import pytest

from retina_api.fhir import terminology
from retina_api.web.formatting import KEY_BIOMARKER_LABELS
from retina_core.biomarkers.catalogue import CATALOGUE
from retina_core.result import Scale, Versions
from tests.support.api_calls import assert_success, build_patient_path
from tests.support.fhir import get_bundle
from tests.support.results import DARK_RESULT, NORMAL_RESULT, SEVERE_RESULT, make_gradable_result

pytestmark = pytest.mark.parametrize("database_backend", ["sqlite"], indirect=True)

EYES_BY_CODE = {"1290032005": "right", "1290031003": "left"}


def get_code(concept):
    return concept["coding"][0]["code"]


def index_observations(resources):
    return {
        (EYES_BY_CODE[get_code(observation["bodySite"])], get_code(observation["code"])): observation
        for observation in resources["Observation"]
    }


def get_status(driver, visit):
    resources = get_bundle(driver.client, visit["id"])
    [status] = {resource["status"] for resource in resources["DiagnosticReport"] + resources["Observation"]}
    return status


def test_bundle_contains_report_patient_observations_device_and_pdf(clinic_driver):
    patient_id = '007/"Zoë"'
    record = {"name": "Zoë <b>Li", "birth_date": "1960-02-29", "sex": "F", "universal_issuer": "1.2.840.1"}
    assert_success(clinic_driver.client.put(build_patient_path(patient_id), json=record))
    left_result = make_gradable_result(
        3,
        macular_grade=2,
        biomarkers={"crae": 150.5, "crve": None, "avr": 0.0},
        missing={"crve": "Too few veins."},
        scale=Scale(microns_per_pixel=7, source="anatomy"),
        versions=Versions(pipeline="2", models={"vessels": "abc"}),
    )
    image_ids = clinic_driver.upload_images(patient_id, "2024-03-01", right=NORMAL_RESULT, left=left_result)
    for image_id in image_ids:
        clinic_driver.correct_image(image_id, order_id="A-17", study_uid="1.2.3.4")
    visit = clinic_driver.get_visit(patient_id)
    resources = get_bundle(clinic_driver.client, visit["id"])

    [report], [patient] = resources["DiagnosticReport"], resources["Patient"]
    assert (report["status"], report["effectiveDateTime"]) == ("preliminary", "2024-03-01")
    assert (report["identifier"][0]["value"], get_code(report["code"])) == (visit["id"], "134395001")
    assert list(map(get_code, report["conclusionCode"])) == ["refer", "urgent"]
    assert all(reason in report["conclusion"] for reason in visit["reasons"])
    assert len(report["result"]) == len(resources["Observation"])
    assert base64.b64decode(report["presentedForm"][0]["data"]).startswith(b"%PDF")
    assert [order["identifier"]["value"] for order in report["basedOn"]] == ["A-17"]
    assert report["imagingStudy"] == [{"identifier": {"system": "urn:dicom:uid", "value": "urn:oid:1.2.3.4"}}]
    [identifier] = patient["identifier"]
    assert (identifier["system"], identifier["value"]) == ("urn:oid:1.2.840.1", patient_id)
    assert patient["name"] == [{"text": "Zoë <b>Li"}]
    assert (patient["gender"], patient["birthDate"]) == ("female", "1960-02-29")

    observations = index_observations(resources)
    assert get_code(observations["left", "retinopathy"]["valueCodeableConcept"]) == "LA18646-2"
    assert get_code(observations["right", "retinopathy"]["valueCodeableConcept"]) == "LA18643-9"
    assert [observations[eye, "maculopathy"]["valueBoolean"] for eye in ("right", "left")] == [False, True]
    expected_quantity = {"value": 150.5, "unit": "µm", "system": "http://unitsofmeasure.org", "code": "um"}
    assert observations["left", "crae"]["valueQuantity"] == expected_quantity
    assert "estimated" in observations["left", "crae"]["note"][0]["text"]
    assert observations["left", "avr"]["valueQuantity"]["value"] == 0
    assert observations["left", "crve"]["dataAbsentReason"]["text"] == "Too few veins."
    devices = {f"urn:uuid:{device['id']}": device for device in resources["Device"]}
    versions = devices[observations["left", "retinopathy"]["device"]["reference"]]["version"]
    actual_versions = {version["type"]["text"]: version["value"] for version in versions}
    assert actual_versions == {"pipeline": "2", "model vessels": "abc"} and len(devices) == 2


def test_status_follows_grading_and_resource_ids_are_stable(clinic_driver, graders):
    clinic_driver.upload_images("P1", "2024-03-01", right=NORMAL_RESULT, left=SEVERE_RESULT)
    visit = clinic_driver.get_visit()
    initial_resources = get_bundle(clinic_driver.client, visit["id"])
    assert_success(graders[0].post_review(visit, left={"grade": 2}, right={"grade": 0}))
    assert get_status(clinic_driver, visit) == "final"
    assert_success(graders[1].post_review(visit, left={"grade": 4}))
    resources = get_bundle(clinic_driver.client, visit["id"])
    [report] = resources["DiagnosticReport"]
    assert (report["status"], report["resultsInterpreter"][0]["display"]) == ("amended", "Grader 2")
    observations = index_observations(resources)
    for eye, expected_code in (("left", "LA18648-8"), ("right", "LA18643-9")):
        grade = observations[eye, "retinopathy"]
        assert (get_code(grade["valueCodeableConcept"]), get_code(grade["method"])) == (
            expected_code,
            "grader",
        )
        assert "device" not in grade
    for resource_type, items in resources.items():
        assert [item["id"] for item in items] == [item["id"] for item in initial_resources[resource_type]]


def test_automatic_clearance_is_final_until_its_content_changes(clinic_driver, graders):
    clinic_driver.upload_images("P1", "2024-03-01", right=NORMAL_RESULT)
    visit = clinic_driver.get_visit()
    assert get_status(clinic_driver, visit) == "preliminary"
    clinic_driver.upload_images("P1", "2024-03-01", left=NORMAL_RESULT)
    assert get_status(clinic_driver, visit) == "final"
    assert_success(graders[0].post_review(visit, left={"grade": 2}))
    assert get_status(clinic_driver, visit) == "amended"


def test_unassessed_eye_has_no_value(clinic_driver):
    clinic_driver.upload_images("P1", "2024-03-01", right=DARK_RESULT)
    clinic_driver.upload_images("P1", "2024-03-01", left=None)
    resources = get_bundle(clinic_driver.client, clinic_driver.get_visit()["id"])
    assert resources["DiagnosticReport"][0]["status"] == "preliminary"
    observations = index_observations(resources)
    assert not [name for item in observations.values() for name in item if name.startswith("value")]
    assert "Too dark." in observations["right", "retinopathy"]["dataAbsentReason"]["text"]
    assert get_code(observations["left", "retinopathy"]["dataAbsentReason"]) == "temp-unknown"


def test_bundle_hides_first_grading_from_second_grader(clinic_driver, graders):
    assert_success(clinic_driver.client.patch("/v1/policy", json={"second_grading": True}))
    clinic_driver.upload_images("P1", "2024-03-01", right=NORMAL_RESULT, left=NORMAL_RESULT)
    visit = clinic_driver.get_visit()
    assert_success(graders[0].post_review(visit, left={"grade": 4}))
    for grader, expected_code, expected_outcome in (
        (graders[0], "LA18648-8", "refer"),
        (graders[1], "LA18643-9", "review"),
    ):
        resources = get_bundle(grader.client, visit["id"])
        [report] = resources["DiagnosticReport"]
        assert (report["status"], get_code(report["conclusionCode"][0])) == ("preliminary", expected_outcome)
        grade = index_observations(resources)["left", "retinopathy"]
        assert get_code(grade["valueCodeableConcept"]) == expected_code


def test_every_code_has_unit_and_documentation(database_backend):
    assert {CATALOGUE[name].unit for name in KEY_BIOMARKER_LABELS} <= terminology.UCUM_CODES.keys()
    codings = [terminology.REPORT_CODE, *chain(*terminology.BODY_SITES.values()), *terminology.GRADE_ANSWERS]
    terms = [coding.code for coding in codings] + [*KEY_BIOMARKER_LABELS, *terminology.FINDING_LABELS]
    terms += [value for name, value in vars(terminology).items() if name.startswith("LOCAL_")]
    page = (Path(__file__).parents[2] / "docs" / "fhir.md").read_text()
    assert [term for term in terms if f"`{term}`" not in page] == []
