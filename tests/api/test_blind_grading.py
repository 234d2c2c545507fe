"""Nothing that a second grader can read depends on the first grading."""

import re

import pypdfium2

from tests.support.api_calls import assert_problem, assert_success
from tests.support.results import NORMAL_RESULT

# UUIDs, times, version numbers, and the PDF within the FHIR Bundle.
VOLATILE_PATTERN = re.compile(r"presentedForm.*?\]|[0-9a-f-]{32,}|\d\d:\d\d[\d:.]*|version(Id)?\W+\d+")


def read_views(client, visit_id, image_id):
    """Return the text of each page and resource that shows the visit, without ids and times."""
    paths = [
        *("/", "/grading", "/referrals", "/retakes", "/due", "/visits", "/upload/cards"),
        *("/v1/visits", "/v1/visits?closed=true", "/v1/visits?closed=false"),
        *("/v1/patients", "/v1/statistics", "/v1/patients/P1/history"),
        *("/v1/patients/P1/report", f"/v1/images/{image_id}", f"/grading/{visit_id}"),
    ]
    texts = {path: client.get(path).raise_for_status().text for path in paths}
    texts["report page"] = client.get("/v1/patients/P1/report", headers={"Accept": "text/html"}).text
    report_path = f"/v1/visits/{visit_id}/report"
    texts["FHIR"] = client.get(report_path, headers={"Accept": "application/fhir+json"}).text
    with pypdfium2.PdfDocument(client.get(report_path).content) as document:
        texts["PDF"] = "".join(page.get_textpage().get_text_range() for page in document)
    return {name: VOLATILE_PATTERN.sub("", text) for name, text in texts.items()}


def test_views_of_second_grader_do_not_depend_on_first_grading(clinic_driver, graders):
    first_grader, second_grader, _ = graders
    policy = {"second_grading": True, "sample_fraction": 1}
    assert_success(clinic_driver.client.patch("/v1/policy", json=policy))
    image_id, _ = second_grader.upload_images("P1", "2024-03-01", right=NORMAL_RESULT, left=NORMAL_RESULT)
    visit = first_grader.get_visit()
    assert_success(first_grader.post_review(visit, right={"grade": 0}, left={"grade": 0}))
    expected_views = read_views(second_grader.client, visit["id"], image_id)

    review = {"right": {"grade": "ungradable"}, "left": {"grade": 4}, "recall_date": "2024-04-01"}
    assert_success(first_grader.post_review(visit, **review, note="New vessels."))
    assert_success(clinic_driver.post_closure(visit, reason="attended"))
    preview_path = f"/grading/{visit['id']}/preview"
    assert_problem(second_grader.client.post(preview_path, json={"right": {"grade": 0}}), 422)
    preview = second_grader.client.post(preview_path, json={"right": {"grade": 0}, "left": {"grade": 0}})
    assert (assert_success(preview)["css_class"], preview.json()["requires_note"]) == ("no_referral", False)
    for name, text in read_views(second_grader.client, visit["id"], image_id).items():
        assert text == expected_views[name], name

    assert_success(second_grader.post_review(visit, right=review["right"], left=review["left"]))
    [entry] = second_grader.get_worklist()
    assert (entry["outcome"], entry["recall_date"]) == ("refer", "2024-04-01")
    image = assert_success(second_grader.client.get(f"/v1/images/{image_id}"))
    assert image["visit_status"]["right"] == "A grader could not grade the picture."
