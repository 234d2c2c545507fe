"""Valid headers survive a round trip, and an invalid optional field never causes a rejection."""

import io
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import datadict
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from retina_core.exceptions import RejectedImageError
from retina_core.io.header import read_header
from retina_core.metadata.dates import is_reset_clock_time
from tests.support.sample_files import encode_dataset, encode_dicom, encode_vol
from tests.support.strategies import (
    CAPTURE_TIMES,
    EYE_TEXTS_AND_VALUES,
    PATIENT_IDS,
    assert_valid_metadata,
    generate_fuzz_text,
)

BLACK_IMAGE = np.zeros((240, 260), np.uint8)
DICOM_CONTENT = encode_dicom(BLACK_IMAGE, "MONOCHROME2", SOPInstanceUID="1.2.3")
OPTIONAL_KEYWORDS = """PatientID IssuerOfPatientID PatientBirthDate PatientSex ImageLaterality Laterality
AcquisitionDateTime AcquisitionDate AcquisitionTime StudyDate StudyTime Manufacturer ManufacturerModelName
PixelSpacing HorizontalFieldOfView AcquisitionDeviceTypeCodeSequence SamplesPerPixel
SamplesPerPixelUsed ImageType PixelAspectRatio ContrastBolusAgentSequence""".split()  # noqa: SIM905
STRUCTURAL_KEYWORDS = ["Modality", "NumberOfFrames", "Rows", "Columns"]
ELEMENT_VALUES = generate_fuzz_text().map(str.encode) | st.binary(max_size=8)


def replace_raw_elements(value_by_keyword):
    dataset = pydicom.dcmread(io.BytesIO(DICOM_CONTENT))
    for keyword, value in value_by_keyword.items():
        padded_value = value + b" " * (len(value) % 2)
        dataset[keyword] = RawDataElement(
            Tag(keyword), datadict.dictionary_VR(keyword), len(padded_value), padded_value, 0, False, True
        )
    return encode_dataset(dataset)


def assert_valid_header(header):
    assert_valid_metadata(header)
    assert header.frame_count >= 1
    assert all(text.isprintable() for text in (header.issuer, header.device) if text)


@given(PATIENT_IDS, EYE_TEXTS_AND_VALUES, CAPTURE_TIMES, st.integers(9, 59))
def test_read_header_round_trips_valid_dicom_tags(patient_id, eye_pair, captured_at, microns_per_pixel):
    eye_text, eye = eye_pair
    content = encode_dicom(
        BLACK_IMAGE,
        "MONOCHROME2",
        PatientID=patient_id,
        ImageLaterality=eye_text,
        AcquisitionDateTime=f"{captured_at:%Y%m%d%H%M%S}",
        PixelSpacing=[microns_per_pixel / 1000] * 2,
    )
    header = read_header(content)
    expected_time = None if is_reset_clock_time(captured_at) else captured_at
    assert (header.patient_id, header.eye, header.captured_at) == (patient_id, eye, expected_time)
    assert header.microns_per_pixel == pytest.approx(microns_per_pixel)


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from(OPTIONAL_KEYWORDS), ELEMENT_VALUES, max_size=3))
def test_read_header_accepts_arbitrary_optional_dicom_tags(value_by_keyword):
    header = read_header(replace_raw_elements(value_by_keyword))
    assert_valid_header(header)
    assert header.instance_uid == "1.2.3"
    assert "PatientID" in value_by_keyword or header.patient_id == "0042"


@given(st.dictionaries(st.sampled_from(STRUCTURAL_KEYWORDS), ELEMENT_VALUES, max_size=2))
def test_read_header_preserves_metadata_or_rejects_arbitrary_structural_dicom_tags(value_by_keyword):
    expected = read_header(DICOM_CONTENT)
    with suppress(RejectedImageError):
        header = read_header(replace_raw_elements(value_by_keyword))
        assert_valid_header(header)
        assert replace(header, frame_count=1) == expected


@settings(max_examples=500)
@given(st.binary(max_size=4), st.floats(), st.binary(max_size=21), st.integers(0, 2**64 - 1), st.floats())
def test_read_header_accepts_arbitrary_vol_fields(eye, spacing_mm, patient_id, exam_ticks, birth_days):
    content = encode_vol(
        BLACK_IMAGE,
        eye=eye,
        spacing_mm=spacing_mm,
        patient_id=patient_id,
        exam_ticks=exam_ticks,
        birth_days=birth_days,
    )
    header = read_header(content)
    assert header.format == "vol"
    assert_valid_header(header)
