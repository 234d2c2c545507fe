from uuid import uuid4

import pytest
from sqlalchemy import event, select

from retina_screening.config import Settings
from retina_screening.context import AppContext
from retina_screening.db.models import Base
from retina_screening.db.site_scope import SiteScope, list_scoped_models
from tests.support.api_calls import (
    assert_problem,
    assert_success,
    get_report,
    list_images,
    make_jpeg,
    post_image,
    upload_image,
)

# A batch's files are loaded only through the batch. Only admin keys, which have no limit, read deliveries.
UNSCOPED_MODEL_NAMES = {
    "ApiKey",
    "BatchFile",
    "BrowserSession",
    "Clinic",
    "DailyVisitSummary",
    "Delivery",
    "Destination",
    "JobStatistic",
    "MonthlyVisitSummary",
    "OperatingPointVersion",
    "PacsDestination",
    "ScreeningPolicy",
    "Site",
    "StaleVisitSummary",
    "Tombstone",
    "Webhook",
}


def list_patient_ids(client, path="/v1/patients", **filters):
    return sorted(item["patient_id"] for item in assert_success(client.get(path, params=filters))["items"])


@pytest.fixture
def site_clients(idle_service, clinic_name):
    """Return the clients of graders at the sites North and South, each with one patient."""
    clients = [idle_service.create_client(clinic_name, "grade", sites=[name]) for name in ("North", "South")]
    for client, patient_id in zip(clients, ("N1", "S1"), strict=True):
        upload_image(client, make_jpeg(), patient_id=patient_id, captured_at="2024-03-05")
    return clients


def test_limited_key_lists_only_patients_of_its_sites(site_clients, admin_client):
    north_client, _ = site_clients
    assert list_patient_ids(admin_client) == ["N1", "S1"]
    for path in ("/v1/patients", "/v1/visits", "/v1/images"):
        assert list_patient_ids(north_client, path) == ["N1"]
    assert list_patient_ids(north_client, q="1") == ["N1"]
    assert assert_success(north_client.get("/v1/statistics"))["total"]["visits"] == 1
    assert len(north_client.get("/v1/exports/biomarkers.csv").text.splitlines()) == 2


def test_patient_of_two_sites_has_entire_record_at_both(site_clients):
    north_client, south_client = site_clients
    upload_image(north_client, make_jpeg(), patient_id="S1", captured_at="2025-03-05")
    assert len(get_report(north_client, "S1")["visits"]) == 2
    assert get_report(north_client, "S1") == get_report(south_client, "S1")
    assert len(list_images(north_client)) == 3


def test_registered_patient_is_visible_only_at_registering_site(site_clients):
    north_client, south_client = site_clients
    assert_success(north_client.put("/v1/patients/N2", json={"name": "Ada"}))
    assert list_patient_ids(north_client) == ["N1", "N2"]
    assert_problem(south_client.put("/v1/patients/N2", json={}), 404)


def test_merge_requires_both_patients_and_keeps_old_id_visible(site_clients):
    north_client, south_client = site_clients
    assert_problem(north_client.post("/v1/patients/N1/merge", json={"into": "S1"}), 404)
    for source, target in (("N1", "N2"), ("N2", "N3")):
        assert_success(north_client.put(f"/v1/patients/{target}", json={}))
        assert_success(north_client.post(f"/v1/patients/{source}/merge", json={"into": target}))
    assert get_report(north_client, "N1") == get_report(north_client, "N3")
    assert_problem(south_client.get("/v1/patients/N1"), 404)


def test_key_loses_its_uploads_with_their_site(site_clients, admin_client):
    north_client, _ = site_clients
    key_id = assert_success(north_client.get("/v1/me"))["id"]
    assert_success(admin_client.patch(f"/v1/keys/{key_id}", json={"sites": ["South"]}))
    assert list_patient_ids(north_client, "/v1/images") == ["S1"]


def test_upload_key_polls_file_that_another_site_sent_first(idle_service, clinic_name, site_clients):
    content = make_jpeg()
    image = upload_image(site_clients[1], content, patient_id="S1")
    camera_client = idle_service.create_client(clinic_name, "upload", sites=["North"])
    assert upload_image(camera_client, content, patient_id="S1")["id"] == image["id"]
    assert_problem(post_image(camera_client, make_jpeg(), patient_id="N1", site="South"), 422)


def test_every_model_is_scoped_or_holds_no_patient_data():
    scoped_models = list_scoped_models()
    unscoped_names = {
        mapper.class_.__name__ for mapper in Base.registry.mappers if mapper.class_ not in scoped_models
    }
    assert unscoped_names == UNSCOPED_MODEL_NAMES


def test_scope_conditions_scan_no_table(tmp_path):
    """A scan would also reveal a subquery that is not correlated with an eagerly joined table."""
    database = AppContext(Settings(data_dir=tmp_path)).database
    Base.metadata.create_all(database.engine)
    plan_steps = []

    @event.listens_for(database.engine, "before_cursor_execute")
    def record_plan(_connection, cursor, statement, parameters, *_):
        plan_steps.extend(
            row[3] for row in cursor.connection.execute(f"EXPLAIN QUERY PLAN {statement}", parameters)
        )

    with database.restrict(SiteScope(uuid4(), (uuid4(),), includes_uploads=True)).read_session() as session:
        for model in list_scoped_models():
            assert session.scalars(select(model)).all() == []
    database.engine.dispose()
    expected_scans = [f"SCAN {model.__tablename__}" for model in list_scoped_models()]
    assert [step.partition(" USING")[0] for step in plan_steps if step.startswith("SCAN")] == expected_scans
