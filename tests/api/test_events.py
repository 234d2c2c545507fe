from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select, text

from retina_screening.db.models import Event, Visit
from retina_screening.db.transactions import clinic_transaction
from retina_screening.services import events
from retina_screening.services.clinics import get_clinic
from tests.support.api_calls import assert_problem, assert_success
from tests.support.receivers import read_feed
from tests.support.results import MODERATE_RESULT, NORMAL_RESULT, ClinicDriver
from tests.support.servers import wait_until


def create_visit(driver, patient_id="P1", left=NORMAL_RESULT):
    driver.upload_images(patient_id, "2024-03-05", left=left, right=NORMAL_RESULT)
    return driver.get_visit(patient_id)


def select_fields(feed_events, *names):
    return [tuple(event[name] for name in names) for event in feed_events]


def test_feed_reports_each_state_of_visit(clinic_driver, idle_service):
    client = clinic_driver.client
    no_events, start_cursor = read_feed(client)
    visit = create_visit(clinic_driver, left=MODERATE_RESULT)
    upload_events, cursor = read_feed(client, start_cursor, limit=1)
    assert no_events == [] and upload_events == read_feed(client)[0]
    assert set(select_fields(upload_events, "type", "visit_id", "report_status")) == {
        ("visit.updated", visit["id"], "preliminary")
    }
    assert (upload_events[0]["outcome"], upload_events[-1]["outcome"]) == ("pending", "refer")
    assert upload_events[-1]["version"] == visit["version"]
    assert read_feed(client, cursor) == ([], cursor)

    assert_success(clinic_driver.post_review(visit, left={"grade": 2}))
    version = clinic_driver.get_visit()["version"]
    assert_success(clinic_driver.post_review(visit, left={"grade": 0}, version=version, note="An artefact."))
    assert_problem(clinic_driver.post_review(visit, left={"grade": 4}, version=1), 409)
    assert select_fields(read_feed(client, cursor)[0], "outcome", "report_status") == [
        ("refer", "final"),
        ("no_referral", "amended"),
    ]
    assert read_feed(idle_service.create_client(f"Another {visit['id']}"))[0] == []


@pytest.mark.parametrize("cursor", ["x", "LTE", "OTk5OTk5OTk5OTk5OTk5OTk5OTk5"])
def test_feed_rejects_invalid_cursor(admin_client, cursor):
    assert "cursor" in assert_problem(admin_client.get("/v1/events", params={"cursor": cursor}), 422)


def test_feed_reports_merged_and_deleted_visits(clinic_driver):
    client = clinic_driver.client
    target_visit, source_visit = create_visit(clinic_driver), create_visit(clinic_driver, "P2")
    [image_id] = clinic_driver.upload_images("P3", "2024-03-05", left=NORMAL_RESULT)
    misfiled_visit, (_, cursor) = clinic_driver.get_visit("P3"), read_feed(client)
    assert_success(client.post("/v1/patients/P2/merge", json={"into": "P1"}))
    clinic_driver.correct_image(image_id, patient_id="P1")
    removals = [event for event in read_feed(client, cursor)[0] if event["type"] != "visit.updated"]
    assert select_fields(removals, "type", "visit_id", "merged_into") == [
        ("visit.merged", source_visit["id"], target_visit["id"]),
        ("visit.deleted", misfiled_visit["id"], None),
    ]
    assert client.delete("/v1/patients/P2/merge").is_success
    latest_versions = dict(select_fields(read_feed(client)[0], "visit_id", "version"))
    assert latest_versions == {misfiled_visit["id"]: None} | {
        visit["id"]: visit["version"] for visit in clinic_driver.list_visits()
    }


def test_erasure_removes_outcomes_from_feed(clinic_driver):
    client = clinic_driver.client
    erased_visit = create_visit(clinic_driver, left=MODERATE_RESULT)
    retained_visit = create_visit(clinic_driver, "P2", left=MODERATE_RESULT)
    assert client.delete(f"/v1/images/{retained_visit['images'][1]['id']}").is_success
    _, cursor = read_feed(client)
    assert client.delete("/v1/patients/P1").is_success
    feed_events, _ = read_feed(client)
    assert select_fields(feed_events, "type", "visit_id", "version", "outcome") == [
        ("visit.updated", retained_visit["id"], clinic_driver.get_visit("P2")["version"], "refer"),
        ("visit.deleted", erased_visit["id"], None, None),
    ]
    assert read_feed(client, cursor)[0] == feed_events[1:]


def test_feed_hides_first_grading_from_graders(clinic_driver, graders):
    assert_success(clinic_driver.client.patch("/v1/policy", json={"second_grading": True}))
    assert_success(graders[0].post_review(create_visit(clinic_driver), left={"grade": 4}))
    assert {"refer", True}.isdisjoint(
        sum(select_fields(read_feed(graders[1].client)[0], "outcome", "urgent"), ())
    )
    assert select_fields(read_feed(clinic_driver.client)[0], "outcome", "report_status")[-1] == (
        "refer",
        "preliminary",
    )


def test_site_limited_key_reads_only_events_of_its_patients(clinic_driver, idle_service, clinic_name):
    visit_ids = {}
    for site in ("North", "South"):
        driver = ClinicDriver(idle_service, idle_service.create_client(clinic_name, "grade", sites=[site]))
        visit_ids[site] = create_visit(driver, site)["id"]
    assert {event["visit_id"] for event in read_feed(driver.client)[0]} == {visit_ids["South"]}
    for site in visit_ids:
        assert clinic_driver.client.delete(f"/v1/patients/{site}").is_success
    assert select_fields(read_feed(driver.client)[0], "type", "visit_id") == [
        ("visit.deleted", visit_ids["South"])
    ]


def test_site_limited_key_reads_removal_of_its_patients_visit_at_another_site(site_drivers):
    north_driver, south_driver = site_drivers
    north_driver.upload_images("P1", "2023-03-05", left=None)
    [image_id] = south_driver.upload_images("P1", "2024-03-05", left=None)
    south_event = read_feed(north_driver.client)[0][-1]
    south_driver.correct_image(image_id, patient_id="P2")
    feed_events = select_fields(read_feed(north_driver.client)[0], "type", "visit_id")
    assert feed_events[-2:] == [
        (name, south_event["visit_id"]) for name in ("visit.updated", "visit.deleted")
    ]


def test_reader_misses_no_event_of_concurrent_writers(clinic_driver):
    polled_events, cursor = [], None
    with ThreadPoolExecutor(4) as executor:
        futures = [executor.submit(create_visit, clinic_driver, f"P{index}") for index in range(4)]
        is_finished = False
        while not is_finished:
            is_finished = all(future.done() for future in futures)
            new_events, cursor = read_feed(clinic_driver.client, cursor, limit=2)
            polled_events += new_events
    assert polled_events == read_feed(clinic_driver.client)[0]
    assert dict(select_fields(polled_events, "visit_id", "version")) == {
        future.result()["id"]: future.result()["version"] for future in futures
    }


def test_later_writer_cannot_commit_before_uncommitted_event(clinic_driver, clinic_name, database_backend):
    """The first writer's clock is ahead, and it commits only after the second writer has started."""
    database, client = clinic_driver.context.database, clinic_driver.client
    first_visit, second_visit = create_visit(clinic_driver), create_visit(clinic_driver, "P2")
    _, cursor = read_feed(client)

    def is_writer_blocked():
        with database.read_session() as session:
            return session.scalar(text("SELECT count(*) FROM pg_locks WHERE NOT granted"))

    with ThreadPoolExecutor(1) as executor:
        with clinic_transaction(database, get_clinic(database, clinic_name).id) as session:
            visit = session.get_one(Visit, first_visit["id"])
            visit.version += 1
            events.record_visit_update(session, visit, [])
            query = select(Event).filter_by(visit_id=visit.id, visit_version=visit.version)
            session.scalars(query).one().sequence += 3600 * 10**6
            review = executor.submit(clinic_driver.post_review, second_visit, outcome="refer")
            if database_backend == "postgresql":  # SQLite has one writer at a time
                wait_until(is_writer_blocked, "the second writer")
            assert not review.done()
        assert_success(review.result())
    assert [event["visit_id"] for event in read_feed(client, cursor)[0]] == [
        first_visit["id"],
        second_visit["id"],
    ]
