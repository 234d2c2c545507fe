"""Encoders that store one fundus image in each format that cameras and programs write."""

import io
import struct
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate
from pydicom.pixels import convert_color_space
from skimage.data import retina

# make_fundus_image() stored transposed with orientation 6, capture time 2024-03-05 10:15 and make "Acme".
# It is a file because pi-heif has no encoder; pillow-heif wrote it with quality=75 and chroma=444.
HEIC_PATH = Path(__file__).parent / "data" / "fundus.heic"
# By EXIF orientation, the transposition that the orientation reverses.
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


@cache
def make_fundus_image(height=240):
    """Return an RGB array whose width exceeds its height, so that tests detect transposed axes."""
    image = np.asarray(Image.fromarray(retina()).resize((height, height), Image.Resampling.LANCZOS))
    return np.pad(image, ((0, 0), (height // 20, height // 12), (0, 0)))


def scale_to_bit_depth(image, bit_depth):
    return np.rint(image * ((2**bit_depth - 1) / 255)).astype(np.uint16)


def add_alpha_channel(image):
    """Replace the black pixels of `image` with transparent white."""
    is_black = ~image.any(axis=2, keepdims=True)
    return np.dstack([np.where(is_black, 255, image), np.where(is_black, 0, 255)]).astype(np.uint8)


def convert_to_ycbcr(image):
    return convert_color_space(image, "RGB", "YBR_FULL")


def build_exif(orientation=1, capture_time=None):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    if capture_time:
        tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = capture_time
    return tags


def encode_image(image, file_format, mode=None, **options):
    pillow_image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    buffer = io.BytesIO()
    (pillow_image.convert(mode) if mode else pillow_image).save(buffer, file_format, **options)
    return buffer.getvalue()


def encode_with_orientation(image, orientation, file_format="JPEG", **options):
    transposed_image = Image.fromarray(image).transpose(TRANSPOSE_BY_ORIENTATION[orientation])
    return encode_image(transposed_image, file_format, exif=build_exif(orientation), **options)


def encode_jpeg(image, **options):
    return encode_image(image, "JPEG", **{"quality": 97, "subsampling": 0} | options)


def encode_lossless_jpeg(samples, bit_depth=8):
    options = {"colorspace": "RGB", "outcolorspace": "RGB"} if samples.ndim == 3 else {}
    return bytes(imagecodecs.jpeg8_encode(samples, lossless=True, bitspersample=bit_depth, **options))


def remove_jfif_segment(stream):
    """Remove the segment that declares the components to be YCbCr."""
    return stream[:2] + stream[20:]


def encode_unmarked_rgb_jpeg(image):
    return remove_jfif_segment(encode_jpeg(Image.frombytes("YCbCr", image.shape[1::-1], image.tobytes())))


def encode_tiff(*pages, byteorder=None, **options):
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer, byteorder=byteorder) as writer:
        for page in pages:
            writer.write(page, **{"photometric": "rgb" if page.ndim == 3 else "minisblack"} | options)
    return buffer.getvalue()


def encode_ppm(samples, max_value):
    return b"P6 %d %d %d\n" % (*samples.shape[1::-1], max_value) + samples.astype(">u2").tobytes()


def encode_vol(image, *, eye=b"OD", spacing_mm=0.02, patient_id=b"", exam_ticks=0, birth_days=0.0):
    header = bytearray(2048)
    struct.pack_into("<12s3I", header, 0, b"HSF-OCT-103", 16, 1, 8)
    struct.pack_into("<2I2d", header, 48, *image.shape[::-1], spacing_mm, spacing_mm)
    struct.pack_into("<4sQ2I", header, 84, eye, exam_ticks, 1, 256)
    struct.pack_into("<21s3xd", header, 140, patient_id, birth_days)
    return bytes(header) + image.tobytes() + bytes(256 + 4 * 16 * 8)


def build_dataset(samples, interpretation="RGB", syntax=uid.ExplicitVRLittleEndian, streams=None, **tags):
    """Build a dataset of one frame, unless `tags` has NumberOfFrames. `streams` are compressed frames."""
    frame = samples[0] if "NumberOfFrames" in tags else samples
    bits_allocated = 8 * samples.itemsize
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.update(
        {
            "SOPClassUID": getattr(uid, f"OphthalmicPhotography{bits_allocated}BitImageStorage"),
            "SOPInstanceUID": uid.generate_uid(),
            "Modality": "OP",
            "PatientID": "0042",
            "AcquisitionDateTime": "20240305101500",
            "Rows": frame.shape[0],
            "Columns": frame.shape[1],
            "SamplesPerPixel": 3 if frame.ndim == 3 else 1,
            "PhotometricInterpretation": interpretation,
            **({"PlanarConfiguration": 0} if frame.ndim == 3 else {}),
            "BitsAllocated": bits_allocated,
            "BitsStored": bits_allocated,
            "HighBit": tags.get("BitsStored", bits_allocated) - 1,
            "PixelRepresentation": int(samples.dtype.kind == "i"),
            **tags,
        }
    )
    if tags.get("PlanarConfiguration"):
        samples = np.moveaxis(samples, -1, -3)
    pixel_data = encapsulate([bytes(stream) for stream in streams]) if streams else samples.tobytes()
    dataset.add_new("PixelData", "OB" if streams or bits_allocated == 8 else "OW", pixel_data)
    return dataset


def encode_dataset(dataset):
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def encode_dicom(*arguments, **tags):
    return encode_dataset(build_dataset(*arguments, **tags))


def encode_rle_dicom(image):
    dataset = build_dataset(image)
    dataset.compress(uid.RLELossless)
    return encode_dataset(dataset)


def encode_dicom_without_preamble(image):
    """Omit the preamble and the file meta information, as older archives do."""
    dataset, buffer = build_dataset(image, SpecificCharacterSet="ISO_IR 100"), io.BytesIO()
    del dataset.file_meta
    dataset.save_as(buffer, implicit_vr=True, little_endian=True)
    return buffer.getvalue()


def encode_palette_dicom(image):
    lookup_table_tags = {
        f"{channel}PaletteColorLookupTable{suffix}": value
        for channel in ("Red", "Green", "Blue")
        for suffix, value in (
            ("Descriptor", [256, 0, 16]),
            ("Data", (np.arange(256, dtype="<u2") * 257).tobytes()),
        )
    }
    return encode_dicom(image, "PALETTE COLOR", **lookup_table_tags)


# Encoders of an RGB array, by variant name.
LOSSLESS_ENCODERS = {
    "png": lambda image: encode_image(image, "PNG"),
    "png alpha": lambda image: encode_image(add_alpha_channel(image), "PNG"),
    "png unused alpha": lambda image: encode_image(np.dstack([image, 0 * image[..., 0]]), "PNG"),
    "png 16": lambda image: bytes(imagecodecs.png_encode(scale_to_bit_depth(image, 16))),
    "png 12 in 16": lambda image: bytes(imagecodecs.png_encode(scale_to_bit_depth(image, 12))),
    "png 16 alpha": lambda image: bytes(
        imagecodecs.png_encode(scale_to_bit_depth(add_alpha_channel(image), 16))
    ),
    "png rotated": lambda image: encode_with_orientation(image, 6, "PNG"),
    "tiff": encode_tiff,
    "tiff lzw": lambda image: encode_image(image, "TIFF", compression="tiff_lzw"),
    "tiff alpha": lambda image: encode_image(add_alpha_channel(image), "TIFF"),
    "tiff tiled": lambda image: encode_tiff(image, tile=(64, 64), compression="zlib"),
    "tiff planar": lambda image: encode_tiff(np.moveaxis(image, -1, 0), planarconfig="separate"),
    "tiff 16 big-endian": lambda image: encode_tiff(scale_to_bit_depth(image, 16), byteorder=">"),
    "tiff 16 planar": lambda image: encode_tiff(
        np.moveaxis(scale_to_bit_depth(image, 16), -1, 0), planarconfig="separate"
    ),
    "tiff 12 in 16 lzw": lambda image: encode_tiff(scale_to_bit_depth(image, 12), compression="lzw"),
    "tiff 14 in 16": lambda image: encode_tiff(scale_to_bit_depth(image, 14)),
    "tiff rotated": lambda image: encode_with_orientation(image, 6, "TIFF"),
    "tiff lzw rotated": lambda image: encode_with_orientation(image, 8, "TIFF", compression="tiff_lzw"),
    "tiff 16 rotated": lambda image: encode_tiff(
        scale_to_bit_depth(np.rot90(image), 16), extratags=[(ExifTags.Base.Orientation, "H", 1, 6)]
    ),
    "tiff float16": lambda image: encode_tiff((image / 255).astype(np.float16)),
    "tiff float32": lambda image: encode_tiff((image / 255).astype(np.float32)),
    "tiff float64 big-endian": lambda image: encode_tiff(image / 255, byteorder=">"),
    "tiff float 8-bit range": lambda image: encode_tiff(
        np.float32(image), compression="zlib", predictor=True
    ),
    "tiff float 16-bit range": lambda image: encode_tiff(np.float32(image) * 257, tile=(64, 64)),
    "tiff float alpha": lambda image: encode_tiff(np.float32(add_alpha_channel(image) / 255)),
    "tiff float planar": lambda image: encode_tiff(
        np.float32(np.moveaxis(image, -1, 0) / 255), planarconfig="separate"
    ),
    "tiff float rotated": lambda image: encode_tiff(
        np.float32(np.rot90(image) / 255), extratags=[(ExifTags.Base.Orientation, "H", 1, 6)]
    ),
    "tiff float after thumbnail": lambda image: encode_tiff(image[::8, ::8], np.float32(image / 255)),
    "tiff after thumbnail": lambda image: encode_tiff(image[::8, ::8], image),
    "bmp": lambda image: encode_image(image, "BMP"),
    "webp": lambda image: encode_image(image, "WEBP", lossless=True, method=0),
    "webp rotated": lambda image: encode_with_orientation(image, 8, "WEBP", lossless=True, method=0),
    "jpeg 2000": lambda image: encode_image(image, "JPEG2000"),
    "jpeg 2000 codestream": lambda image: encode_image(image, "JPEG2000", no_jp2=True),
    "jpeg 2000 12 in 16": lambda image: bytes(imagecodecs.jpeg2k_encode(scale_to_bit_depth(image, 12))),
    "ppm": lambda image: encode_image(image, "PPM"),
    "ppm 12": lambda image: encode_ppm(scale_to_bit_depth(image, 12), 4095),
    "ppm 12 in 16": lambda image: encode_ppm(scale_to_bit_depth(image, 12), 65535),
    "dicom": encode_dicom,
    "dicom implicit": lambda image: encode_dicom(image, syntax=uid.ImplicitVRLittleEndian),
    "dicom big-endian": lambda image: encode_dicom(image, syntax=uid.ExplicitVRBigEndian),
    "dicom without preamble": encode_dicom_without_preamble,
    "dicom planar": lambda image: encode_dicom(image, PlanarConfiguration=1),
    "dicom 16": lambda image: encode_dicom(scale_to_bit_depth(image, 16)),
    "dicom 12": lambda image: encode_dicom(scale_to_bit_depth(image, 12), BitsStored=12),
    "dicom 12 by high bit": lambda image: encode_dicom(scale_to_bit_depth(image, 12), HighBit=11),
    "dicom 12 by window": lambda image: encode_dicom(
        scale_to_bit_depth(image, 12), WindowCenter=2048, WindowWidth=4096
    ),
    "dicom 12 by stream": lambda image: encode_dicom(
        scale_to_bit_depth(image, 12),
        "RGB",
        uid.JPEGLosslessSV1,
        [encode_lossless_jpeg(scale_to_bit_depth(image, 12), 12)],
    ),
    "dicom deflated": lambda image: encode_dicom(image, syntax=uid.DeflatedExplicitVRLittleEndian),
    "dicom rle": encode_rle_dicom,
    "dicom lossless jpeg": lambda image: encode_dicom(
        image, "RGB", uid.JPEGLosslessSV1, [encode_lossless_jpeg(image)]
    ),
    "dicom jpeg-ls": lambda image: encode_dicom(
        image, "RGB", uid.JPEGLSLossless, [imagecodecs.jpegls_encode(image)]
    ),
    "dicom jpeg 2000": lambda image: encode_dicom(
        image, "YBR_RCT", uid.JPEG2000Lossless, [encode_image(image, "JPEG2000", no_jp2=True, mct=1)]
    ),
    "dicom vl": lambda image: encode_dicom(image, SOPClassUID=uid.VLPhotographicImageStorage, Modality="XC"),
    "dicom secondary capture": lambda image: encode_dicom(
        image, SOPClassUID=uid.SecondaryCaptureImageStorage
    ),
}
LOSSY_ENCODERS = {
    "jpeg": encode_jpeg,
    "jpeg progressive": lambda image: encode_jpeg(image, progressive=True),
    "jpeg restart markers": lambda image: encode_jpeg(image, restart_marker_rows=1),
    "jpeg cmyk": lambda image: encode_jpeg(image, mode="CMYK"),
    "jpeg rgb": lambda image: encode_jpeg(image, keep_rgb=True),
    "jpeg rotated": lambda image: encode_with_orientation(image, 6, quality=97, subsampling=0),
    "jpeg with preview": lambda image: encode_image(
        image,
        "MPO",
        quality=97,
        subsampling=0,
        save_all=True,
        append_images=[Image.fromarray(image[::8, ::8])],
    ),
    "tiff jpeg": lambda image: encode_image(image, "TIFF", compression="jpeg", quality=97),
    "gif": lambda image: encode_image(image, "GIF"),
    "webp lossy": lambda image: encode_image(image, "WEBP", quality=100, method=0),
    "dicom ybr": lambda image: encode_dicom(convert_to_ycbcr(image), "YBR_FULL"),
    "dicom jpeg": lambda image: encode_dicom(
        image, "YBR_FULL_422", uid.JPEGBaseline8Bit, [encode_jpeg(image, subsampling=1)]
    ),
    "dicom jpeg progressive": lambda image: encode_dicom(
        image, "YBR_FULL", uid.UID("1.2.840.10008.1.2.4.55"), [encode_jpeg(image, progressive=True)]
    ),
    "dicom jpeg progressive tagged baseline": lambda image: encode_dicom(
        image, "YBR_FULL", uid.JPEGBaseline8Bit, [encode_jpeg(image, progressive=True)]
    ),
    "dicom jpeg tagged rgb": lambda image: encode_dicom(
        image, "RGB", uid.JPEGBaseline8Bit, [remove_jfif_segment(encode_jpeg(image))]
    ),
    "dicom jpeg 422 tagged rgb": lambda image: encode_dicom(
        image, "RGB", uid.JPEGBaseline8Bit, [encode_jpeg(image, subsampling=1)]
    ),
    "dicom jpeg with rgb components": lambda image: encode_dicom(
        image, "RGB", uid.JPEGBaseline8Bit, [encode_unmarked_rgb_jpeg(image)]
    ),
}
# Lossless encoders of a greyscale array.
GREYSCALE_ENCODERS = {
    "png": lambda image: encode_image(image, "PNG"),
    "png alpha": lambda image: encode_image(image, "PNG", mode="LA"),
    "png 16": lambda image: encode_image(scale_to_bit_depth(image, 16), "PNG"),
    "png 12 in 16": lambda image: encode_image(scale_to_bit_depth(image, 12), "PNG"),
    "png 8 in 16": lambda image: encode_image(scale_to_bit_depth(image, 8), "PNG"),
    "tiff 12 in 16": lambda image: encode_tiff(scale_to_bit_depth(image, 12)),
    "tiff 16 big-endian": lambda image: encode_tiff(scale_to_bit_depth(image, 16), byteorder=">"),
    "tiff white is zero": lambda image: encode_tiff(255 - image, photometric="miniswhite"),
    "tiff 16 white is zero": lambda image: encode_tiff(
        scale_to_bit_depth(255 - image, 16), photometric="miniswhite"
    ),
    "tiff float": lambda image: encode_tiff((image / 255).astype(np.float32)),
    "tiff float64": lambda image: encode_tiff(image / 255),
    "pgm 16": lambda image: encode_image(scale_to_bit_depth(image, 16), "PPM"),
    "dicom": lambda image: encode_dicom(image, "MONOCHROME2"),
    "dicom monochrome1": lambda image: encode_dicom(255 - image, "MONOCHROME1"),
    "dicom monochrome1 12": lambda image: encode_dicom(
        scale_to_bit_depth(255 - image, 12), "MONOCHROME1", BitsStored=12
    ),
    "dicom signed": lambda image: encode_dicom(
        (image.astype(np.int16) - 128) * 16, "MONOCHROME2", BitsStored=12
    ),
    "dicom palette": encode_palette_dicom,
    "dicom lossless jpeg 12": lambda image: encode_dicom(
        scale_to_bit_depth(image, 12),
        "MONOCHROME2",
        uid.JPEGLosslessSV1,
        [encode_lossless_jpeg(scale_to_bit_depth(image, 12), 12)],
        BitsStored=12,
    ),
    "vol": encode_vol,
}
