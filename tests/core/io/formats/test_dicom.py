import zlib

import numpy as np
import pytest
from pydicom import Dataset, uid

from retina_core.exceptions import RejectedImageError
from retina_core.io.formats import dicom
from retina_core.io.header import read_header
from retina_core.io.pixels import read_pixels
from tests.support.sample_files import encode_dicom, make_fundus_image

IMAGE = make_fundus_image()
GREYSCALE_IMAGE = IMAGE[..., 1]


def build_contrast_agent_sequence(code_meaning):
    item = Dataset()
    item.CodeMeaning = code_meaning
    return [item]


@pytest.mark.parametrize("read_file", [read_header, read_pixels])
@pytest.mark.parametrize(
    ("tags", "expected_name"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "FA"]}, "fluorescein angiogram"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "ICG"]}, "indocyanine green angiogram"),
        ({"ImageType": ["DERIVED", "PRIMARY", "MONTAGE", "COLOR"]}, "montage"),
        ({"Modality": "FA"}, "fluorescein angiogram"),
        ({"ContrastBolusAgent": "Indocyanine green 25 mg"}, "indocyanine green angiogram"),
        (
            {"ContrastBolusAgentSequence": build_contrast_agent_sequence("Fluorescein")},
            "fluorescein angiogram",
        ),
    ],
)
def test_readers_reject_angiogram_and_montage_by_name(read_file, tags, expected_name):
    with pytest.raises(RejectedImageError, match=expected_name):
        read_file(encode_dicom(GREYSCALE_IMAGE, "MONOCHROME2", **tags))


def test_read_header_accepts_colour_and_red_free_images_of_angiography_study():
    tags = {"ContrastBolusAgent": "Fluorescein"}
    assert read_header(encode_dicom(IMAGE, **tags)).modality is None
    tags["ImageType"] = ["ORIGINAL", "PRIMARY", "", "REDFREE"]
    assert read_header(encode_dicom(GREYSCALE_IMAGE, "MONOCHROME2", **tags)).modality == "grey"


def test_read_header_prefers_widefield_to_two_colour_modality():
    content = encode_dicom(IMAGE, SamplesPerPixelUsed=2, HorizontalFieldOfView=200.0)
    assert read_header(content).modality == "widefield"


def test_read_header_reads_deflated_file_larger_than_header_limit():
    samples = np.zeros((4200, 4200), np.uint8)
    content = encode_dicom(samples, "MONOCHROME2", uid.DeflatedExplicitVRLittleEndian, ImageLaterality="L")
    header = read_header(content)
    assert (header.patient_id, header.eye) == ("0042", "left")


def test_read_pixels_limits_inflated_size(monkeypatch):
    monkeypatch.setattr(dicom, "_MAX_INFLATED_BYTES", 2 * 10**6)
    content = encode_dicom(
        np.zeros((1500, 1500), np.uint8), "MONOCHROME2", uid.DeflatedExplicitVRLittleEndian
    )
    with pytest.raises(RejectedImageError, match="expands to more than 2 MB"):
        read_pixels(content)


def test_read_header_rejects_nested_deflated_file():
    content = encode_dicom(IMAGE, syntax=uid.DeflatedExplicitVRLittleEndian)
    dataset_offset = 144 + int.from_bytes(content[140:144], "little")
    with pytest.raises(RejectedImageError, match="damaged"):
        read_header(content[:dataset_offset] + zlib.compress(content, wbits=-zlib.MAX_WBITS))
