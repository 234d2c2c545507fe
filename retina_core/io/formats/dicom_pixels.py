"""Decoder for the pixel data of one DICOM frame."""

import io
from typing import NamedTuple

import imagecodecs
import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import get_frame
from pydicom.pixels.processing import apply_color_lut, convert_color_space
from pydicom.pixels.utils import get_j2k_parameters, pixel_array

from retina_core.exceptions import RejectedImageError
from retina_core.io.formats import dicom, jpeg, jpeg2000
from retina_core.io.formats.base import check_frame_index, sanitize_header_text
from retina_core.io.formats.colour_layout import correct_planar_configuration, is_ycbcr
from retina_core.io.formats.conversion import convert_to_uint8
from retina_core.io.formats.dicom_tags import compute_display_size, get_numbers
from retina_core.utils.memory import release_memory_for_image
from retina_core.utils.typing import Array

_YCBCR_INTERPRETATIONS = ("YBR_FULL", "YBR_FULL_422")
_SUPPORTED_INTERPRETATIONS = (
    *("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR", "RGB", *_YCBCR_INTERPRETATIONS),
    *("YBR_RCT", "YBR_ICT"),  # The JPEG 2000 decoder converts these to RGB.
)
_MIN_GREEN_FRACTION = 0.25  # Of the brightest channel's mean. A darker green channel is unused.


class _DecodedFrame(NamedTuple):
    """Decoded samples, their nominal photometric interpretation, and the compressed stream's precision."""

    samples: Array
    interpretation: str
    stream_bit_depth: int | None = None


def decode_frame(content: bytes, frame_index: int, *, as_stored: bool) -> Array:
    """Decode one frame to (H, W) greyscale or (H, W, 3) RGB uint8 samples. See `read_pixels`."""
    dataset = dicom.read_dataset(io.BytesIO(content), include_pixels=True)
    check_frame_index(frame_index, dicom.get_frame_count(dataset))
    release_memory_for_image(dataset.Columns, dataset.Rows)
    image = _decode_image(dataset, frame_index)
    if as_stored:
        return image
    if image.ndim == 3 and dicom.is_monochromatic(dataset):
        image = _select_signal_channel(image)
    display_size = compute_display_size(dataset)
    if display_size == (dataset.Columns, dataset.Rows):
        return image
    return np.asarray(Image.fromarray(image).resize(display_size, Image.Resampling.BICUBIC))


def _decode_image(dataset: Dataset, frame_index: int) -> Array:
    samples, interpretation, stream_bit_depth = _decode_samples(dataset, frame_index)
    if interpretation not in _SUPPORTED_INTERPRETATIONS:
        raise RejectedImageError(
            "The DICOM file uses a colour model that cannot be read: PhotometricInterpretation is "
            f"{sanitize_header_text(str(interpretation))!r}. Export it as RGB or as JPEG."
        )
    if interpretation == "PALETTE COLOR" and samples.ndim == 2:
        return convert_to_uint8(apply_color_lut(samples, dataset)[..., :3])
    image = convert_to_uint8(samples, _get_bit_depth(dataset, samples, stream_bit_depth))
    if image.ndim == 2:
        return 255 - image if interpretation == "MONOCHROME1" else image
    if is_ycbcr(image, default=interpretation in _YCBCR_INTERPRETATIONS):
        return convert_color_space(image, "YBR_FULL", "RGB")
    return image


def _decode_samples(dataset: Dataset, frame_index: int) -> _DecodedFrame:
    syntax, interpretation = dataset.file_meta.TransferSyntaxUID, dataset.PhotometricInterpretation
    if not syntax.is_encapsulated:
        return _DecodedFrame(_decode_native_frame(dataset, frame_index), interpretation)
    if syntax == uid.RLELossless:
        return _DecodedFrame(pixel_array(dataset, index=frame_index, raw=True), interpretation)
    stream = get_frame(dataset.PixelData, frame_index, number_of_frames=dicom.get_frame_count(dataset))
    if syntax in uid.JPEG2000TransferSyntaxes:
        samples = jpeg2000.decode_stream(stream)
        return _DecodedFrame(samples, interpretation, get_j2k_parameters(stream).get("precision"))
    frame_header = jpeg.read_frame_header(stream)
    if syntax in uid.JPEGLSTransferSyntaxes:
        samples = imagecodecs.jpegls_decode(stream)
        if samples.shape == (3, frame_header.height, frame_header.width):
            samples = np.moveaxis(samples, 0, -1)
        return _DecodedFrame(samples, interpretation, frame_header.precision)
    samples = jpeg.decode_stream(stream)
    if frame_header.is_lossless or frame_header.component_count == 1:
        return _DecodedFrame(samples, interpretation, frame_header.precision)
    if interpretation == "RGB" and not frame_header.is_subsampled:
        # The decoder assumes YCbCr for a stream without a colour marker, and the tag is unreliable.
        raw_samples = jpeg.decode_raw_components(stream)
        if not is_ycbcr(convert_to_uint8(raw_samples, frame_header.precision), default=True):
            samples = raw_samples
    return _DecodedFrame(samples, "RGB", frame_header.precision)


def _decode_native_frame(dataset: Dataset, frame_index: int) -> Array:
    """Decode uncompressed samples, inferring chroma subsampling from the length of PixelData."""
    if dataset.SamplesPerPixel != 3:
        return pixel_array(dataset, index=frame_index, raw=True)
    pixel_count = dataset.Rows * dataset.Columns * dicom.get_frame_count(dataset)
    element = dataset.get_item("PixelData")
    assert isinstance(element, RawDataElement)  # Its length is the declared one, even in a truncated file.
    is_subsampled = element.length == 2 * pixel_count * dataset.BitsAllocated // 8
    is_tagged_planar = dataset.get("PlanarConfiguration") == 1 and not is_subsampled
    samples = pixel_array(
        dataset,
        index=frame_index,
        raw=True,
        photometric_interpretation="YBR_FULL_422" if is_subsampled else "RGB",
        planar_configuration=int(is_tagged_planar),
    )
    return (
        samples if is_subsampled else correct_planar_configuration(samples, is_tagged_planar=is_tagged_planar)
    )


def _get_bit_depth(dataset: Dataset, samples: Array, stream_bit_depth: int | None) -> int:
    """Return BitsStored, unless the file declares a smaller depth elsewhere and `samples` fit in it.

    The samples alone are no evidence, because an underexposed image also has a small maximum.
    """
    bit_depths = [stream_bit_depth or dataset.BitsStored]
    bit_depths += [int(high_bit) + 1 for high_bit in get_numbers(dataset, "HighBit")]
    window = get_numbers(dataset, "WindowCenter")[:1] + get_numbers(dataset, "WindowWidth")[:1]
    bit_depths += [
        depth
        for depth in (8, 10, 12, 14)
        if len(window) == 2 and np.allclose(window, [2**depth / 2, 2**depth], rtol=0, atol=1)
    ]
    max_sample = int(samples.max())
    return int(min([dataset.BitsStored, *(depth for depth in bit_depths if max_sample < 2**depth)]))


def _select_signal_channel(image: Array) -> Array:
    """Return the green channel, which has the highest vessel contrast, or the brightest if it is unused."""
    channel_means = image[::8, ::8].mean(axis=(0, 1))
    is_green_used = channel_means[1] >= _MIN_GREEN_FRACTION * channel_means.max()
    return image[..., 1 if is_green_used else int(channel_means.argmax())]
