"""The coordinator's lists: their rows, counts, filters and CSV files."""

import codecs
import csv
import html
import io
import re
from datetime import date, timedelta

from tests.support.api_calls import assert_success, build_patient_path
from tests.support.results import DARK_RESULT, MODERATE_RESULT, NORMAL_RESULT, SEVERE_RESULT

COUNTED_PATHS = ("/grading", "/referrals", "/retakes", "/due", "/due-soon")


def format_past_date(age_days):
    return str(date.today() - timedelta(days=age_days))  # noqa: DTZ011 - the clinic has the server's time zone


def read_csv_rows(content):
    assert content.startswith(codecs.BOM_UTF8)
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def list_displayed_ids(client, path, **filters):
    """Return the patient ids of all pages, after comparing them with the CSV file and the count."""
    text = client.get(path, params=filters | {"limit": 2}).raise_for_status().text
    csv_url = html.unescape(re.search(r'href="([^"]+)">This list as CSV', text)[1])
    count_match = re.search(r'aria-current="page">[^<]+<span class="count">(\d+)', text)
    patient_ids = []
    while True:
        patient_ids += re.findall(r'<a class="id" href="[^"]+">([^<]+)', text)
        if not (next_match := re.search(r'href="([^"]+)">Next page', text)):
            break
        text = client.get(html.unescape(next_match[1])).raise_for_status().text
    assert [row["Patient"] for row in read_csv_rows(client.get(csv_url).content)] == patient_ids
    if path in COUNTED_PATHS:
        assert int(count_match[1]) == len(patient_ids)
    return patient_ids


def test_referrals_list_has_both_kinds_with_overdue_first(clinic_driver):
    for patient_id, result, age_days in [
        ("urgent", SEVERE_RESULT, 14),
        ("urgent-late", SEVERE_RESULT, 15),
        ("routine", MODERATE_RESULT, 91),
        ("routine-late", MODERATE_RESULT, 92),
        ("closed", SEVERE_RESULT, 200),
    ]:
        clinic_driver.upload_images(patient_id, format_past_date(age_days), left=result)
    for age_days in (101, 100):
        clinic_driver.upload_images("dark", format_past_date(age_days), left=DARK_RESULT, right=DARK_RESULT)
    assert_success(clinic_driver.post_closure(clinic_driver.get_visit("closed"), reason="attended"))

    client = clinic_driver.client
    expected_ids = ["urgent-late", "routine-late", "dark", "urgent", "routine"]
    assert list_displayed_ids(client, "/referrals") == expected_ids
    rows = read_csv_rows(client.get("/referrals?format=csv").content)
    assert [row["Overdue"] for row in rows] == ["1 day", "1 day", "9 days", "", ""]
    assert assert_success(client.get("/v1/audit"))["items"][0]["action"] == "list.exported"
    assert assert_success(client.get("/v1/statistics"))["total"]["overdue_referrals"] == 3
    assert list_displayed_ids(client, "/referrals", outcome="refer_ungradable") == ["dark"]
    assert list_displayed_ids(client, "/referrals", outcome="retake") == []
    assert list_displayed_ids(client, "/referrals", q="\tLATE\xa0rout") == ["routine-late"]
    assert list_displayed_ids(client, "/grading") == clinic_driver.list_queued_patient_ids()


def test_retakes_list_omits_returned_and_inactive_patients(clinic_driver):
    for patient_id in ("waiting", "returned", "deceased"):
        clinic_driver.upload_images(patient_id, "2023-03-01", left=DARK_RESULT)
    clinic_driver.upload_images("returned", "2024-03-01", left=NORMAL_RESULT, right=NORMAL_RESULT)
    client = clinic_driver.client
    assert_success(client.patch("/v1/patients/deceased/recall", json={"screening_status": "deceased"}))
    assert list_displayed_ids(client, "/retakes") == ["waiting"]

    # Last year's visit is still found after the patient has returned.
    filters = {"q": "returned", "to": "2023-12-31"}
    assert client.get("/", params=filters).headers["location"] == "/visits?q=returned&to=2023-12-31"
    assert list_displayed_ids(client, "/visits", **filters) == ["returned"]
    assert list_displayed_ids(client, "/visits", q="returned") == ["returned"] * 2
    assert list_displayed_ids(client, "/", q="returned") == ["returned"]


def test_due_lists_split_at_today_and_end_after_30_days(admin_client):
    for age_days in (1, 0, -1, -30, -31):
        path = build_patient_path(f"P{age_days}")
        assert_success(admin_client.put(path, json={}))
        assert_success(admin_client.patch(f"{path}/recall", json={"recall_date": format_past_date(age_days)}))
    assert list_displayed_ids(admin_client, "/due") == ["P1", "P0"]
    assert list_displayed_ids(admin_client, "/due-soon") == ["P-1", "P-30"]
    assert list_displayed_ids(admin_client, "/due", **{"from": "2020-01-01"}) == []


def test_lists_hide_first_grading_from_second_grader(clinic_driver, graders):
    assert_success(clinic_driver.client.patch("/v1/policy", json={"second_grading": True}))
    clinic_driver.upload_images("P1", "2024-03-01", right=NORMAL_RESULT, left=NORMAL_RESULT)
    assert_success(graders[0].post_review(clinic_driver.get_visit(), left={"grade": 4}))
    assert list_displayed_ids(graders[0].client, "/referrals") == ["P1"]
    client = graders[1].client
    assert list_displayed_ids(client, "/referrals") == []
    assert list_displayed_ids(client, "/grading", outcome="refer") == []
    assert list_displayed_ids(client, "/grading", outcome="review") == ["P1"]
    [row] = read_csv_rows(client.get("/?format=csv").content)
    assert (row["Outcome"], row["Reviewed"]) == ("Needs review", "No")


def test_lists_and_statistics_apply_site_filter_and_site_limit(admin_client, site_drivers):
    north, south = site_drivers
    north.upload_images("N1", "2024-03-01", left=SEVERE_RESULT)
    south.upload_images("S1", "2024-03-01", left=SEVERE_RESULT)
    south.upload_images("S2", "2024-03-01", left=NORMAL_RESULT, right=NORMAL_RESULT)
    assert list_displayed_ids(admin_client, "/referrals", site="Süd") == ["S1"]
    assert list_displayed_ids(north.client, "/referrals") == ["N1"]
    assert list_displayed_ids(north.client, "/due") == []
    assert north.client.get("/referrals?site=Süd").status_code == 422
    south.upload_images("N1", "2025-03-01", left=NORMAL_RESULT, right=NORMAL_RESULT)
    assert list(assert_success(north.client.get("/v1/statistics"))["by_site"]) == ["North"]
    assert assert_success(admin_client.get("/v1/statistics?site=Süd"))["total"]["visits"] == 3


def test_invalid_filter_is_reported_at_its_field(admin_client):
    for url, expected_fields in {
        "/visits?from=yesterday&outcome=urgent&q=%00": {"from", "outcome", "q"},
        "/due?from=2024-03-02&to=2024-03-01&format=csv": {"to"},
        f"/?q={'x' * 65}": {"q"},
        "/grading?site=Nowhere": {"site"},
        "/statistics?to=2024-02-30&site=%00": {"to", "site"},
    }.items():
        response = admin_client.get(url)
        assert response.status_code == 422, url
        assert set(re.findall(r'id="error-(\w+)"', response.text)) == expected_fields, url
    for url in ("/visits?limit=0", "/visits?cursor=x", "/visits?outcomes=refer"):
        assert admin_client.get(url).json()["code"] == "invalid_input"
