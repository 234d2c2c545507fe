from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retina_core.exceptions import InputError
from retina_core.metadata.fields import ImageMetadata
from retina_core.metadata.patterns import FilenamePattern

TYPICAL_PATTERN = "{patient_id}/*_{eye}_{date}*"


@pytest.mark.parametrize(
    ("pattern", "relative_path", "expected"),
    [
        (
            TYPICAL_PATTERN,
            "007/Doe_J_OD_2024-03-05.jpg",
            ImageMetadata("007", "right", datetime.fromisoformat("2024-03-05")),
        ),
        (
            TYPICAL_PATTERN,
            "A 1/x_left_20240305_101500_2.JPG",
            ImageMetadata("A 1", "left", datetime.fromisoformat("2024-03-05 10:15")),
        ),
        (
            TYPICAL_PATTERN,
            "7/x_re_20240305_001.jpg",
            ImageMetadata("7", "right", datetime.fromisoformat("2024-03-05")),
        ),
        (TYPICAL_PATTERN, "007/x_OU_2024-03-05.jpg", None),
        (TYPICAL_PATTERN, "007/retakes/x_OD_2024-03-05.jpg", None),
        (r"*\{patient_id}\*", "Monday/007/a.jpg", ImageMetadata("007")),
        ("**/{patient_id}/{eye}.JPG", "a/b/007/L.jpg", ImageMetadata("007", "left")),
        ("{patient_id}_{eye}", "deep/down/AB_12_OS.tiff", ImageMetadata("AB_12", "left")),
        ("{eye}_{patient_id}", "R_12.3.jpg", ImageMetadata("12.3", "right")),
        ("{patient_id}{eye}", "0042R.jpg", ImageMetadata("0042", "right")),
        ("{patient_id}_{eye}*", "7_Retina_L.jpg", ImageMetadata("7_Retina", "left")),
        ("{patient_id:word}_*", "007_OD_1.jpg", ImageMetadata("007")),
        ("{patient_id:word}_*", "Zoe\u03087_1.jpg", ImageMetadata("Zoë7")),
        ("P{patient_id}_*", "P007_1.jpg", ImageMetadata("007")),
        ("??_{date:dmy}", "ab_01022024.png", ImageMetadata(captured_at=datetime.fromisoformat("2024-02-01"))),
        ("{patient_id}/*", "unknown/a.jpg", ImageMetadata()),
    ],
)
def test_resolve_metadata_extracts_fields(pattern, relative_path, expected):
    assert FilenamePattern(pattern).resolve_metadata(relative_path) == expected


@pytest.mark.parametrize(
    ("pattern", "relative_path", "expected_message"),
    [
        ("{patient_id}_*", "AB_12_1.jpg", "'AB' or 'AB_12'.*patient_id:word"),
        ("*_{eye}_*", "Doe_L_OD_1.jpg", "'left' or 'right'"),
        ("*_{date}*", "x_19800101_20240305.jpg", "two ways"),
        ("{patient_id}/{patient_id}_*", "7/8_a.jpg", "'7' or '8'"),
        ("*_{date}", "x_01-02-2024.jpg", "ambiguous.*date:dmy"),
        ("*_{date}", "x_20241399.jpg", "not a date"),
    ],
)
def test_resolve_metadata_rejects_ambiguous_or_invalid_path(pattern, relative_path, expected_message):
    with pytest.raises(InputError, match=expected_message):
        FilenamePattern(pattern).resolve_metadata(relative_path)


@pytest.mark.parametrize("pattern", ["", "*.jpg", "{patient}", "{patient_id", "{eye}" + "*a" * 40])
def test_filename_pattern_rejects_invalid_text(pattern):
    with pytest.raises(InputError, match="pattern"):
        FilenamePattern(pattern)


def test_resolve_metadata_avoids_exponential_backtracking():
    assert FilenamePattern("*a" * 14 + "{eye}").resolve_metadata("a" * 250) is None


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(
    st.sampled_from(
        ["{patient_id}_{eye}_*", "*_{patient_id}_{eye}", "{patient_id}/*_{eye}", "{eye}-{patient_id}-*"]
    ),
    st.text("01RLa_-", max_size=7).map("7{}".format),
    st.sampled_from([("R", "right"), ("os", "left")]),
    st.text("01RLa_-", max_size=7),
)
def test_resolve_metadata_returns_original_fields_or_reports_ambiguity(
    pattern, patient_id, eye, wildcard_text
):
    relative_path = pattern.replace("*", wildcard_text).format(patient_id=patient_id, eye=eye[0]) + ".jpg"
    try:
        assert FilenamePattern(pattern).resolve_metadata(relative_path) == ImageMetadata(patient_id, eye[1])
    except InputError as error:
        assert "ways" in str(error)


def test_resolve_metadata_discards_date_from_reset_camera_clock():
    assert FilenamePattern("{patient_id}_{date}").resolve_metadata("7_20000101.jpg") == ImageMetadata("7")


@pytest.mark.parametrize("pattern", ["{patient_id}_*", "{patient_id:word}*"])
def test_resolve_metadata_rejects_patient_id_with_undecodable_character(pattern):
    with pytest.raises(InputError, match="undecodable"):
        FilenamePattern(pattern).resolve_metadata("AB\ufffd123_R.jpg")
    assert FilenamePattern(pattern).resolve_metadata("7_M\ufffdller.jpg") == ImageMetadata("7")
