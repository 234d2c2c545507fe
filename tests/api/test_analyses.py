"""Reanalysis, and the parameters that an analysis receives."""

import io
from unittest.mock import Mock

from retina_core.metadata.fields import ImageMetadata, parse_date
from retina_core.models.card import get_model_versions
from retina_core.options import Options
from retina_core.result import Versions
from retina_screening.enums import Priority
from retina_screening.services.api_keys import create_key, find_key
from retina_screening.services.ingestion import IngestRequest, ingest_file
from retina_screening.services.patients import PatientRecord, save_patient
from retina_worker import runner
from tests.support.api_calls import assert_success
from tests.support.results import ClinicDriver, complete_latest_job, make_gradable_result


def test_reanalyze_queues_outdated_images_and_keeps_results(
    idle_service, admin_client, clinic_name, clinic_driver
):
    other_clinic_driver = ClinicDriver(idle_service, idle_service.create_client(f"Not {clinic_name}"))
    current_versions = Versions.from_options(Options()).model_copy(
        update={"models": get_model_versions(None)}
    )
    outdated_id, _ = clinic_driver.upload_images(
        "P1",
        "2024-03-01",
        left=make_gradable_result(versions={"pipeline": "0"}),
        right=make_gradable_result(versions=current_versions),
    )
    other_clinic_driver.upload_images(
        "P1", "2024-03-01", left=make_gradable_result(), right=make_gradable_result()
    )
    assert "Queued 1 " in idle_service.run_command("reanalyze", "--clinic", clinic_name, "--outdated").stdout
    assert (
        clinic_driver.list_patient_ids(outcome="pending")
        == other_clinic_driver.list_patient_ids(outcome="no_referral")
        == ["P1"]
    )
    complete_latest_job(clinic_driver.context, outdated_id, make_gradable_result(grade=1))
    analyses = assert_success(admin_client.get(f"/v1/images/{outdated_id}/analyses"))
    assert [analysis["result"]["retinopathy"]["grade"] for analysis in analyses] == [1, 0]


def test_run_next_job_passes_patient_age_and_sex(context, monkeypatch):
    api_key = find_key(context.database, create_key(context.database, "Clinic", "grade"))
    save_patient(context.database, api_key, "P1", PatientRecord(birth_date="1974-03-01", sex="female"))
    metadata = ImageMetadata(patient_id="P1", captured_at=parse_date("2024-03-01"))
    ingest_file(
        context,
        api_key,
        IngestRequest("a.jpg", io.BytesIO(b"not an image"), None, metadata, Priority.INTERACTIVE),
    )
    monkeypatch.setattr(runner, "examine", spy := Mock(wraps=runner.examine))
    assert runner.run_next_job(context, "worker")
    parameters = spy.call_args.args[1]
    assert (round(parameters.age, 1), parameters.sex) == (50, "female")
