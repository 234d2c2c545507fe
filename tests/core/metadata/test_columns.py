import pytest

from retina_core.exceptions import InputError
from retina_core.metadata.columns import find_column, find_id_column


@pytest.mark.parametrize(
    ("headers", "expected_index"),
    [
        ("ID,MRN,Patient ID,NHS No", 2),
        ("No.,Hospital No,Patient name,Order no", 1),
        ("#,ID,Image ID,Visit no,Phone number,Post code,Thyroid,Patient name", 1),
        ("file,MRN,Name of patient,Patient consent,Patient phone,Outpatient,Patient notes", 1),
        ("file,patient", 1),
        ("file,eye,Order no", None),
    ],
)
def test_find_id_column_selects_unambiguous_column(headers, expected_index):
    assert find_id_column(headers.split(",")) == expected_index


@pytest.mark.parametrize(
    "headers", ["MRN,NHS number", "MRN,Study ID", "Patient,CaseRef", "id,id", "Study ID"]
)
def test_find_id_column_rejects_ambiguous_headers_and_names_them(headers):
    with pytest.raises(InputError, match=", ".join(map(repr, headers.split(",")))):
        find_id_column(headers.split(","))


def test_find_id_column_distinguishes_headers_by_bracketed_text():
    assert find_id_column(["ID (old)", "ID (new)"], "ID (new)") == 1


def test_find_column_selects_highest_precedence_synonym():
    assert find_column("file", ["Photo", "File name", "eye"]) == 1
    assert find_column("file", ["ID", "eye"]) is None
