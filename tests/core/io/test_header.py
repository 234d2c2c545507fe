import io
import logging
from datetime import date, datetime

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFile
from pydicom import Dataset, config, uid

from retina_core.exceptions import RejectedImageError
from retina_core.io.header import Header, compute_pixel_digest, read_header
from tests.support.sample_files import (
    HEIC_PATH,
    build_exif,
    encode_dicom,
    encode_image,
    encode_jpeg,
    encode_vol,
    make_fundus_image,
)

IMAGE = make_fundus_image()
BLACK_IMAGE = np.zeros((500, 500), np.uint8)


def read_header_with_tags(**tags):
    with config.disable_value_validation():
        content = encode_dicom(BLACK_IMAGE, "MONOCHROME2", **tags)
    return read_header(content)


def build_slo_device_sequence():
    code = Dataset()
    code.CodeValue = "392001008"
    return [code]


def test_read_header_returns_all_dicom_fields_without_reading_pixels():
    content = encode_dicom(
        BLACK_IMAGE,
        "MONOCHROME2",
        SOPInstanceUID="1.2.3",
        PatientID="007/a",
        IssuerOfPatientID="North",
        PatientBirthDate="19570412",
        PatientSex="F",
        ImageLaterality="R",
        AcquisitionDateTime="20240305233000.25-0500",
        Manufacturer="Acme",
        ManufacturerModelName="SLO 2",
        PixelSpacing=[0.0142, 0.0142],
        AcquisitionDeviceTypeCodeSequence=build_slo_device_sequence(),
    )
    file = io.BytesIO(content)
    assert read_header(file) == Header(
        "dicom",
        patient_id="007/a",
        issuer="North",
        birth_date=date(1957, 4, 12),
        sex="female",
        eye="right",
        captured_at=datetime.fromisoformat("2024-03-05 23:30-05:00"),
        captured_at_source="dicom",
        device="Acme SLO 2",
        instance_uid="1.2.3",
        modality="slo",
        microns_per_pixel=14.2,
        scale_source="dicom",
    )
    assert file.tell() < len(content) - BLACK_IMAGE.size


@pytest.mark.parametrize(
    ("character_set", "patient_id"),
    [
        ("ISO_IR 100", "Müller-7"),
        ("ISO_IR 144", "Иванов-7"),
        ("ISO_IR 192", "مريض-7"),
        ("GB18030", "王小东-7"),
        (["", "ISO 2022 IR 87"], "山田-7"),
    ],
)
def test_read_header_decodes_patient_id_in_declared_character_set(character_set, patient_id):
    assert (
        read_header_with_tags(SpecificCharacterSet=character_set, PatientID=patient_id).patient_id
        == patient_id
    )


@pytest.mark.parametrize("patient_id", ["", "ANONYMOUS", "unknown", "..", "x" * 65, b"\xe9\xe8-7"])
def test_read_header_discards_invalid_patient_id_without_logging(patient_id, caplog, recwarn):
    with config.disable_value_validation():
        content = encode_dicom(
            BLACK_IMAGE, "MONOCHROME2", SpecificCharacterSet="ISO_IR 192", PatientID=patient_id
        )
    caplog.set_level(logging.DEBUG)
    caplog.clear()
    assert read_header(content).patient_id is None
    assert not caplog.records and not recwarn.list


def test_read_header_rejects_file_truncated_inside_patient_id():
    content = encode_dicom(IMAGE, PatientID="12345678")
    with pytest.raises(RejectedImageError, match="truncated"):
        read_header(content[: content.index(b"12345678") + 4])


@pytest.mark.parametrize(
    ("tags", "eye"),
    [
        ({"Laterality": "L"}, "left"),
        ({"Laterality": "L", "ImageLaterality": ""}, "left"),
        ({"Laterality": "L", "ImageLaterality": "R"}, "right"),
        ({"ImageLaterality": "B"}, None),
        ({}, None),
    ],
)
def test_read_header_prefers_image_laterality_to_laterality(tags, eye):
    assert read_header_with_tags(**tags).eye == eye


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        (
            {"ContentDate": "20240102", "ContentTime": "0930", "StudyDate": "20240101"},
            datetime.fromisoformat("2024-01-02 09:30"),
        ),
        (
            {"AcquisitionDate": "20240102", "AcquisitionTime": "nonsense"},
            datetime.fromisoformat("2024-01-02"),
        ),
        ({"ContentDate": "00000000", "StudyDate": "20240101"}, datetime.fromisoformat("2024-01-01")),
        ({"StudyDate": "29990101"}, None),
    ],
)
def test_read_header_selects_most_specific_valid_timestamp(tags, expected):
    assert read_header_with_tags(AcquisitionDateTime="", **tags).captured_at == expected


@pytest.mark.parametrize(
    "spacing_mm", [[1, 1], [0, 0], [0.2646, 0.2646], [-0.01, -0.01], [0.01, 0.05], [0.001, 0.001], [0.01], ""]
)
def test_read_header_ignores_implausible_pixel_spacing(spacing_mm):
    header = read_header_with_tags(PixelSpacing=spacing_mm)
    assert (header.microns_per_pixel, header.scale_source) == (None, None)


def test_read_header_sets_modality_only_from_explicit_tags():
    assert read_header_with_tags().modality is None
    assert (
        read_header(
            encode_dicom(IMAGE, AcquisitionDeviceTypeCodeSequence=build_slo_device_sequence())
        ).modality
        is None
    )
    assert read_header_with_tags(HorizontalFieldOfView=200.0).modality == "widefield"
    widefield_sop_class = uid.WideFieldOphthalmicPhotography3DCoordinatesImageStorage
    assert read_header_with_tags(SOPClassUID=widefield_sop_class).modality == "widefield"


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_read_header_reads_exif_without_decoding_pixels(file_format, monkeypatch):
    tags = build_exif(capture_time="2024:03:05 10:15:00")
    tags.update({0x010F: "Canon", 0x0110: "Canon EOS 80D"})
    content, content_without_exif = (
        encode_image(IMAGE, file_format, exif=tags.tobytes()),
        encode_image(IMAGE, file_format),
    )
    load_calls = []
    for image_class in (Image.Image, ImageFile.ImageFile):
        monkeypatch.setattr(image_class, "load", load_calls.append)
    assert read_header(content) == Header(
        file_format.lower(),
        captured_at=datetime.fromisoformat("2024-03-05 10:15"),
        captured_at_source="exif",
        device="Canon EOS 80D",
    )
    assert read_header(content_without_exif) == Header(file_format.lower())
    assert not load_calls


@pytest.mark.parametrize(
    "capture_time", ["0000:00:00 00:00:00", "    :  :     :  :  ", "1970:01:01 00:00:07"]
)
def test_read_header_ignores_unset_camera_clock(capture_time):
    assert read_header(encode_jpeg(IMAGE, exif=build_exif(capture_time=capture_time))) == Header("jpeg")


def test_read_header_reads_heic_exif():
    captured_at = datetime.fromisoformat("2024-03-05 10:15")
    expected = Header("heif", captured_at=captured_at, captured_at_source="exif", device="Acme")
    assert read_header(HEIC_PATH.read_bytes()) == expected


def test_read_header_returns_all_vol_fields():
    content = encode_vol(
        BLACK_IMAGE, eye=b"OS", patient_id=b"0042", exam_ticks=133_541_073_000_000_000, birth_days=20_922.0
    )
    assert read_header(content) == Header(
        "vol",
        patient_id="0042",
        birth_date=date(1957, 4, 12),
        eye="left",
        captured_at=datetime.fromisoformat("2024-03-05 10:15"),
        captured_at_source="vol",
        device="Heidelberg Spectralis",
        modality="slo",
        microns_per_pixel=20,
        scale_source="vol",
    )


def test_read_header_returns_none_for_empty_vol_fields():
    header = read_header(encode_vol(BLACK_IMAGE, eye=b"", spacing_mm=float("nan")))
    assert header == Header("vol", device="Heidelberg Spectralis", modality="slo")


def test_read_header_returns_patient_name_and_universal_issuer():
    qualifiers = Dataset()
    qualifiers.UniversalEntityID = "1.2.3"
    header = read_header_with_tags(PatientName="Doe^Jane", IssuerOfPatientIDQualifiersSequence=[qualifiers])
    assert (header.patient_name, header.universal_issuer) == ("Doe, Jane", "1.2.3")


def test_read_header_treats_dicom_sex_other_as_unknown():
    assert read_header_with_tags(PatientSex="O").sex is None


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"AcquisitionDateTime": "20240305233000"}, "2024-03-05T23:30:00+05:30"),
        ({"AcquisitionDateTime": "20240305233000-0500"}, "2024-03-05T23:30:00-05:00"),
        ({"AcquisitionDateTime": "20240305-0500"}, "2024-03-05T00:00:00"),
        ({"StudyDate": "20240305", "StudyTime": "2330"}, "2024-03-05T23:30:00+05:30"),
        ({"StudyDate": "20240305"}, "2024-03-05T00:00:00"),
    ],
)
def test_read_header_keeps_dicom_utc_offset_of_time_of_day(tags, expected):
    header = read_header_with_tags(**{"AcquisitionDateTime": "", "TimezoneOffsetFromUTC": "+0530"} | tags)
    assert header.captured_at.isoformat() == expected


def test_read_header_keeps_exif_utc_offset():
    tags = build_exif(capture_time="2024:03:05 10:15:00")
    tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.OffsetTimeOriginal] = "-03:00"
    assert read_header(encode_jpeg(IMAGE, exif=tags)).captured_at.isoformat() == "2024-03-05T10:15:00-03:00"


@pytest.mark.parametrize(
    "text", ["2000-01-01 00:00", "2000-03-09 14:00", "1980-01-01 09:00", "2015-01-01 00:07"]
)
def test_read_header_reports_reset_camera_clock(text):
    timestamp = datetime.fromisoformat(text)
    for header in (
        read_header(encode_jpeg(IMAGE, exif=build_exif(capture_time=f"{timestamp:%Y:%m:%d %H:%M:%S}"))),
        read_header_with_tags(AcquisitionDateTime=f"{timestamp:%Y%m%d%H%M%S}"),
    ):
        assert (header.captured_at, header.captured_at_source) == (None, None)
        assert f"dated {text}, so the camera's clock" in header.capture_time_issue


def test_read_header_prefers_study_date_to_reset_acquisition_time():
    header = read_header_with_tags(AcquisitionDateTime="20000101000500", StudyDate="20240305")
    assert (header.captured_at.date(), header.capture_time_issue) == (date(2024, 3, 5), None)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"AcquisitionDate": "20190607"}, "2019-06-07T00:00:00"),
        ({"StudyDate": "20190607"}, "2019-06-07T00:00:00"),
        ({"StudyDate": "20240305"}, "2024-03-05T09:30:00"),
        ({"StudyDate": "20240305", "DateOfSecondaryCapture": "20240305", "ConversionType": "SI"}, None),
        ({}, None),
    ],
)
def test_read_header_ignores_conversion_date_of_secondary_capture(tags, expected):
    header = read_header_with_tags(
        SOPClassUID=uid.SecondaryCaptureImageStorage,
        AcquisitionDateTime="",
        ContentDate="20240305",
        ContentTime="0930",
        **tags,
    )
    assert (header.captured_at and header.captured_at.isoformat()) == expected
    assert ("conversion" in (header.capture_time_issue or "")) == (expected is None)


def test_compute_pixel_digest_depends_only_on_dicom_pixel_data():
    contents = [
        encode_dicom(IMAGE, PatientID="1"),
        encode_dicom(IMAGE, PatientID="2"),
        encode_dicom(IMAGE // 2, PatientID="1"),
        encode_jpeg(IMAGE),
    ]
    original, corrected, different, jpeg = (compute_pixel_digest(io.BytesIO(content)) for content in contents)
    assert original == corrected != different
    assert jpeg is None
