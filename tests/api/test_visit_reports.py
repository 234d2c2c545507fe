"""The PDF report of a visit."""

import subprocess
import sys
from contextlib import closing
from urllib.parse import unquote

import pypdfium2
import pytest

from retina_api.pdf.fonts import FONT_FILES, escape_missing_glyphs, load_fonts
from tests.support.api_calls import (
    SAMPLE_JPEG,
    assert_problem,
    assert_success,
    build_patient_path,
    get_report,
)
from tests.support.results import DARK_RESULT, NORMAL_RESULT, SEVERE_RESULT, complete_latest_job

sqlite_only = pytest.mark.parametrize("database_backend", ["sqlite"], indirect=True)


def upload_previews(driver, patient_id, **results_by_eye):
    image_ids = driver.upload_images(patient_id, "2024-03-01", **dict.fromkeys(results_by_eye))
    for image_id, result in zip(image_ids, results_by_eye.values(), strict=True):
        complete_latest_job(driver.context, image_id, result, {"preview.jpg": SAMPLE_JPEG})


def request_pdf(driver, visit, accept="application/pdf", **parameters):
    return driver.client.get(
        f"/v1/visits/{visit['id']}/report", params=parameters, headers={"Accept": accept}
    )


def read_pages(response):
    """Return the text of each page, with its whitespace normalized."""
    assert response.headers["content-type"] == "application/pdf", response.text
    with closing(pypdfium2.PdfDocument(response.content)) as document:
        return [" ".join(page.get_textpage().get_text_bounded().split()) for page in document]


@pytest.mark.parametrize(("paper", "expected_size"), [("a4", (595, 842)), ("letter", (612, 792))])
def test_pdf_shows_decision_and_most_serious_image_of_each_eye_first(clinic_driver, paper, expected_size):
    upload_previews(clinic_driver, "P1", right=NORMAL_RESULT, left=NORMAL_RESULT)
    upload_previews(clinic_driver, "P1", right=NORMAL_RESULT, left=SEVERE_RESULT)
    response = request_pdf(clinic_driver, clinic_driver.get_visit(), paper=paper)
    first_page, second_page = read_pages(response)
    assert "Refer urgently to an eye specialist" in first_page and "No grader has reviewed" in first_page
    right_panel, left_panel = first_page.partition("Right eye")[2].split("Left eye")
    assert "Grade 0" in right_panel and "Grade 3, severe" in left_panel
    assert "Patient P1" in first_page and "Patient P1" in second_page and "Page 2 of 2" in second_page
    with closing(pypdfium2.PdfDocument(response.content)) as document:
        assert document[0].get_size() == pytest.approx(expected_size, abs=1)
        image_type = pypdfium2.raw.FPDF_PAGEOBJ_IMAGE
        assert [len(list(page.get_objects([image_type]))) for page in document] == [2, 2]
    entry = assert_success(clinic_driver.client.get("/v1/audit"))["items"][0]
    assert (entry["action"], entry["patient_id"]) == ("patient.read", "P1")
    assert entry["changes"]["route"] == "/v1/visits/{visit_id}/report"


@sqlite_only
def test_pdf_has_two_pages_and_states_omissions_for_oversized_visit(clinic_driver, graders):
    patient_id = "W" * 64
    record = {"name": "Ж" * 64, "conditions": [f"{index} {'condition ' * 5}" for index in range(20)]}
    assert_success(clinic_driver.client.put(build_patient_path(patient_id), json=record))
    warned_result = SEVERE_RESULT.model_copy(update={"warnings": ["A long warning. " * 25] * 3})
    for _ in range(4):
        upload_previews(clinic_driver, patient_id, right=warned_result, left=warned_result)
    for index in range(5):
        visit = clinic_driver.get_visit(patient_id)
        assert_success(graders[0].post_review(visit, left={"grade": 4}, note=f"{index}\n" * 2000))
    first_page, second_page = read_pages(request_pdf(clinic_driver, visit, paper="letter"))
    assert all(patient_id in page.replace(" ", "") for page in (first_page, second_page))
    assert "Grader Grade 4" in first_page and first_page.count("Other disease (software)") == 2
    assert second_page.count("And 2 more in the online report.") == 2
    assert "continued in the online report" in second_page and "Referrals, newest first" in second_page


@sqlite_only
@pytest.mark.parametrize(
    ("patient_id", "expected_text", "expected_name"),
    [
        ("007/Zoë", "007/Zoë", "007%2FZoë"),
        ("患者-한-Ж1", "患者-한-Ж1", "患者-한-Ж1"),
        ('#panic() *a* "$x$"', '#panic() *a* "$x$"', "#panic() %2Aa%2A %22$x$%22"),
        ("ሀ1", "[U+1200]1", "ሀ1"),
    ],
)
def test_pdf_preserves_patient_id(clinic_driver, patient_id, expected_text, expected_name):
    upload_previews(clinic_driver, patient_id, right=NORMAL_RESULT)
    response = request_pdf(clinic_driver, clinic_driver.get_visit(patient_id))
    for page in read_pages(response):
        assert f"Patient {expected_text} Clinic" in page
        assert ("Unicode code points" in page) == (expected_text != patient_id)
    file_name = unquote(response.headers["content-disposition"].partition("filename*=UTF-8''")[2])
    assert file_name == f"retinal-report_{expected_name}_2024-03-01.pdf"


@sqlite_only
def test_pdf_never_reports_unseen_eye_as_free_of_disease(clinic_driver, graders):
    clinic_driver.upload_images("P1", "2024-03-01", right=NORMAL_RESULT)
    assert_success(graders[0].post_review(clinic_driver.get_visit(), right={"grade": "ungradable"}))
    first_page = read_pages(request_pdf(clinic_driver, clinic_driver.get_visit()))[0]
    assert "Grader Ungradable" in first_page and "This eye was not assessed." in first_page
    assert "none found" not in first_page and "Not suspected" not in first_page


@sqlite_only
def test_pdf_names_open_referral_and_later_visit(clinic_driver):
    clinic_driver.upload_images("P1", "2023-03-01", right=SEVERE_RESULT, left=DARK_RESULT)
    clinic_driver.upload_images("P1", "2024-03-01", right=NORMAL_RESULT, left=NORMAL_RESULT)
    newer_page, older_page = (
        read_pages(request_pdf(clinic_driver, visit))[0]
        for visit in get_report(clinic_driver.client, "P1")["visits"]
    )
    assert "The urgent referral from the visit of 1 Mar 2023 is still open." in newer_page
    assert "This is not the latest visit." in older_page and "Not fully assessed. Too dark." in older_page


@sqlite_only
def test_pdf_hides_first_grading_from_second_grader(clinic_driver, graders):
    assert_success(clinic_driver.client.patch("/v1/policy", json={"second_grading": True}))
    clinic_driver.upload_images("P1", "2024-03-01", right=NORMAL_RESULT, left=NORMAL_RESULT)
    visit = clinic_driver.get_visit()
    assert_success(graders[0].post_review(visit, left={"grade": 4}, note="New vessels."))
    first_text, second_text = (" ".join(read_pages(request_pdf(grader, visit))) for grader in graders[:2])
    for text in ("Refer urgently", "grade 4", "New vessels."):
        assert text in first_text and text not in second_text


@sqlite_only
def test_report_route_negotiates_media_type(clinic_driver):
    clinic_driver.upload_images("P1", "2024-03-01", right=None)
    visit = clinic_driver.get_visit()
    for accept in ("", "*/*", "Application/PDF", "text/html,*/*;q=0.8"):
        assert "Analysis in progress" in read_pages(request_pdf(clinic_driver, visit, accept))[0]
    for accept in ("application/json", "application/pdf;q=0", "pdf"):
        response = request_pdf(clinic_driver, visit, accept)
        assert "application/pdf" in assert_problem(response, 406)
        assert response.json()["code"] == "not_acceptable"
    assert "paper" in assert_problem(request_pdf(clinic_driver, visit, paper="a5"), 422)


def test_fonts_cover_documented_scripts():
    assert set(load_fonts().families()) >= set(FONT_FILES)
    text = "Nguyễn Ελένη Иван محمد דוד Արամ ნინო सीता রহিম தமிழ் తెలుగు สมชาย ສົມ សុខ 张伟 さくら 김민준"
    assert escape_missing_glyphs(text) == text


def test_pdf_libraries_load_no_numpy():
    script = (
        "import sys, retina_api.app; from retina_api.pdf import fonts;"
        "fonts.load_fonts(); fonts.escape_missing_glyphs('a'); sys.exit('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
