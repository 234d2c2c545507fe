import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid

from retina_core.exceptions import RejectedImageError
from retina_core.io.header import read_header
from retina_core.io.pixels import read_pixels
from retina_core.io.truncation import is_complete_file
from tests.support.sample_files import (
    GREYSCALE_ENCODERS,
    HEIC_PATH,
    LOSSLESS_ENCODERS,
    LOSSY_ENCODERS,
    TRANSPOSE_BY_ORIENTATION,
    encode_dicom,
    encode_image,
    encode_jpeg,
    encode_lossless_jpeg,
    encode_tiff,
    encode_with_orientation,
    make_fundus_image,
    scale_to_bit_depth,
)

IMAGE = make_fundus_image()
GREYSCALE_IMAGE = np.ascontiguousarray(IMAGE[..., 1])
CONTENT_BY_VARIANT = {
    **{variant: encode(IMAGE) for variant, encode in (LOSSLESS_ENCODERS | LOSSY_ENCODERS).items()},
    **{f"grey {variant}": encode(GREYSCALE_IMAGE) for variant, encode in GREYSCALE_ENCODERS.items()},
    "heic": HEIC_PATH.read_bytes(),
}
JPEG_CONTENT = CONTENT_BY_VARIANT["jpeg"]
SCAN_OFFSET = JPEG_CONTENT.index(b"\xff\xda")
JPEG_VIOLATIONS = {
    "extraneous bytes between segments": lambda content: content[:20] + b"\0\0\0" + content[20:],
    "unknown JFIF version": lambda content: content[:11] + b"\2" + content[12:],
    "zeroed scan parameters": lambda content: (
        content[: SCAN_OFFSET + 11] + b"\0\0\0" + content[SCAN_OFFSET + 14 :]
    ),
    "zeros before the end": lambda content: content[:-2] + bytes(500) + content[-2:],
    "padding before the end": lambda content: content[:-2] + b"\x55" * 20 + content[-2:],
    "no end marker": lambda content: content[:-2],
    "a trailer": lambda content: content + b"proprietary block \xff\xd8\xff\xd9" * 9,
    "corrupt EXIF": lambda content: (
        content[:20] + b"\xff\xe1\0\x14Exif\0\0II*\0\x08\0\0\0\xff\xff\1\2" + content[20:]
    ),
}


@pytest.mark.parametrize("variant", LOSSLESS_ENCODERS)
def test_read_pixels_decodes_lossless_encoding_exactly(variant):
    pixels = read_pixels(CONTENT_BY_VARIANT[variant])
    np.testing.assert_array_equal(pixels, IMAGE, strict=True)
    assert pixels.flags.c_contiguous and pixels.flags.writeable


@pytest.mark.parametrize("variant", LOSSY_ENCODERS)
def test_read_pixels_decodes_lossy_encoding_within_tolerance(variant):
    assert np.abs(read_pixels(CONTENT_BY_VARIANT[variant]) - IMAGE.astype(int)).mean() < 1.6


@pytest.mark.parametrize("file_format", ["PNG", "TIFF"])
def test_read_pixels_applies_palette(file_format):
    palette_image = Image.fromarray(IMAGE).quantize()
    expected = np.reshape(palette_image.getpalette(), (-1, 3))[np.asarray(palette_image)]
    np.testing.assert_array_equal(read_pixels(encode_image(palette_image, file_format)), expected)


@pytest.mark.parametrize("variant", GREYSCALE_ENCODERS)
def test_read_pixels_expands_greyscale_to_three_channels(variant):
    np.testing.assert_array_equal(
        read_pixels(CONTENT_BY_VARIANT[f"grey {variant}"]), np.dstack([GREYSCALE_IMAGE] * 3), strict=True
    )


@pytest.mark.parametrize("orientation", TRANSPOSE_BY_ORIENTATION)
def test_read_pixels_applies_exif_orientation(orientation):
    np.testing.assert_array_equal(read_pixels(encode_with_orientation(IMAGE, orientation, "PNG")), IMAGE)


def test_read_pixels_decodes_heic_in_display_orientation():
    assert np.abs(read_pixels(CONTENT_BY_VARIANT["heic"]) - IMAGE.astype(int)).mean() < 1.6


@pytest.mark.parametrize("max_value", [1, 255])
def test_read_pixels_clips_float_samples_outside_nominal_range(max_value):
    samples, expected = np.float32(IMAGE / 255), IMAGE.copy()
    samples[0], expected[0] = 1.05, 255
    samples[1, :4], expected[1, :4] = [[np.nan], [np.inf], [-0.2], [1e9]], [[0], [0], [0], [255]]
    np.testing.assert_array_equal(read_pixels(encode_tiff(samples * max_value)), expected)


def test_read_pixels_ignores_saturated_text_when_inferring_bit_depth():
    samples = scale_to_bit_depth(IMAGE, 12)
    samples[:4] = 65535
    pixels = read_pixels(encode_tiff(samples))
    np.testing.assert_array_equal(pixels[4:], IMAGE[4:])
    assert pixels[:4].min() == 255


@pytest.mark.parametrize("variant", CONTENT_BY_VARIANT)
def test_read_pixels_rejects_truncated_file(variant):
    content = CONTENT_BY_VARIANT[variant]
    assert is_complete_file(content)
    for fraction in (0.3, 0.6, 0.9):
        truncated_content = content[: int(fraction * len(content))]
        assert not is_complete_file(truncated_content)
        with pytest.raises(RejectedImageError, match="truncated"):
            read_pixels(truncated_content)


@pytest.mark.parametrize(
    "variant",
    [
        "jpeg",
        "jpeg progressive",
        "png",
        "png 16",
        "jpeg 2000",
        "webp",
        "heic",
        "dicom jpeg",
        "dicom deflated",
    ],
)
def test_read_pixels_rejects_zero_filled_tail(variant):
    content = CONTENT_BY_VARIANT[variant]
    zero_filled_content = content[: len(content) // 2].ljust(len(content), b"\0")
    assert not is_complete_file(zero_filled_content)
    with pytest.raises(RejectedImageError, match="truncated"):
        read_pixels(zero_filled_content)


@pytest.mark.parametrize("violation", JPEG_VIOLATIONS)
def test_read_pixels_tolerates_jpeg_violation_and_detects_truncation(violation):
    np.testing.assert_array_equal(
        read_pixels(JPEG_VIOLATIONS[violation](JPEG_CONTENT)), read_pixels(JPEG_CONTENT)
    )
    with pytest.raises(RejectedImageError, match="truncated"):
        read_pixels(JPEG_VIOLATIONS[violation](JPEG_CONTENT[: len(JPEG_CONTENT) // 2] + b"\xff\xd9"))


def test_read_pixels_rejects_progressive_jpeg_truncated_between_scans():
    content = CONTENT_BY_VARIANT["jpeg progressive"]
    with pytest.raises(RejectedImageError, match="truncated"):
        read_pixels(content[: content.rindex(b"\xff\xc4")])


@pytest.mark.parametrize(
    ("syntax", "stream"),
    [(uid.JPEGBaseline8Bit, JPEG_CONTENT), (uid.JPEGLosslessSV1, encode_lossless_jpeg(IMAGE))],
    ids=["baseline", "lossless"],
)
def test_read_pixels_rejects_truncated_stream_in_complete_dicom(syntax, stream):
    with pytest.raises(RejectedImageError, match="truncated"):
        read_pixels(encode_dicom(IMAGE, "RGB", syntax, [stream[: len(stream) // 2] + b"\xff\xd9"]))


@pytest.mark.parametrize("variant", ["dicom", "compressed dicom", "tiff"])
def test_read_pixels_selects_frame_by_index(variant):
    frames = np.stack([IMAGE, IMAGE[::-1], IMAGE[:, ::-1]])
    streams = [encode_lossless_jpeg(np.ascontiguousarray(frame)) for frame in frames]
    content = {
        "dicom": encode_dicom(frames, NumberOfFrames=3),
        "compressed dicom": encode_dicom(frames, "RGB", uid.JPEGLosslessSV1, streams, NumberOfFrames=3),
        "tiff": encode_tiff(*frames),
    }[variant]
    assert read_header(content).frame_count == 3
    np.testing.assert_array_equal([read_pixels(content, index) for index in range(3)], frames)
    for frame_index in (-1, 3):
        with pytest.raises(RejectedImageError, match="no frame"):
            read_pixels(content, frame_index)


def make_oversized_files(side_px):
    """Return small files whose headers declare a width and height of `side_px`."""
    size_offset = JPEG_CONTENT.index(b"\xff\xc0") + 5
    oversized_jpeg = (
        JPEG_CONTENT[:size_offset] + struct.pack(">HH", side_px, side_px) + JPEG_CONTENT[size_offset + 4 :]
    )
    png = CONTENT_BY_VARIANT["png"]
    chunk = b"IHDR" + struct.pack(">II", side_px, side_px) + png[24:29]
    return {
        "jpeg": oversized_jpeg,
        "png": png[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:],
        "dicom": encode_dicom(IMAGE, Rows=side_px, Columns=side_px),
        "stream in dicom": encode_dicom(IMAGE, "YBR_FULL", uid.JPEGBaseline8Bit, [oversized_jpeg]),
    }


@pytest.mark.parametrize("side_px", [7500, 10_000, 60_000])
def test_read_pixels_rejects_oversized_image_before_decoding(side_px):
    for content in make_oversized_files(side_px).values():
        with pytest.raises(RejectedImageError, match="50 megapixels"):
            read_pixels(content)


def test_read_pixels_accepts_50_megapixels():
    assert read_pixels(encode_jpeg(np.zeros((5792, 8688), np.uint8))).shape == (5792, 8688, 3)


@pytest.mark.parametrize("read_file", [read_pixels, read_header])
@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"", "empty"),
        (b"<html>a report</html>", "not a readable image"),
        (b"%PDF-1.7", "PDF"),
        (b"\0\0\0\x18ftypavif", "AVIF"),
        (
            encode_dicom(GREYSCALE_IMAGE, "MONOCHROME2", SOPClassUID=uid.OphthalmicTomographyImageStorage),
            "OCT",
        ),
        (encode_dicom(IMAGE, SOPClassUID=uid.SecondaryCaptureImageStorage, Modality="OPT"), "OCT"),
        (encode_dicom(IMAGE, SOPClassUID=uid.EncapsulatedPDFStorage), "Encapsulated PDF"),
        (encode_dicom(IMAGE, SOPClassUID=uid.BasicTextSRStorage), "Basic Text SR"),
        (encode_dicom(IMAGE, "YBR_FULL", uid.MPEG2MPML, [b"video"]), "MPEG2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_readers_name_unsupported_file_type(read_file, content, expected_message):
    with pytest.raises(RejectedImageError, match=expected_message):
        read_file(content)


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(sorted(CONTENT_BY_VARIANT)),
    st.lists(st.tuples(st.integers(0, 900), st.integers(0, 255)), min_size=1, max_size=4),
)
def test_read_pixels_returns_rgb_or_rejects_corrupted_file(variant, mutations):
    content = bytearray(CONTENT_BY_VARIANT[variant])
    for offset, value in mutations:
        content[offset] = value
    try:
        frame_count = read_header(bytes(content)).frame_count
        is_complete_file(bytes(content))
        pixels = read_pixels(bytes(content))
    except RejectedImageError as error:
        assert str(error).endswith(".")
    else:
        assert frame_count >= 1
        assert (pixels.dtype, pixels.ndim, pixels.shape[-1]) == (np.uint8, 3, 3)


def test_read_pixels_defers_heavy_imports_for_jpeg():
    script = (
        "import sys; from retina_core.io import header, pixels;"
        "content = sys.stdin.buffer.read(); header.read_header(content); pixels.read_pixels(content);"
        "print(sorted({'pydicom', 'openpyxl', 'cv2', 'scipy', 'onnxruntime'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], input=JPEG_CONTENT).strip() == b"[]"
