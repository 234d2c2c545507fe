"""The assignment of queued visits to graders, and the preview of a review's outcome."""

from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

from sqlalchemy import update

from retina_screening.db.models import GradingReservation, utc_now
from tests.support.api_calls import assert_problem, assert_success, make_dicom, post_image
from tests.support.results import DARK_RESULT, MODERATE_RESULT, NORMAL_RESULT, SEVERE_RESULT

CLEAR_GRADES = {"right": {"grade": 0}, "left": {"grade": 0}}


def get_next_visit_id(client, **parameters):
    location = client.get("/grading/next", params=parameters).headers["location"]
    return None if location == "/grading" else location.removeprefix("/grading/")


def post_preview(grader, visit, **fields):
    return grader.client.post(f"/grading/{visit['id']}/preview", json=fields)


def test_concurrent_graders_get_different_visits_until_release_or_expiry(clinic_driver, graders):
    for patient_id, result in {"P1": SEVERE_RESULT, "P2": MODERATE_RESULT}.items():
        clinic_driver.upload_images(patient_id, "2024-03-01", right=NORMAL_RESULT, left=result)
    urgent_id, routine_id = (visit["id"] for visit in clinic_driver.list_visits())
    clients = [grader.client for grader in graders]
    with ThreadPoolExecutor() as executor:
        clients_by_visit = dict(zip(executor.map(get_next_visit_id, clients), clients, strict=True))
    assert clients_by_visit.keys() == {urgent_id, routine_id, None}
    holder, idle_client, path = (
        clients_by_visit[urgent_id],
        clients_by_visit[None],
        f"/grading/{urgent_id}/reservation",
    )
    assert get_next_visit_id(holder) == urgent_id
    assert get_next_visit_id(holder, skip=urgent_id) is None
    assert assert_success(idle_client.put(path)) == {"other_grader": f"Grader {clients.index(holder) + 1}"}
    idle_client.delete(path).raise_for_status()
    assert get_next_visit_id(idle_client) is None

    holder.delete(path).raise_for_status()
    assert get_next_visit_id(idle_client) == urgent_id
    with clinic_driver.context.database.write_transaction() as session:
        session.execute(
            update(GradingReservation).filter_by(visit_id=routine_id).values(expires_at=utc_now())
        )
    assert get_next_visit_id(holder) == routine_id
    clinic_driver.client.delete("/v1/patients/P1").raise_for_status()
    assert get_next_visit_id(idle_client) is None


def test_next_visit_respects_stage_clinic_site_and_role(
    idle_service, clinic_name, clinic_driver, graders, coordinator
):
    assert_success(clinic_driver.client.patch("/v1/policy", json={"second_grading": True}))
    clinic_driver.upload_images("P1", "2024-03-01", right=NORMAL_RESULT, left=SEVERE_RESULT)
    visit = clinic_driver.get_visit()
    for client in (
        idle_service.create_client(f"Clinic {uuid4()}"),
        idle_service.create_client(clinic_name, "grade", sites=["North"]),
    ):
        assert get_next_visit_id(client) is None
        assert_problem(client.get(f"/grading/{visit['id']}"), 404)
        assert_problem(client.get(f"/grading/images/{visit['images'][0]['id']}"), 404)
        assert_problem(client.put(f"/grading/{visit['id']}/reservation"), 404)
        assert_problem(client.post(f"/grading/{visit['id']}/preview", json=CLEAR_GRADES), 404)
    assert_problem(coordinator.client.get("/grading/next"), 403)
    assert_problem(post_preview(coordinator, visit, **CLEAR_GRADES), 403)

    assert get_next_visit_id(graders[0].client) == visit["id"]
    assert_success(graders[0].post_review(visit, left={"grade": 3}, note="First opinion."))
    assert [get_next_visit_id(grader.client) for grader in graders] == [None, visit["id"], None]
    assert "First opinion." not in graders[1].client.get(f"/grading/{visit['id']}").raise_for_status().text
    preview = assert_success(post_preview(graders[1], visit, **CLEAR_GRADES))
    assert (preview["css_class"], preview["reasons"], preview["requires_note"]) == ("no_referral", [], False)
    assert_problem(post_preview(graders[1], visit, outcome="refer"), 422)


def test_preview_gives_outcome_of_review_and_stores_nothing(clinic_driver, graders):
    clinic_driver.upload_images("P1", "2024-03-01", right=DARK_RESULT, left=SEVERE_RESULT)
    assert_success(graders[0].post_review(clinic_driver.get_visit(), left={"grade": 3}))
    assert_success(
        post_image(
            clinic_driver.client,
            make_dicom(PatientID="P2", AcquisitionDateTime="20240301101500"),
            patient_id="P1",
        )
    )
    visit = clinic_driver.get_visit()
    preview = assert_success(post_preview(graders[1], visit, **CLEAR_GRADES))
    assert (preview["css_class"], preview["requires_note"]) == ("review", True)  # a held image names P1
    assert assert_success(post_preview(graders[1], visit, left={"grade": 0}))["css_class"] == "retake"
    assert_problem(post_preview(graders[1], visit, version=visit["version"] - 1, **CLEAR_GRADES), 409)
    assert clinic_driver.get_visit() == visit

    assert_success(graders[1].post_review(visit, version=visit["version"], note="Artefact.", **CLEAR_GRADES))
    visit = clinic_driver.get_visit()
    assert (visit["outcome"], visit["reasons"], visit["needs_grading"]) == (
        "review",
        preview["reasons"],
        True,
    )
    assert get_next_visit_id(graders[2].client) is None  # another grading cannot release it
