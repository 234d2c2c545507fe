import numpy as np
import pytest
from pydicom import uid

from retina_core.io.duplicates import find_duplicate_jpegs
from tests.support.sample_files import (
    build_exif,
    encode_dicom,
    encode_image,
    encode_jpeg,
    make_fundus_image,
)

IMAGE = make_fundus_image(1000)
JPEG_CONTENT = encode_jpeg(IMAGE, quality=90, subsampling=2)


def find_duplicates_in_pair(jpeg_content, dicom_content, dicom_name="a/1.DCM"):
    files = {"a/1.jpg": jpeg_content, dicom_name: dicom_content}
    return find_duplicate_jpegs(files, files.get)


def test_find_duplicate_jpegs_detects_same_image():
    encapsulated_dicom = encode_dicom(IMAGE, "YBR_FULL_422", uid.JPEGBaseline8Bit, [JPEG_CONTENT])
    jpeg_with_exif = encode_jpeg(
        IMAGE, quality=90, subsampling=2, exif=build_exif(capture_time="2024:03:05 10:15:00")
    )
    for pair in [
        (jpeg_with_exif, encapsulated_dicom),
        (JPEG_CONTENT, encode_dicom(IMAGE)),
        (encode_jpeg(IMAGE, quality=70), encapsulated_dicom),
    ]:
        assert find_duplicates_in_pair(*pair) == {"a/1.jpg": "a/1.DCM"}


def test_find_duplicate_jpegs_ignores_different_image():
    image_with_lesion = IMAGE.copy()
    image_with_lesion[500:506, 500:506] //= 2
    retakes = [np.roll(IMAGE, 3, axis=1), (IMAGE * 0.95).astype(np.uint8), image_with_lesion, IMAGE[:, ::-1]]
    for different_image in [*retakes, IMAGE[::2, ::2]]:
        assert find_duplicates_in_pair(JPEG_CONTENT, encode_dicom(different_image)) == {}
    assert find_duplicates_in_pair(JPEG_CONTENT, encode_dicom(IMAGE), "b/1.dcm") == {}


def test_find_duplicate_jpegs_ignores_invalid_dicom():
    encapsulated_dicom = encode_dicom(IMAGE, "YBR_FULL_422", uid.JPEGBaseline8Bit, [JPEG_CONTENT])
    for invalid_content in (
        encapsulated_dicom[:-8],
        encode_dicom(IMAGE)[:-1000],
        encode_image(IMAGE, "BMP"),
        b"",
    ):
        assert find_duplicates_in_pair(JPEG_CONTENT, invalid_content) == {}


@pytest.mark.parametrize("tags", [{"PixelAspectRatio": [3, 2]}, {"SamplesPerPixelUsed": 2}])
def test_find_duplicate_jpegs_compares_stored_dicom_pixels(tags):
    assert find_duplicates_in_pair(JPEG_CONTENT, encode_dicom(IMAGE, **tags)) == {"a/1.jpg": "a/1.DCM"}
