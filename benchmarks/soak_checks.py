"""The guarantees that must hold after `benchmarks.soak`. Each function yields the violations that it finds.

The simulation merges and erases nothing. tests/api/test_visit_invariants.py covers those operations.
"""

from collections import Counter, defaultdict

from sqlalchemy import select

from benchmarks.soak_clients import EYES
from retina_screening.db.models import Event, Image, Patient
from tests.support.api_calls import get_report, list_all_items
from tests.support.metrics import scrape_metrics
from tests.support.receivers import read_feed

RESULT_STATUSES = ("analysed", "ungradable", "rejected")
NON_REFERABLE_GRADES = (0, 1)


def iterate_violations(deployment, log):
    client = deployment.admin_client
    with deployment.database.read_session() as session:
        patient_ids = session.scalars(select(Patient.identifier)).all()
    visits = [visit for patient_id in patient_ids for visit in get_report(client, patient_id)["visits"]]
    events, _ = read_feed(client, limit=1000)
    yield from (f"A client got an unexpected response: {error}" for error in log.errors)
    yield from iterate_result_violations(deployment, log)
    yield from iterate_ownership_violations(log, patient_ids, visits)
    yield from iterate_review_violations(log, visits)
    queued_ids = {visit["id"] for visit in list_all_items(client, "/v1/visits", needs_grading=True)}
    held_patient_ids = {image.patient_id for image in log.images.values() if image.is_held}
    for visit in visits:
        messages = [
            *iterate_outcome_violations(
                visit, visit["id"] in queued_ids, visit["patient_id"] in held_patient_ids
            ),
            *iterate_referral_violations(visit, events, log),
        ]
        yield from (f"Visit {visit['id']}: {message}" for message in messages)
    yield from iterate_webhook_violations(deployment, visits, events)
    yield from iterate_pacs_violations(deployment, visits)
    yield from iterate_log_violations(deployment.service)


def iterate_result_violations(deployment, log):
    """Check that every acknowledged image has exactly one result, and intact files."""
    with deployment.database.read_session() as session:
        statuses_by_image_id = {
            str(image.id): [analysis.status for analysis in image.analyses]
            for image in session.scalars(select(Image))
        }
    for image_id in statuses_by_image_id.keys() ^ log.images.keys():
        yield f"Image {image_id} is either stored or acknowledged, but not both."
    for image_id, statuses in statuses_by_image_id.items():
        if len(statuses) != 1 or statuses[0] not in RESULT_STATUSES:
            yield f"Image {image_id} has analyses with the statuses {statuses}."
    # The counter increments for each stored result, so it detects a duplicate write.
    samples = scrape_metrics(deployment.admin_client)
    result_count = sum(samples.get(("retina_job_seconds_count", status), 0) for status in RESULT_STATUSES)
    if result_count != len(log.images):
        yield f"{result_count:.0f} results were stored for {len(log.images)} images."
    verification = deployment.service.run_command("verify", timeout_seconds=None)
    if verification.returncode:
        yield f"`retina verify` failed: {verification.stdout}{verification.stderr}"


def iterate_ownership_violations(log, patient_ids, visits):
    """Check that an image counts for one patient and one eye, and that no patient record is empty."""
    actual = Counter(
        (image["id"], visit["patient_id"], image["eye"]) for visit in visits for image in visit["images"]
    )
    expected = Counter(
        (image_id, image.patient_id, image.eye) for image_id, image in log.images.items() if not image.is_held
    )
    for image_id, *_ in (actual - expected) + (expected - actual):
        yield f"The reports do not list image {image_id} once, with its patient and eye."
    recorded_ids = {
        visit["patient_id"] for visit in visits if visit["images"] or visit["reviews"] or visit["referrals"]
    }
    for patient_id in set(patient_ids) - recorded_ids:
        yield f"Patient {patient_id} has no image, review or referral."


def iterate_review_violations(log, visits):
    """Check that every acknowledged review is stored, and no retry stored a review twice."""
    note_counts = Counter(review["note"] for visit in visits for review in visit["reviews"])
    for note in {*log.review_notes, *note_counts}:
        if note_counts[note] != 1:
            yield f"The review {note!r} is stored {note_counts[note]} times."
    if not log.review_notes:
        yield "No review was acknowledged, so the run is inconclusive."


def iterate_outcome_violations(visit, is_queued, has_held_image):
    """Check that only evidence clears a patient, and every visit that needs a person is in the queue."""
    outcome, images = visit["outcome"], visit["images"]
    grades = {eye: review[eye]["grade"] for review in visit["reviews"] for eye in EYES if review[eye]}

    def is_referable(image):
        if image["eye"] in grades:
            return grades[image["eye"]] not in (*NON_REFERABLE_GRADES, "ungradable")
        return bool(image["retinopathy"] and image["retinopathy"]["referable"])

    def is_gradable(image):
        return (
            grades[image["eye"]] != "ungradable" if image["eye"] in grades else image["status"] == "analysed"
        )

    if outcome == "pending":
        yield "It has no outcome."
    cleared_eyes = {image["eye"] for image in images if is_gradable(image) and not is_referable(image)}
    if outcome == "no_referral" and cleared_eyes != set(EYES):
        yield "It is cleared without a gradable, non-referable view of each eye."
    if outcome == "no_referral" and has_held_image:
        yield "It is cleared while a held image names its patient."
    if any(map(is_referable, images)) and not (outcome == "refer" or is_queued):
        yield "A referable image is neither referred nor queued."
    if (outcome == "review" or (visit["open_referral"] and not visit["reviewed"])) and not is_queued:
        yield "It needs a grader, but is not in the queue."


def iterate_referral_violations(visit, events, log):
    """Check that no referral ends or loses urgency without a named person."""

    def get_severity(decision):
        return (decision["outcome"] == "refer") + bool(decision["urgent"])

    if visit["outcome"].startswith("refer") and not (visit["open_referral"] or visit["closed"]):
        yield "It is referred, but has no referral."
    if any(referral["closed_at"] and not referral["closed_by"] for referral in visit["referrals"]):
        yield "A referral ended without a named person."
    max_severity = max(
        (get_severity(event) for event in events if event["visit_id"] == visit["id"]), default=0
    )
    was_changed_by_person = visit["reviews"] or visit["patient_id"] in log.wrong_patient_ids
    if get_severity(visit) < max_severity and not was_changed_by_person:
        yield "Its outcome was lowered without a review."


def iterate_webhook_violations(deployment, visits, events):
    """Check that the receiver has every event of the feed, including the current outcome of each visit."""
    received_ids = {payload["id"] for payload in deployment.receiver.payloads}
    feed_ids = {event["id"] for event in events}
    for event_id in feed_ids - received_ids:
        yield f"Event {event_id} did not reach the webhook receiver."
    # Deleting the record of a wrong patient id deletes the earlier events of its visits.
    deleted_visit_ids = {event["visit_id"] for event in events if event["type"] == "visit.deleted"}
    for payload in deployment.receiver.payloads:
        if payload["id"] not in feed_ids and payload["data"]["visit_id"] not in deleted_visit_ids:
            yield f"Event {payload['id']} reached the webhook receiver, but is not in the feed."
    # A payload has no outcome: the receiver reads it from the event with the same id.
    received_outcomes = {
        (event["visit_id"], event["version"], event["outcome"])
        for event in events
        if event["id"] in received_ids
    }
    for visit in visits:
        if (visit["id"], visit["version"], visit["outcome"]) not in received_outcomes:
            yield f"Visit {visit['id']}: The webhook receiver lacks its current outcome."


def iterate_pacs_violations(deployment, visits):
    """Check that the PACS has the current report of each visit whose report is final."""
    stored_reports = {(item.PatientID, item.InstanceNumber) for item in deployment.pacs.read_instances()}
    if not stored_reports:
        yield "No report reached the PACS, so the run is inconclusive."
    events_by_visit_id = defaultdict(list)
    with deployment.database.read_session() as session:
        for event in session.scalars(select(Event).order_by(Event.sequence)):
            events_by_visit_id[event.visit_id].append(event)
    for visit in visits:
        events = events_by_visit_id[visit["id"]]
        # Several versions have the same report if, for example, only the referral was closed.
        versions = [
            event.visit_version for event in events if event.report_digest == events[-1].report_digest
        ]
        is_stored = any((visit["patient_id"], version) in stored_reports for version in versions)
        if events and events[-1].report_status != "preliminary" and not is_stored:
            yield f"Visit {visit['id']}: The PACS lacks its current report."


def iterate_log_violations(service):
    """Check that no request ended in an internal error, and the log names no patient."""
    if routes := {record["route"] for record in service.list_log_records() if record.get("status") == 500}:
        yield f"Requests to {sorted(routes)} got status 500."
    if "Exception in ASGI application" in service.log:
        yield "An API process logged an unhandled exception."
    if "PATIENT-" in service.log:
        yield "The log contains a patient id."
