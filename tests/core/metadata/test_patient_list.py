from datetime import date

import pytest

from retina_core.exceptions import InputError
from retina_core.metadata.patient_list import PatientListEntry, read_patient_list
from tests.support.workbooks import encode_workbook

CANONICAL_CSV = (
    "patient_id,birth_date,sex,condition_gout,condition_IGT\n007,1961-05-14,F,1,\nZoë 8,1970-02-03,,no,yes\n"
)
EXPECTED = [
    PatientListEntry("", "007", birth_date=date(1961, 5, 14), sex="female", condition_flags={"gout": True}),
    PatientListEntry("", "Zoë 8", birth_date=date(1970, 2, 3), condition_flags={"gout": False, "IGT": True}),
]
CSV_VARIANTS = {
    "canonical": CANONICAL_CSV,
    "semicolons and title": "Clinic list\n\n" + CANONICAL_CSV.replace(",", ";"),
    "header synonyms": CANONICAL_CSV.replace("patient_id,birth_date,sex", "Hospital No,D.O.B.,Gender"),
    "dmy order": CANONICAL_CSV.replace("1961-05-14", "14/05/1961").replace("1970-02-03", "03/02/1970"),
    "mdy order": CANONICAL_CSV.replace("1961-05-14", "5/14/1961").replace("1970-02-03", "2/3/1970"),
    "no-break spaces": CANONICAL_CSV.replace(" ", "\xa0").replace("007,", "007\xa0,"),
    "decomposed accents": CANONICAL_CSV.replace("ë", "e\u0308"),
    "totals and footnote": CANONICAL_CSV
    + "-----,,,,\nTotal,2,,1,1\nTotal patients: 2\nExported by the clinic\n",
    "repeated header": CANONICAL_CSV + CANONICAL_CSV,
}


def read_entries(content, id_column=None):
    patient_list = read_patient_list(content.encode() if isinstance(content, str) else content, id_column)
    return [entry._replace(source_location="") for entry in patient_list.entries]


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_read_patient_list_accepts_csv_variants(variant):
    assert read_entries(CSV_VARIANTS[variant]) == EXPECTED


def test_read_patient_list_merges_every_sheet():
    content = encode_workbook(
        [["Instructions"]],
        [["MRN", "DOB", "Sex"], ["007", date(1961, 5, 14), "F"], ["Zoë 8", date(1970, 2, 3), "U"]],
        [["condition_gout", "condition_IGT", "MRN"], [1, None, "007"], [False, True, "Zoë 8"]],
    )
    assert read_entries(content) == EXPECTED


def test_read_patient_list_reports_ignored_columns():
    entries, ignored_columns = read_patient_list(b"MRN,Phone,Name,Left eye,GP\n7,555,Jane Doe,Absent,x")
    assert entries == [PatientListEntry("Line 2 of the list", "7", name="Jane Doe", left_eye="absent")]
    assert ignored_columns == ["Phone", "GP"]


def test_read_patient_list_distinguishes_no_conditions_from_unknown():
    entries = read_entries("patient_id,conditions\n1,gout| asthma\n2,None\n3,\n4,unknown")
    assert [entry.conditions for entry in entries] == [("gout", "asthma"), (), None, None]


def test_read_patient_list_uses_chosen_id_column():
    assert read_entries("ID,NHS No,sex\n1,943,m", "NHS No") == [PatientListEntry("", "943", sex="male")]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (CANONICAL_CSV.replace("007", "#REF!"), "Line 2 .*spreadsheet error"),
        (CANONICAL_CSV.replace("007", "unknown"), "Line 2 .*no patient id"),
        (CANONICAL_CSV.replace("1961-05-14", "04/05/1961"), r"Line 2 .*ambiguous.*birth_date \(dd/mm/yyyy"),
        (CANONICAL_CSV.replace("yes", "maybe"), "Line 3 .*condition_IGT: 'maybe'"),
        (CANONICAL_CSV + "007,,M,,", "Line 4 .*another value of sex"),
        ("ID,NHS No,sex\n1,943,m", "'ID', 'NHS No' could each hold"),
        ("patient_id,sex,gender\n", "both denote sex"),
        ('patient_id,sex,notes\n1,f,"open\n2,m,', "Line 2 .*quotation mark"),
        ("patient_id,surname\n1,Doe", "needs a header row"),
        (encode_workbook([["MRN", "sex"]], [["Akte", "sex", "DOB"]]), "sheet 'Sheet2'.*no column patient_id"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "bytes",
)
def test_read_patient_list_rejects_ambiguous_content(content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_entries(content)
