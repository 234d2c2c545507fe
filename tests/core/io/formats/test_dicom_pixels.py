import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from retina_core.exceptions import RejectedImageError
from retina_core.io.header import read_header
from retina_core.io.pixels import read_pixels
from tests.support.sample_files import (
    build_dataset,
    convert_to_ycbcr,
    encode_dataset,
    encode_dicom,
    encode_lossless_jpeg,
    make_fundus_image,
    scale_to_bit_depth,
)

IMAGE = make_fundus_image()
GREEN_CHANNEL = IMAGE[..., 1]
IMAGE_BY_VARIANT = {
    "black border": IMAGE,
    "white border": np.where(IMAGE.max(axis=2, keepdims=True) < 12, 255, IMAGE).astype(np.uint8),
    "no border": IMAGE[50:190, 60:200],
    "orange without border": (IMAGE[50:190, 60:200] * (0.85, 1, 0.6)).astype(np.uint8),
    "greyscale": np.dstack([GREEN_CHANNEL] * 3),
    "green tint": (GREEN_CHANNEL[..., None] * (0.45, 1, 0.4)).astype(np.uint8),
}


def compute_mean_error(content, expected):
    return np.abs(read_pixels(content) - expected.astype(int)).mean()


@pytest.mark.parametrize("variant", IMAGE_BY_VARIANT)
@pytest.mark.parametrize("interpretation", ["RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "MONOCHROME2"])
def test_read_pixels_infers_colour_space_from_samples(variant, interpretation):
    image = IMAGE_BY_VARIANT[variant]
    np.testing.assert_array_equal(read_pixels(encode_dicom(image, interpretation)), image)
    assert compute_mean_error(encode_dicom(convert_to_ycbcr(image), interpretation), image) < 1


def test_read_pixels_infers_colour_space_of_lossless_stream():
    content = encode_dicom(IMAGE, "YBR_FULL", uid.JPEGLosslessSV1, [encode_lossless_jpeg(IMAGE)])
    np.testing.assert_array_equal(read_pixels(content), IMAGE)


@pytest.mark.parametrize("interpretation", ["YBR_FULL_422", "YBR_FULL", "RGB"])
def test_read_pixels_infers_chroma_subsampling_from_length(interpretation):
    pixel_pairs = convert_to_ycbcr(IMAGE).reshape(-1, 6)
    dataset = build_dataset(IMAGE, interpretation)
    dataset.PixelData = pixel_pairs[:, [0, 3, 1, 2]].tobytes()
    assert compute_mean_error(encode_dataset(dataset), IMAGE) < 1.6


def test_read_pixels_rejects_file_truncated_to_subsampled_length():
    with pytest.raises(RejectedImageError, match="truncated"):
        read_pixels(encode_dicom(IMAGE)[: -IMAGE.size // 3])


@pytest.mark.parametrize("variant", IMAGE_BY_VARIANT)
@pytest.mark.parametrize("stored_configuration", [0, 1])
@pytest.mark.parametrize("tagged_configuration", [0, 1])
def test_read_pixels_infers_planar_configuration(variant, stored_configuration, tagged_configuration):
    dataset = build_dataset(IMAGE_BY_VARIANT[variant], PlanarConfiguration=stored_configuration)
    dataset.PlanarConfiguration = tagged_configuration
    np.testing.assert_array_equal(read_pixels(encode_dataset(dataset)), IMAGE_BY_VARIANT[variant])


def test_read_pixels_names_unsupported_photometric_interpretation():
    with pytest.raises(RejectedImageError, match="PhotometricInterpretation is 'HSV'"):
        read_pixels(encode_dicom(IMAGE, "HSV"))


@pytest.mark.parametrize("attenuation", [2, 4, 16, 64])
def test_read_pixels_preserves_exposure_of_16_bit_image(attenuation):
    content = encode_dicom(scale_to_bit_depth(IMAGE, 16) // attenuation)
    np.testing.assert_array_equal(read_pixels(content), IMAGE // attenuation)


@pytest.mark.parametrize(
    ("tags", "stored_size", "expected_scale"),
    [
        ({"PixelSpacing": [0.05, 0.1]}, (136, 240), 50),
        ({"PixelSpacing": [0.075, 0.05]}, (272, 160), 50),
        ({"PixelAspectRatio": [3, 2]}, (272, 160), None),
        ({"PixelAspectRatio": [1, 2], "PixelSpacing": [1, 1]}, (136, 240), None),
        ({"ImagerPixelSpacing": [0.004, 0.008]}, (136, 240), None),
        ({"PixelSpacing": [0.05, 0.05], "PixelAspectRatio": [3, 2]}, (272, 240), 50),
        ({"PixelSpacing": [0.05, 0.0505]}, (272, 240), 50.25),
        ({"PixelAspectRatio": [1, 1000]}, (272, 240), None),
        ({"PixelAspectRatio": [0, 1]}, (272, 240), None),
    ],
)
def test_read_pixels_resamples_to_square_pixels(tags, stored_size, expected_scale):
    content = encode_dicom(np.asarray(Image.fromarray(IMAGE).resize(stored_size)), **tags)
    assert compute_mean_error(content, IMAGE) < 1.6
    assert read_header(content).microns_per_pixel == expected_scale


def test_read_pixels_applies_size_limit_to_resampled_image():
    with pytest.raises(RejectedImageError, match="50 megapixels"):
        read_pixels(encode_dicom(IMAGE, Rows=6000, Columns=6000, PixelAspectRatio=[2, 1]))


@pytest.mark.parametrize(
    ("tags", "channel_gains"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "REDFREE"]}, (0.45, 1, 0.4)),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "RED FREE"]}, (1, 1, 1)),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "BLUE"]}, (0, 0, 1)),
        ({"SamplesPerPixelUsed": 1}, (1, 0, 0)),
        ({"SamplesPerPixelUsed": 2}, (1.05, 1, 0)),
    ],
)
def test_read_pixels_reduces_monochromatic_rgb_to_signal_channel(tags, channel_gains):
    content = encode_dicom((GREEN_CHANNEL[..., None] * channel_gains).astype(np.uint8), **tags)
    assert read_header(content).modality == "grey"
    np.testing.assert_array_equal(read_pixels(content), IMAGE_BY_VARIANT["greyscale"])
