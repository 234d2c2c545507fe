"""Pixel decoders for general-purpose raster formats.

Pillow keeps only the high byte of 16-bit colour samples, which leaves 16 levels of a 12-bit image, so
those are decoded with imagecodecs or NumPy.
"""

import io

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from retina_core.io.formats import jpeg, jpeg2000, raster
from retina_core.io.formats.base import CorruptImageError, FileFormat, check_frame_index, check_image_size
from retina_core.io.formats.conversion import apply_exif_orientation, convert_to_rgb, convert_to_uint8
from retina_core.utils.memory import release_memory_for_image
from retina_core.utils.typing import Array

_TAG = ExifTags.Base
_PNG_BIT_DEPTH_OFFSET = 24
_TIFF_WHITE_IS_ZERO, _TIFF_PLANAR = 0, 2
_MAX_CHANNELS = 4
_DIRECT_COLOUR_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16L", "I;16B", "F")


def decode_frame(content: bytes, file_format: FileFormat, frame_index: int) -> NDArray[np.uint8]:
    """Decode one frame to (H, W, 3) RGB in its display orientation."""
    image = raster.open_image(io.BytesIO(content), file_format)
    page_indices = raster.list_page_indices(image)
    check_frame_index(frame_index, len(page_indices))
    release_memory_for_image(*image.size)
    if file_format == "jpeg":
        samples = jpeg.decode_stream(content)
    elif file_format == "jpeg2000":
        samples = jpeg2000.decode_stream(content)
    elif file_format == "png":
        samples = _decode_png(image, content)
    elif isinstance(image, TiffImagePlugin.TiffImageFile):
        samples = _decode_tiff(image, content, page_indices[frame_index])
    elif file_format == "ppm":
        samples = _decode_ppm(image, content)
    elif file_format in ("webp", "heif") and not raster.is_complete_file(content, file_format):
        raise CorruptImageError.from_format(file_format)  # A zero-filled tail decodes without an error.
    else:
        samples = _decode_with_pillow(image)
    # Read after decoding, because Pillow applies the orientation of a TIFF and then removes the tag.
    orientation = raster.read_exif_tags(image).get(_TAG.Orientation, 1)
    return apply_exif_orientation(convert_to_rgb(samples), orientation)


def _decode_with_pillow(image: Image.Image) -> Array:
    if image.mode not in _DIRECT_COLOUR_MODES or (
        "transparency" in image.info and image.mode in ("L", "RGB")
    ):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return np.asarray(image)


def _decode_png(image: Image.Image, content: bytes) -> Array:
    raster.open_image(io.BytesIO(content), "png").verify()  # Decoding does not verify the checksums.
    is_16_bit = content[_PNG_BIT_DEPTH_OFFSET] == 16
    return imagecodecs.png_decode(content) if is_16_bit else _decode_with_pillow(image)


def _decode_tiff(image: TiffImagePlugin.TiffImageFile, content: bytes, page_index: int) -> Array:
    image.seek(page_index)
    check_image_size(*image.size)
    tags = image.tag_v2
    is_float = raster.has_float_samples(image)
    if max(tags.get(_TAG.BitsPerSample, (1,))) <= 8 or image.mode == "CMYK":
        return _decode_with_pillow(image)
    if is_float and tags.get(_TAG.SamplesPerPixel, 1) > _MAX_CHANNELS:
        raise CorruptImageError.from_format("tiff")
    if is_float or len(image.getbands()) > 1:
        samples = imagecodecs.tiff_decode(content, index=page_index)
    else:
        samples = _decode_with_pillow(image)
    if samples.ndim == 2:
        is_inverted = tags.get(_TAG.PhotometricInterpretation) == _TIFF_WHITE_IS_ZERO
        return 255 - convert_to_uint8(samples) if is_inverted else samples
    return np.moveaxis(samples, 0, -1) if tags.get(_TAG.PlanarConfiguration) == _TIFF_PLANAR else samples


def _decode_ppm(image: ImageFile.ImageFile, content: bytes) -> Array:
    decoder_name, _, offset, decoder_arguments = image.tile[0]
    if decoder_name != "ppm" or not isinstance(decoder_arguments, tuple) or decoder_arguments[-1] < 256:
        return _decode_with_pillow(image)
    shape = (image.height, image.width, len(image.getbands()))
    return np.frombuffer(content, ">u2", int(np.prod(shape)), offset).reshape(shape)
