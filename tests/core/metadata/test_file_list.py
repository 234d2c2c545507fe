from datetime import date, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retina_core.exceptions import InputError
from retina_core.metadata.fields import ImageMetadata
from retina_core.metadata.file_list import read_file_list
from tests.support.workbooks import encode_workbook

HEADER = ["file", "patient_id", "eye", "date"]
CANONICAL_CSV = "file,patient_id,eye,date\na.jpg,00123,right,2024-03-05\nb.jpg,Zoë-7,left,2024-03-25\n"
EXPECTED = {
    "a.jpg": ImageMetadata("00123", "right", datetime.fromisoformat("2024-03-05")),
    "b.jpg": ImageMetadata("Zoë-7", "left", datetime.fromisoformat("2024-03-25")),
}
CSV_VARIANTS = {
    "canonical": CANONICAL_CSV,
    "byte-order mark and CRLF": "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
    "CR line endings": CANONICAL_CSV.replace("\n", "\r"),
    "semicolons": CANONICAL_CSV.replace(",", ";"),
    "a sep line": "sep=;\n" + CANONICAL_CSV.replace(",", ";"),
    "decomposed accents": CANONICAL_CSV.replace("ë", "e\u0308"),
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "spaces": CANONICAL_CSV.replace(",", " , "),
    "title and blank rows": "Van 2, north\n\n,,,\n"
    + CANONICAL_CSV.replace("\nb", "\n,,,\n\nb")
    + "Total,2,,\n",
    "header synonyms": CANONICAL_CSV.replace(
        "file,patient_id,eye,date", "File Name,PATIENT ID,Eye (L/R),Exam date"
    ),
    "eye synonyms": CANONICAL_CSV.replace("right", "OD").replace("left", "le"),
    "dmy order": CANONICAL_CSV.replace("2024-03-05", "05/03/2024").replace("2024-03-25", "25/03/2024"),
    "mdy order": CANONICAL_CSV.replace("2024-03-05", "3/5/2024").replace("2024-03-25", "3/25/2024"),
    "order in the header": CANONICAL_CSV.replace("date", "Date (DD/MM/YY)").replace("2024-03-05", "05/03/24"),
    "zeros kept by a formula": CANONICAL_CSV.replace("00123", '="00123"'),
    "zeros kept by an apostrophe": CANONICAL_CSV.replace("00123", "'00123"),
    "repeated header and line": CANONICAL_CSV + CANONICAL_CSV,
    "patient without an image": CANONICAL_CSV + ",555,,\n",
    "no extension, other case": CANONICAL_CSV.replace("a.jpg", "A").replace("b.jpg", "B.JPG"),
    "Windows paths": CANONICAL_CSV.replace("a.jpg", r"C:\Export\a.jpg").replace("b.jpg", r".\b.jpg"),
    "more columns": (
        'No.,DOB,eye,notes,MRN,date,image\n1,1957-04-12,R,"small pupil,\nretaken",00123,2024-03-05,a.jpg\n'
        "2,1960-01-01,L,,Zoë-7,2024-03-25,b.jpg"
    ),
}


def read_metadata(content):
    file_list = read_file_list(content.encode() if isinstance(content, str) else content)
    return {name: file_list.resolve_metadata(name) for name in EXPECTED}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_read_file_list_accepts_csv_variants(variant):
    assert read_metadata(CSV_VARIANTS[variant]) == EXPECTED


def test_read_file_list_reads_every_sheet_with_header():
    first_sheet_rows = [["Van 2"], [], [None, *HEADER], [None, "b.jpg", "Zoë-7", "L", "25 Mar 2024"]]
    second_sheet_rows = [HEADER, ["a.jpg", 123, "R", date(2024, 3, 5)]]
    assert (
        read_metadata(
            encode_workbook([["Notes"]], first_sheet_rows, second_sheet_rows, number_formats={"B2": "00000"})
        )
        == EXPECTED
    )


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (123, "General", "123"),
        (123.0, "0", "123"),
        (1234567, "000", "1234567"),
        (4711, r'"P"000\-000', "P004-711"),
    ],
)
def test_read_file_list_applies_number_format_to_patient_id(value, number_format, expected):
    content = encode_workbook([HEADER, ["a.jpg", value]], number_formats={"B2": number_format})
    assert read_metadata(content)["a.jpg"] == ImageMetadata(expected)


def test_read_file_list_repeats_merged_cell_within_its_range():
    rows = [["file", "eye", "patient"], ["a.jpg", "R", "007"], ["b.jpg", "L"], ["c.jpg", "R"]]
    file_list = read_file_list(encode_workbook(rows, merged_ranges=["C2:C3"]))
    assert [entry.metadata.patient_id for entry in file_list] == ["007", "007", None]


@pytest.mark.parametrize("blank", ["", "-", "?", "N/A", "unknown"])
def test_read_file_list_treats_placeholder_as_missing_patient_id(blank):
    assert read_metadata(CANONICAL_CSV.replace("00123", blank))["a.jpg"].patient_id is None


def test_read_file_list_ignores_invalid_utf8_in_unused_column():
    assert read_metadata("file,patient_id,name\na.jpg,7,Zoë".encode("cp1252"))["a.jpg"] == ImageMetadata("7")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (
            CANONICAL_CSV.replace("2024-03-05", "05/03/2024"),
            r"Line 2 .*'05/03/2024' is ambiguous.*dd/mm/yyyy",
        ),
        (CANONICAL_CSV + "c,1,R,25/03/2024\nd,1,R,03/25/2024\ne,1,R,01/02/2024", "Line 6 .*ambiguous"),
        (CANONICAL_CSV.replace("2024-03-05", "45356"), "Line 2 .*'45356'.*Format the column"),
        (CANONICAL_CSV.replace("left", "both"), "Line 3 .*'both' is not an eye"),
        (CANONICAL_CSV.replace("00123", "1.23457E+11"), "Line 2 .*rounded"),
        (CANONICAL_CSV.replace("00123", "123.0"), "Line 2 .*as a number"),
        (CANONICAL_CSV.replace("00123", "#N/A"), "Line 2 .*spreadsheet error"),
        (CANONICAL_CSV.replace("Zoë-7", "ditto"), "Line 3 .*another line"),
        (CANONICAL_CSV + "A.JPG,999,right,2024-03-05", "Line 2 .* line 4 .*conflicting values"),
        ("file,name,patient\na.jpg,Doe, J,7", "Line 2 .*beyond its 3 column headers"),
        ('file,patient,notes\na.jpg,7,"open\nb.jpg,8,', "Line 2 .*quotation mark"),
        ('file,patient,notes\na,7,"open\nb,8,', "Line 2 .*quotation mark"),
        (CANONICAL_CSV + "patient_id,file\n9,c.jpg", "Line 4 .*other columns"),
        (CANONICAL_CSV.replace("eye", "Patient No."), "Line 1 .*'patient_id', 'Patient No.' could each hold"),
        (CANONICAL_CSV.replace("patient_id", "Patient ref"), "Line 1 .*'Patient ref' is not recognized"),
        (CANONICAL_CSV.partition("\n")[2], "no header row"),
        (CANONICAL_CSV.encode("cp1252"), "Line 3 .*CSV UTF-8"),
        (CANONICAL_CSV.encode("utf-16"), "CSV UTF-8"),
        (encode_workbook([HEADER])[:-30], "not a readable xlsx"),
        (encode_workbook([HEADER, ["a.jpg", 1234567890123456789]]), "Row 2 .*rounded"),
        (encode_workbook([HEADER, ["a.jpg", date(2024, 3, 1)]]), "Row 2 .*into the date"),
        (encode_workbook([HEADER, ["a", 1, "R", date(2024, 5, 3)], ["b", 2, "L", "25/03/2024"]]), "swapped"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "bytes",
)
def test_read_file_list_rejects_ambiguous_content(content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_metadata(content)


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(
    st.sampled_from(
        [*(text.encode() for text in CSV_VARIANTS.values()), encode_workbook([HEADER, ["a.jpg", 1, "R"]])]
    ),
    st.integers(0, 5000),
    st.binary(max_size=4) | st.sampled_from([b'"', b",", b"\n", b"/"]),
)
def test_read_file_list_returns_metadata_or_rejects_corrupted_file(content, offset, replacement):
    offset %= len(content)
    try:
        metadata_by_name = read_metadata(content[:offset] + replacement + content[offset + 1 :])
    except InputError as error:
        assert "list" in str(error)
    else:
        assert all(
            metadata is None or metadata.eye in ("left", "right", None)
            for metadata in metadata_by_name.values()
        )


@pytest.mark.parametrize(
    "header",
    [
        "Hospital No",
        "NHS No",
        "Chart No",
        "MR No",
        "MR#",
        "Record number",
        "Study ID",
        "Pt ID",
        "Patient",
        "Folder no.",
    ],
)
def test_read_file_list_requires_choice_between_id_columns(header):
    content = f"ID,File,{header}\n1,a.jpg,00123\n".encode()
    with pytest.raises(InputError, match=f"Line 1 .*'ID', '{header}' could each hold.*--id-column"):
        read_file_list(content)
    assert read_file_list(content, header.upper()).resolve_metadata("a.jpg") == ImageMetadata("00123")
    assert read_file_list(content, "ID").resolve_metadata("a.jpg") == ImageMetadata("1")


def test_read_file_list_accepts_any_header_as_chosen_id_column():
    content = b"file,Akte\na.jpg,7"
    assert read_file_list(content, "Akte").resolve_metadata("a.jpg") == ImageMetadata("7")
    with pytest.raises(InputError, match=r"'MRN' must be exactly one of the columns 'file', 'patient_id'"):
        read_file_list(CANONICAL_CSV.encode(), "MRN")


def test_read_file_list_rejects_row_numbers_beside_unknown_column():
    content = b"ID,File,HN\n1,a.jpg,5501\n2,b.jpg,5501\n"
    with pytest.raises(InputError, match=r"'ID' holds row numbers.*'HN'"):
        read_file_list(content)
    assert read_file_list(content, "HN").resolve_metadata("b.jpg").patient_id == "5501"
    assert read_file_list(content, "ID").resolve_metadata("b.jpg").patient_id == "2"
    for unambiguous_content in (content.replace(b"2,b", b"1,b"), b"ID,File\n1,a.jpg\n2,b.jpg\n"):
        assert read_file_list(unambiguous_content).resolve_metadata("a.jpg").patient_id == "1"
