from datetime import date

import pytest

from retina_core.exceptions import InputError
from retina_core.metadata.fields import (
    compute_age,
    normalize_patient_id,
    parse_boolean,
    parse_eye,
    parse_modality,
    parse_patient_id,
    parse_scale,
    parse_sex,
)


@pytest.mark.parametrize(
    ("eye", "texts"),
    [("right", "OD|R|RE|right| Right Eye|o.d."), ("left", "OS|l|LE|LEFT|left_eye|O.S.")],
)
def test_parse_eye_accepts_synonyms(eye, texts):
    assert {parse_eye(text) for text in texts.split("|")} == {eye}


@pytest.mark.parametrize("text", ["", "OU", "both", "1", "R/L"])
def test_parse_eye_rejects_other_text(text):
    with pytest.raises(InputError, match="not an eye"):
        parse_eye(text)


@pytest.mark.parametrize(
    "patient_id", ["007", "a/b", "Zoë 12", "山田", "x" * 64, "...", "0", "1E234", "#123", "NK1", "12.345"]
)
def test_parse_patient_id_preserves_text(patient_id):
    assert parse_patient_id(f" {patient_id} ") == patient_id


@pytest.mark.parametrize(
    "text", ["", " ", ".", "..", "x" * 65, "a\nb", "a\0", "a\u200bb", "Zo\ufffd", "\ud800"]
)
def test_parse_patient_id_rejects_invalid_text(text):
    with pytest.raises(InputError, match="patient id"):
        parse_patient_id(text)


@pytest.mark.parametrize(
    "text",
    [
        *("unknown", "N/A", "-", "?", "NULL", "UNK", "TBC", "(blank)", "<null>", "No ID", "n.a", "***"),
        *("#N/A", "#REF!", "#NV", "#¡VALOR!", "1.23457E+11", "1,23457e+11", "1.23457E11", "123.0", "ditto"),
    ],
)
def test_parse_patient_id_rejects_non_unique_value(text):
    with pytest.raises(InputError, match="patient id"):
        parse_patient_id(text)
    assert normalize_patient_id(text) == text


def test_parse_patient_id_normalizes_accents_and_no_break_spaces():
    assert parse_patient_id("\xa0Jose\u0301\xa012\u202f") == "Jos\xe9 12"


def test_parse_modality_accepts_synonyms():
    assert [parse_modality(text) for text in ("Color", "red-free", "SLO")] == ["colour", "grey", "slo"]


def test_parse_scale_accepts_decimal_comma_and_rejects_millimetres():
    assert parse_scale("7,1") == parse_scale("7.1") == 7.1
    with pytest.raises(InputError, match="millimetres"):
        parse_scale("0.0071")


@pytest.mark.parametrize(
    ("expected", "texts"), [("female", "F|female|Woman|f."), ("male", "m| MALE |man"), ("other", "O|Other")]
)
def test_parse_sex_accepts_synonyms(expected, texts):
    assert {parse_sex(text) for text in texts.split("|")} == {expected}


@pytest.mark.parametrize("text", ["", "1", "U", "M/F"])
def test_parse_sex_rejects_other_text(text):
    with pytest.raises(InputError, match=f"'{text}' is not a sex"):
        parse_sex(text)


@pytest.mark.parametrize(
    ("expected", "texts"), [(True, "1|1.0|Yes| y |TRUE|yes."), (False, "0|0,00|no|N|False")]
)
def test_parse_boolean_accepts_synonyms(expected, texts):
    assert {parse_boolean(text) for text in texts.split("|")} == {expected}


@pytest.mark.parametrize("text", ["", "2", "-1", ".1", "1.05", "10", "maybe"])
def test_parse_boolean_rejects_other_text(text):
    with pytest.raises(InputError, match=f"'{text}' is not 1, 0, yes or no"):
        parse_boolean(text)


@pytest.mark.parametrize(
    ("birth_date", "reference_date", "expected"),
    [
        (date(1964, 3, 5), date(2024, 3, 5), 60),
        (date(2024, 3, 5), date(2024, 3, 5), None),
        (date(2024, 3, 6), date(2024, 3, 5), None),
        (None, date(2024, 3, 5), None),
        (date(1964, 3, 5), None, None),
    ],
)
def test_compute_age_requires_birth_before_reference_date(birth_date, reference_date, expected):
    assert compute_age(birth_date, reference_date) == expected
