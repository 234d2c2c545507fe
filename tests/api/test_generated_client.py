"""The OpenAPI document, content negotiation, and a client that openapi-python-client generates."""

import io
import re
import subprocess
import sys
import zipfile
from datetime import date
from importlib import import_module
from pathlib import Path

import pytest

from retina_api.exception_handlers import PROBLEM_CODES
from tests.support.api_calls import SAMPLE_JPEG, assert_problem, assert_success, make_jpeg
from tests.support.results import SEVERE_RESULT, complete_latest_job
from tests.support.servers import TIMEOUT_SECONDS

pytestmark = pytest.mark.parametrize("database_backend", ["sqlite"], indirect=True)

MANUAL = Path(__file__).parents[2] / "docs" / "api.md"


@pytest.fixture
def document(anonymous_client):
    return assert_success(anonymous_client.get("/openapi.json"))


@pytest.fixture
def generated_package(anonymous_client, tmp_path, monkeypatch):
    """Generate the package `retina_client`. The configuration only skips the reformatting of its source."""
    (tmp_path / "openapi.json").write_bytes(anonymous_client.get("/openapi.json").content)
    (tmp_path / "config.yaml").write_text("post_hooks: []")
    options = "--path openapi.json --config config.yaml --meta none --output-path retina_client"
    command = [sys.executable, "-m", "openapi_python_client", "generate", "--fail-on-warning"]
    process = subprocess.run([*command, *options.split()], cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, ""), process.stdout + process.stderr
    monkeypatch.syspath_prepend(tmp_path)
    return import_module("retina_client")


def iterate_operations(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield method.upper(), path, operation


def test_generated_client_screens_patient(generated_package, document, idle_service, clinic_name):
    models, types = import_module("retina_client.models"), import_module("retina_client.types")
    client = generated_package.AuthenticatedClient(
        idle_service.url,
        idle_service.create_key(clinic_name),
        timeout=TIMEOUT_SECONDS,
        httpx_args={"trust_env": False},
        raise_on_unexpected_status=True,
    )

    def call_operation(name, *arguments, **parameters):
        operation = import_module(f"retina_client.api.{name}")
        return operation.sync_detailed(*arguments, client=client, **parameters).parsed

    with client:
        record = models.PatientRecord(birth_date=date(1960, 2, 29), sex=models.Sex.FEMALE)
        assert call_operation("patients.save_patient", "007/Zoë", body=record).sex is models.Sex.FEMALE
        file = types.File(io.BytesIO(make_jpeg()), "left.jpg")
        form = models.UploadForm(file=file, patient_id="007/Zoë", eye=models.Eye.LEFT)
        upload = call_operation("images.upload_image", body=form)
        assert upload.status is models.JobStatus.QUEUED
        artifacts = dict.fromkeys(("preview.jpg", "overlay.jpg"), SAMPLE_JPEG)
        complete_latest_job(idle_service.context, str(upload.id), SEVERE_RESULT, artifacts)
        image = call_operation("images.get_image", upload.id)
        assert image.eye is models.Eye.LEFT and image.result.retinopathy.grade == 3
        assert call_operation("images.get_preview", upload.id).payload.read() == SAMPLE_JPEG

        [visit] = call_operation("visits.list_visits", outcome=[models.Outcome.REFER]).items
        review = models.ReviewRequest(version=visit.version, left=models.EyeGradingFields(grade=4))
        assert call_operation("visits.create_review", visit.id, body=review).left.grade == 4
        review.note = "A second review of the same version."
        problem = call_operation("visits.create_review", visit.id, body=review)
        assert (problem.status, problem.code) == (409, models.ProblemCode.STALE_VERSION)

        [report_visit] = call_operation("reports.get_report", "007/Zoë").visits
        assert report_visit.reviewed and report_visit.outcome is models.Outcome.REFER
        assert call_operation("reports.get_visit_report", visit.id).payload.read().startswith(b"%PDF")
        assert "007/Zoë" in call_operation("exports.export_biomarkers")
        assert call_operation("statistics.get_statistics").total.visits == 1
        archive = zipfile.ZipFile(call_operation("exports.export_patient", "007/Zoë").payload)
        assert archive.testzip() is None and "access_log.csv" in archive.namelist()

        path_parameters = {"image_id": upload.id, "patient_id": "007/Zoë", "visit_id": visit.id}
        modules = {
            path.stem: path.parent.name for path in Path(*generated_package.__path__).glob("api/*/*.py")
        }
        for method, path, operation in iterate_operations(document):
            names, operation_id = re.findall(r"\{(\w+)\}", path), operation["operationId"]
            if method == "GET" and path_parameters.keys() >= set(names):
                arguments = [path_parameters[name] for name in names]
                parsed_response = call_operation(f"{modules[operation_id]}.{operation_id}", *arguments)
                assert parsed_response is not None and not isinstance(parsed_response, models.Problem), path


def test_document_describes_every_operation_parameter_and_field(document):
    descriptions = {
        f"{schema_name}.{name}": field.get("description")
        for schema_name, schema in document["components"]["schemas"].items()
        for name, field in schema.get("properties", {}).items()
    }
    for method, path, operation in iterate_operations(document):
        descriptions[f"{method} {path}"] = operation.get("description")
        for parameter in operation.get("parameters", ()):
            descriptions[f"{method} {path} {parameter['name']}"] = parameter.get("description")
    assert [name for name, description in descriptions.items() if not description] == []


def test_partial_updates_declare_no_defaults(document):
    """A generated client sends a declared default, which would overwrite the stored value."""
    for method, path, operation in iterate_operations(document):
        if method in ("PATCH", "PUT") and "requestBody" in operation:
            reference = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"]
            fields = document["components"]["schemas"][reference.rpartition("/")[2]]["properties"]
            assert [name for name, field in fields.items() if "default" in field] == [], path


def test_manual_lists_every_route_and_error_code(document):
    terms = {*PROBLEM_CODES, *document["paths"]}
    manual = MANUAL.read_text()
    assert {term for term in terms if f"{term}`" not in manual} == set()


def test_unsupported_accept_header_is_406_on_every_route_with_body(document, admin_client):
    for method, path, operation in iterate_operations(document):
        if "204" not in operation["responses"]:
            response = admin_client.request(method, path, headers={"Accept": "application/xml"})
            assert "must allow" in assert_problem(response, 406), (method, path)
            assert response.json()["code"] == "not_acceptable"


def test_unsupported_accept_header_prevents_write(admin_client):
    assert_problem(admin_client.put("/v1/patients/P1", json={}, headers={"Accept": "text/csv"}), 406)
    assert_problem(admin_client.get("/v1/patients/P1"), 404)


@pytest.mark.parametrize(
    ("accept", "expected_type"),
    [
        ("", "application/json"),
        ("text/html,application/xhtml+xml,*/*;q=0.8", "application/json"),
        ("application/json; charset=utf-8", "application/json"),
        ("text/*", "text/csv"),
        ("application/json;q=0.5, TEXT/CSV", "text/csv"),
        ("application/json, text/csv;q=0.5", "application/json"),
        ("application/json;q=0", "application/problem+json"),
    ],
)
def test_accept_header_selects_media_type(admin_client, accept, expected_type):
    response = admin_client.get("/v1/visits", headers={"Accept": accept})
    assert response.headers["content-type"].partition(";")[0] == expected_type
