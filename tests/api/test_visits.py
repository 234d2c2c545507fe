"""Visits, reviews, the worklist and biomarker series."""

import csv
import io
from concurrent.futures import ThreadPoolExecutor

from retina_core.result import Scale, Versions
from retina_screening.services.api_keys import create_key
from tests.support.api_calls import assert_problem, assert_success, build_patient_path, get_image, get_report
from tests.support.results import (
    DARK_RESULT,
    DIABETES_LABEL,
    MODERATE_RESULT,
    NORMAL_RESULT,
    SEVERE_RESULT,
    ClinicDriver,
    complete_latest_job,
    make_gradable_result,
    make_ungraded_result,
)


def get_visits(clinic_driver, patient_id="P1"):
    return get_report(clinic_driver.client, patient_id)["visits"]


def get_outcomes(clinic_driver, patient_id="P1"):
    return [(visit["date"], visit["outcome"]) for visit in get_visits(clinic_driver, patient_id)]


def reanalyze_image(clinic_driver, image_id, result=None):
    assert_success(clinic_driver.client.post(f"/v1/images/{image_id}/analyses"))
    if result:
        complete_latest_job(clinic_driver.context, image_id, result)


def test_retake_within_30_days_joins_visit(clinic_driver):
    for patient_id, capture_date in (("P1", "2024-03-31"), ("P2", "2024-04-01")):
        clinic_driver.upload_images(patient_id, "2024-03-01", left=NORMAL_RESULT, right=DARK_RESULT)
        clinic_driver.upload_images(patient_id, capture_date, right=NORMAL_RESULT)
    [visit] = get_visits(clinic_driver)
    assert (visit["outcome"], visit["retake_date"], len(visit["images"])) == ("no_referral", "2024-03-31", 3)
    assert get_outcomes(clinic_driver, "P2") == [("2024-04-01", "retake"), ("2024-03-01", "retake")]

    reanalyze_image(clinic_driver, visit["images"][0]["id"])
    assert get_outcomes(clinic_driver) == [("2024-03-01", "pending")]


def test_retake_requires_colour_image_and_retake_outcome(clinic_driver):
    clinic_driver.upload_images("P1", "2024-03-01", left=NORMAL_RESULT, right=NORMAL_RESULT)
    clinic_driver.upload_images("P1", "2024-03-02", left=NORMAL_RESULT)
    clinic_driver.upload_images("P1", "2024-03-03", right=make_ungraded_result("analysed", "slo"))
    assert [outcome for _, outcome in get_outcomes(clinic_driver)] == [
        "not_screened",
        "retake",
        "no_referral",
    ]


def test_failed_retake_refers_until_gradable_image_is_uploaded(clinic_driver):
    clinic_driver.upload_images("P1", "2024-03-01", left=NORMAL_RESULT, right=DARK_RESULT)
    clinic_driver.upload_images("P1", "2024-03-08", right=DARK_RESULT)
    assert clinic_driver.list_patient_ids(outcome="refer_ungradable") == ["P1"]
    clinic_driver.upload_images("P1", "2024-03-08", right=NORMAL_RESULT)
    assert clinic_driver.list_patient_ids(outcome="no_referral") == ["P1"]


def test_eye_state_changes_outcome(clinic_driver):
    clinic_driver.upload_images("P1", "2024-03-01", left=NORMAL_RESULT)
    for state, outcome in (
        ("absent", "no_referral"),
        (None, "retake"),
        ("unphotographable", "refer_ungradable"),
    ):
        record = {"right_eye": state, "right_eye_since": "2020-01-01" if state == "absent" else None}
        assert_success(clinic_driver.client.put("/v1/patients/P1", json=record))
        assert clinic_driver.list_patient_ids(outcome=outcome) == ["P1"] and get_outcomes(clinic_driver) == [
            ("2024-03-01", outcome)
        ]
    assert_success(
        clinic_driver.client.put(
            "/v1/patients/P2", json={"right_eye": "unphotographable", "left_eye": "absent"}
        )
    )
    assert clinic_driver.list_patient_ids(outcome="refer_ungradable") == ["P1", "P2"]


def test_referral_stays_open_until_closed(clinic_driver):
    image_id, _ = clinic_driver.upload_images("P1", "2024-03-01", left=SEVERE_RESULT, right=MODERATE_RESULT)
    assert len(clinic_driver.get_worklist()[0]["reasons"]) == 2
    clinic_driver.upload_images("P1", "2025-03-01", left=NORMAL_RESULT, right=NORMAL_RESULT)
    reanalyze_image(clinic_driver, image_id, NORMAL_RESULT)
    [entry] = clinic_driver.get_worklist(outcome="refer")
    newest_visit, referred_visit = get_visits(clinic_driver)
    assert (entry["visit_id"], entry["urgent"], referred_visit["machine"]["urgent"]) == (
        referred_visit["id"],
        True,
        False,
    )
    page = clinic_driver.client.get("/v1/patients/P1/report", headers={"Accept": "text/html"}).text
    assert "urgent referral from the" in page

    assert_success(clinic_driver.post_review(newest_visit, closed=True))
    assert assert_success(clinic_driver.post_review(referred_visit, note="Letter sent."))["urgent"]
    assert clinic_driver.list_patient_ids(outcome="refer") == ["P1"]
    assert_success(clinic_driver.post_review(referred_visit, closed=True))
    assert_success(clinic_driver.post_review(referred_visit, note="Seen in the eye clinic."))
    reanalyze_image(clinic_driver, image_id, SEVERE_RESULT)
    assert [(entry["outcome"], entry["date"]) for entry in clinic_driver.get_worklist()] == [
        ("no_referral", "2025-03-01")
    ]


def test_review_survives_reanalysis_but_not_new_image(clinic_driver):
    image_id, _ = clinic_driver.upload_images("P1", "2024-03-01", left=MODERATE_RESULT, right=NORMAL_RESULT)
    [visit] = get_visits(clinic_driver)
    first_review = assert_success(
        clinic_driver.post_review(visit, outcome="no_referral", note="Drusen.", reviewer="Grader 4")
    )
    reanalyze_image(clinic_driver, image_id, SEVERE_RESULT)
    [visit] = get_visits(clinic_driver)
    assert (visit["outcome"], visit["machine"]["outcome"], visit["reviews"]) == (
        "no_referral",
        "refer",
        [first_review],
    )
    assert (
        clinic_driver.list_patient_ids(outcome="refer")
        == clinic_driver.list_patient_ids(unreviewed=True)
        == []
    )

    viewed_ids = [image["id"] for image in visit["images"]]
    clinic_driver.upload_images("P1", "2024-03-01", right=MODERATE_RESULT)
    assert clinic_driver.list_patient_ids(outcome="refer", unreviewed=True) == ["P1"]
    assert_problem(clinic_driver.post_review(visit, outcome="no_referral", image_ids=viewed_ids), 409)
    second_review = assert_success(clinic_driver.post_review(visit, closed=True))
    assert get_visits(clinic_driver)[0]["reviews"] == [first_review, second_review]
    assert clinic_driver.list_patient_ids(outcome="refer") == [] and clinic_driver.list_patient_ids(
        outcome="refer", closed=True
    ) == ["P1"]


def test_reviewed_visit_stays_merged_with_requested_retake(clinic_driver):
    clinic_driver.upload_images("P1", "2024-03-01", left=NORMAL_RESULT, right=NORMAL_RESULT)
    assert_success(clinic_driver.post_review(get_visits(clinic_driver)[0], outcome="retake"))
    clinic_driver.upload_images("P1", "2024-03-10", right=NORMAL_RESULT)
    assert get_outcomes(clinic_driver) == [("2024-03-01", "refer_ungradable")]
    clinic_driver.upload_images("P1", "2024-03-10", left=NORMAL_RESULT)
    assert get_outcomes(clinic_driver) == [("2024-03-01", "no_referral")]
    assert_success(clinic_driver.post_review(get_visits(clinic_driver)[0], outcome="refer", urgent=True))
    assert (
        get_outcomes(clinic_driver) == [("2024-03-01", "refer")] and clinic_driver.get_worklist()[0]["urgent"]
    )


def test_reassigned_image_moves_finding_and_invalidates_clearance(clinic_driver):
    [misassigned_id] = clinic_driver.upload_images("P1", "2024-03-01", left=MODERATE_RESULT)
    normal_ids = clinic_driver.upload_images("P3", "2024-03-02", left=NORMAL_RESULT, right=NORMAL_RESULT)
    assert_success(clinic_driver.post_review(get_visits(clinic_driver, "P3")[0]))
    for image_id in (misassigned_id, *normal_ids):
        assert_success(clinic_driver.client.patch(f"/v1/images/{image_id}", json={"patient_id": "P2"}))
    assert get_outcomes(clinic_driver, "P3") == [("2024-03-02", "not_screened")]
    assert_problem(clinic_driver.client.get("/v1/patients/P1"), 404)
    assert clinic_driver.list_patient_ids(outcome="refer") == ["P2"]


def test_create_review_rejects_invalid_input(clinic_driver):
    clinic_driver.upload_images("P1", "2024-03-01", left=make_gradable_result(other_disease=True))
    [visit] = get_visits(clinic_driver)
    for fields in (
        {},
        {"outcome": "healthy"},
        {"outcome": "retake", "urgent": True},
        {"outcome": "refer", "note": "\0"},
        {"outcome": "refer", "recall_date": "2024-02-01"},
        {"outcome": "refer", "close": True},
    ):
        assert_problem(clinic_driver.post_review(visit, **fields), 422)
    assert_problem(clinic_driver.post_review({"id": visit["id"] + "2"}, outcome="refer"), 404)
    clinic_driver.upload_images("P1", "2025-03-01", left=NORMAL_RESULT, right=NORMAL_RESULT)
    assert (
        clinic_driver.list_patient_ids(outcome="review") == ["P1"]
        and not get_visits(clinic_driver)[1]["reviews"]
    )


def test_concurrent_completions_leave_no_pending_entry(clinic_driver):
    image_ids = [
        image_id
        for index in range(6)
        for image_id in clinic_driver.upload_images(f"P{index}", "2024-03-01", left=None, right=None)
    ]
    assert len(clinic_driver.list_patient_ids(outcome="pending")) == 6
    with ThreadPoolExecutor(6) as pool:
        list(
            pool.map(
                lambda image_id: complete_latest_job(clinic_driver.context, image_id, NORMAL_RESULT),
                image_ids,
            )
        )
    assert len(clinic_driver.list_patient_ids(outcome="no_referral")) == 6


def test_worklist_orders_filters_paginates_and_exports(clinic_driver, idle_service, clinic_name):
    van_driver = ClinicDriver(
        idle_service,
        idle_service.create_client(
            key=create_key(clinic_driver.context.database, clinic_name, "upload", "Van 2")
        ),
    )
    clinic_driver.upload_images("clear", "2024-01-01", left=NORMAL_RESULT, right=NORMAL_RESULT)
    van_driver.upload_images("=1+1", "2024-02-01", left=DARK_RESULT)
    clinic_driver.upload_images("later", "2024-04-01", left=MODERATE_RESULT)
    van_driver.upload_images("earlier", "2024-03-01", left=MODERATE_RESULT)
    clinic_driver.upload_images("urgent", "2024-05-01", left=SEVERE_RESULT)
    assert_success(clinic_driver.client.put("/v1/patients/new", json={}))
    expected_ids = ["urgent", "earlier", "later", "=1+1", "clear", "new"]

    paged_ids, cursor = [], ""
    while cursor is not None:
        page = assert_success(clinic_driver.client.get("/v1/patients", params={"limit": 2, "cursor": cursor}))
        paged_ids, cursor = paged_ids + [entry["patient_id"] for entry in page["items"]], page["next_cursor"]
    assert paged_ids == expected_ids
    assert (
        clinic_driver.list_patient_ids(site="Van 2")
        == clinic_driver.list_patient_ids(**{"from": "2024-02-01", "to": "2024-03-01"})
        == ["earlier", "=1+1"]
    )
    assert (
        clinic_driver.list_patient_ids(patient_id="=1+1") == ["=1+1"]
        and clinic_driver.list_patient_ids(patient_id="%") == []
    )
    for invalid_query in (
        {"outcom": "refer"},
        {"cursor": "x"},
        {"site": "\0"},
        {"from": "2024-02-02", "to": "2024-02-01"},
    ):
        assert_problem(clinic_driver.client.get("/v1/patients", params=invalid_query), 422)
    csv_text = clinic_driver.client.get(
        "/v1/patients", params={"limit": 1}, headers={"Accept": "text/csv"}
    ).text
    assert [row["patient_id"] for row in csv.DictReader(io.StringIO(csv_text))] == [
        name.replace("=", "'=") for name in expected_ids
    ]

    assert_success(clinic_driver.post_review(get_visits(clinic_driver, "clear")[0], recall_date="2025-01-01"))
    assert_success(clinic_driver.post_review(get_visits(clinic_driver, "later")[0], recall_date="2999-01-01"))
    assert clinic_driver.list_patient_ids(due=True) == [
        "=1+1",
        "clear",
        "new",
    ] and clinic_driver.list_patient_ids(unreviewed=True) == [
        "urgent",
        "earlier",
        "=1+1",
    ]
    clinic_driver.upload_images("clear", "2025-01-09", left=None)
    assert clinic_driver.list_patient_ids(due=True) == ["=1+1", "new"]


def test_diabetes_estimate_is_averaged_and_hidden_for_diabetic_patient(clinic_driver):
    clinic_driver.upload_images(
        "P1", "2024-03-01", left=make_gradable_result(diabetes=0.9), right=make_gradable_result(diabetes=0.7)
    )
    [visit] = get_visits(clinic_driver)
    assert visit["outcome"] == "no_referral"
    assert visit["diabetes"] == {"score": 0.8, "trained_on": DIABETES_LABEL, "prevalence": 0.2, "images": 2}
    page = clinic_driver.client.get("/v1/patients/P1/report", headers={"Accept": "text/html"}).text
    assert "80%" in page and "not diabetes status" in page and "healthy" not in page.lower()
    assert_success(clinic_driver.client.put("/v1/patients/P1", json={"conditions": ["Type 2 diabetes"]}))
    page = clinic_driver.client.get("/v1/patients/P1/report", headers={"Accept": "text/html"}).text
    assert get_visits(clinic_driver)[0]["diabetes"] is None and "estimate of diabetes" not in page


def test_series_groups_values_by_measurement_conditions(clinic_driver):
    differing_conditions = [
        {"modality": "slo"},
        {"field": "disc"},
        {"scale": Scale(microns_per_pixel=7, source="anatomy")},
        {"versions": Versions(pipeline="2")},
        {"versions": Versions(pipeline="1", models={"vessels": "new"})},
    ]
    clinic_driver.upload_images(
        "a/b",
        "2022-01-01",
        left=make_gradable_result(biomarkers={"crae": 140.0, "avr": None}),
        right=NORMAL_RESULT,
    )
    clinic_driver.upload_images(
        "a/b", "2020-01-01", left=NORMAL_RESULT, right=make_gradable_result(eye_disagrees=True)
    )
    for fields in differing_conditions:
        clinic_driver.upload_images("a/b", "2021-01-01", left=make_gradable_result(**fields))

    def get_series_values(**filters):
        all_series = assert_success(
            clinic_driver.client.get(build_patient_path("a/b") + "/biomarkers", params=filters)
        )["series"]
        return [[point["value"] for point in series["points"]] for series in all_series]

    assert get_series_values(name="crae", eye="left") == [[150, 140]] + [[150]] * len(differing_conditions)
    assert get_series_values(eye="OD") == [[150], [0.7]]
    assert get_series_values(name=["crae", "avr"], eye="left", **{"from": "2021-06-01"}) == [[140]]
    assert "not a biomarker" in assert_problem(
        clinic_driver.client.get(build_patient_path("a/b") + "/biomarkers?name=x"), 422
    )
    page = clinic_driver.client.get(
        build_patient_path("a/b") + "/report", headers={"Accept": "text/html"}
    ).text
    assert page.count("<polyline") == 2 * (2 + len(differing_conditions))


def test_list_visits_filters_paginates_and_exports(idle_service, clinic_name, clinic_driver):
    camera = ClinicDriver(idle_service, idle_service.create_client(clinic_name, "upload", sites=["North"]))
    clinic_driver.upload_images("=P1", "2023-03-01", left=NORMAL_RESULT, right=NORMAL_RESULT)
    camera.upload_images("=P1", "2024-03-01", left=DARK_RESULT)
    clinic_driver.upload_images("P2", "2024-05-01", left=MODERATE_RESULT)
    clinic_driver.upload_images("P3", "2024-04-01", left=MODERATE_RESULT)
    visits = clinic_driver.list_visits()
    assert [visit["date"] for visit in visits] == ["2024-04-01", "2024-05-01", "2024-03-01", "2023-03-01"]
    assert clinic_driver.list_visits(outcome=["retake", "refer"]) == visits[:3]
    assert clinic_driver.list_visits(needs_grading=True) == visits[:2]
    assert (
        clinic_driver.list_visits(needs_grading=False)
        == clinic_driver.list_visits(patient_id="=P1")
        == visits[2:]
    )
    assert clinic_driver.list_visits(site="North") == [visits[2]]
    assert clinic_driver.list_visits(**{"from": "2024-03-02", "to": "2024-04-01"}) == visits[:1]
    cursor = assert_success(clinic_driver.client.get("/v1/visits?limit=1"))["next_cursor"]
    assert clinic_driver.list_visits(cursor=cursor) == visits[1:]
    rows = list(csv.DictReader(io.StringIO(clinic_driver.client.get("/v1/visits?format=csv&limit=1").text)))
    assert [row["patient_id"] for row in rows] == ["P3", "P2", "'=P1", "'=P1"]
    for query in ("outcome=healthy", "cursor=x", "unreviewed=true"):
        assert_problem(clinic_driver.client.get(f"/v1/visits?{query}"), 422)


def test_visit_status_tells_upload_key_what_each_eye_lacks(clinic_driver, idle_service, clinic_name):
    camera = ClinicDriver.create_user(idle_service, clinic_name, "upload", "Van 2")
    for patient_id, fields in {"P1": {}, "P2": {"grade": 4}, "P3": {"other_disease": True}}.items():
        [image_id] = camera.upload_images(patient_id, "2024-03-01", left=make_gradable_result(**fields))
        for result, expected in (
            (make_gradable_result(macular_grade=None), ("retake", None, "The macula")),
            (NORMAL_RESULT, ("complete", None, None)),
            (None, ("waiting", None, None)),
        ):
            camera.upload_images(patient_id, "2024-03-01", right=result)
            state, left, right = get_image(camera.client, image_id)["visit_status"].values()
            assert (state, left, right and right[:10]) == expected
