"""Import of patient lists."""

import io
from datetime import date
from uuid import uuid4

import openpyxl

from tests.support.api_calls import assert_problem, assert_success, build_patient_path, post_patient_list


def test_import_patients_reads_csv_and_xlsx(admin_client):
    assert_success(admin_client.put("/v1/patients/007", json={"sex": "F"}))
    text = (
        "MRN;Date of birth;Sex;Conditions;condition_IGT\n007;1960-02-29;;gout|asthma;1\nZoë;;m;;no\nP3;;;;\n"
    )
    assert assert_success(post_patient_list(admin_client, text.encode())) == {
        "patients": 3,
        "ignored_columns": [],
        "skipped_lines": [],
    }
    records = [assert_success(admin_client.get(build_patient_path(name))) for name in ("007", "Zoë", "P3")]
    assert [(record["birth_date"], record["sex"], record["conditions"]) for record in records] == [
        ("1960-02-29", "female", ["gout", "asthma", "IGT"]),
        (None, "male", []),
        (None, None, None),
    ]
    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    workbook.active.append(["Patient ID", "DOB", "Left eye"])
    workbook.active.append(["P3", date(1971, 1, 2), "absent"])
    workbook.save(buffer)
    assert_success(post_patient_list(admin_client, buffer.getvalue()))
    assert (
        assert_success(admin_client.get("/v1/patients/P3")).items()
        >= {"birth_date": "1971-01-02", "left_eye": "absent"}.items()
    )


def test_import_patients_rejects_list_with_invalid_row(admin_client):
    expected_errors = {
        "patient_id,birth_date\nP1,1960-01-01\nP2,03/04/1960\n": "Line 3",
        "patient_id,sex\nP1,f\nP1,m\n": "earlier line",
        "patient_id,sex\nP1,f\n,m\n": "no patient id",
        "patient_id,conditions\nP1,gout,asthma\n": "misaligned",
        "patient_id,condition_gout\nP1,maybe\n": "'maybe'",
        "patient_id,sex\nP1,f\n#REF!,m\n": "spreadsheet error",
        "patient_id,left_eye\nP1,missing\n": "Line 2 of the list: left_eye",
        "": "header row",
    }
    for text, expected_error in expected_errors.items():
        assert expected_error in assert_problem(post_patient_list(admin_client, text.encode()), 422)
    assert assert_success(admin_client.get("/v1/patients"))["items"] == []


def test_import_patients_reads_workbook_as_saved_by_users(admin_client):
    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in (
        ["Diabetes register"],
        [],
        ["Patient ID", "Name", "DOB", "Phone"],
        ["P1\xa0", "Jane\xa0Doe", "14/05/1961", "555"],
        ["Total", 1],
    ):
        workbook.active.append(row)
    second_sheet = workbook.create_sheet()
    second_sheet.append(["Patient ID", "Sex"])
    second_sheet.append(["P2", "M"])
    workbook.save(buffer)
    result = assert_success(post_patient_list(admin_client, buffer.getvalue()))
    assert (result["patients"], result["ignored_columns"]) == (2, ["Phone"])
    record = assert_success(admin_client.get("/v1/patients/P1"))
    assert (record["name"], record["birth_date"]) == ("Jane Doe", "1961-05-14")
    assert assert_success(admin_client.get("/v1/patients/P2"))["sex"] == "male"


def test_import_patients_changes_only_flagged_conditions(admin_client):
    assert_success(admin_client.put("/v1/patients/P1", json={"conditions": ["T2DM", "gout", "asthma"]}))
    text = "patient_id,condition_gout,condition_type_2_diabetes,condition_IGT\nP1,,0,1\n"
    assert_success(post_patient_list(admin_client, text.encode()))
    assert assert_success(admin_client.get("/v1/patients/P1"))["conditions"] == ["gout", "asthma", "IGT"]


def test_import_patients_stores_same_rows_as_single_requests(idle_service, admin_client):
    def read_state(client):
        audit_entries = assert_success(client.get("/v1/audit?patient_id=É1"))["items"]
        return (
            assert_success(client.get(build_patient_path("É1"))),
            assert_success(client.get("/v1/patients?q=zoe e1"))["items"],
            [(entry["action"], entry["changes"]) for entry in audit_entries],
        )

    other_client = idle_service.create_client(f"Clinic {uuid4()}")
    for name in ("Zoë", "Zoë", "Zoë Ng"):  # created, unchanged, changed
        text = f"patient_id,name,birth_date,sex,conditions\nÉ1,{name},1960-02-29,,gout\n"
        assert assert_success(post_patient_list(admin_client, text.encode()))["patients"] == 1
        record = {"name": name, "birth_date": "1960-02-29", "conditions": ["gout"]}
        assert_success(other_client.put(build_patient_path("É1"), json=record))
        assert read_state(admin_client) == read_state(other_client)
    _, entries, audit_entries = read_state(admin_client)
    assert len(entries) == 1
    assert [action for action, _ in audit_entries] == ["patient.changed", "patient.read", "patient.created"]
