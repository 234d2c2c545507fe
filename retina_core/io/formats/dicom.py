"""DICOM parsing: supported SOP classes and transfer syntaxes, and the patient, eye, time and scale tags."""

import hashlib
import io
import re
import struct
import zlib
from datetime import date
from typing import BinaryIO

import pydicom
from pydicom import Dataset, uid
from pydicom.filereader import _read_file_meta_info, read_preamble

from retina_core.exceptions import RejectedImageError
from retina_core.io.formats.base import (
    MAX_PIXELS,
    CorruptImageError,
    Header,
    check_image_size,
    convert_spacing_to_scale,
    format_device_name,
    sanitize_header_text,
)
from retina_core.io.formats.dicom_tags import (
    compute_display_size,
    get_items,
    get_numbers,
    get_pixel_size,
    get_text,
    get_value,
    is_square_pixel,
)
from retina_core.io.formats.dicom_time import get_capture_time
from retina_core.metadata.fields import parse_eye, parse_or_none, parse_patient_id, parse_sex
from retina_core.metadata.orders import parse_order_id, parse_study_uid
from retina_core.metadata.person_names import parse_dicom_name
from retina_core.options import Modality

_WIDEFIELD_SOP_CLASSES = (
    uid.WideFieldOphthalmicPhotographyStereographicProjectionImageStorage,
    uid.WideFieldOphthalmicPhotography3DCoordinatesImageStorage,
)
IMAGE_SOP_CLASSES = (
    uid.OphthalmicPhotography8BitImageStorage,
    uid.OphthalmicPhotography16BitImageStorage,
    uid.VLPhotographicImageStorage,
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
    *_WIDEFIELD_SOP_CLASSES,
)
# A deflated file is read as Explicit VR Little Endian after `_inflate_if_deflated`.
TRANSFER_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.RLELossless,
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.UID("1.2.840.10008.1.2.4.53"),  # JPEG Spectral Selection (retired).
    uid.UID("1.2.840.10008.1.2.4.55"),  # JPEG Full Progression (retired).
)

# Secondary Capture can hold any screenshot, so the Modality tag is checked as well as the SOP class.
_UNSUPPORTED_MODALITIES = {
    "FA": "fluorescein angiogram",
    "OPT": "OCT scan",
    "OPM": "thickness map",
    "OPV": "visual field",
    "DOC": "document",
    "SR": "report",
}
# Values 3 and 4 of ImageType (PS3.3 C.8.17.2.1.4), and variants that vendors write.
_UNSUPPORTED_IMAGE_TYPES = {
    **dict.fromkeys(("FA", "FFA"), "fluorescein angiogram"),
    **dict.fromkeys(("ICG", "ICGA"), "indocyanine green angiogram"),
    "MONTAGE": "montage",
}
_MONOCHROMATIC_IMAGE_TYPES = {"REDFREE", "RED", "GREEN", "BLUE"}
_ANGIOGRAM_BY_CONTRAST_AGENT = {
    "fluorescein": "fluorescein angiogram",
    "indocyanin": "indocyanine green angiogram",
}
_SLO_DEVICE_CODES = {"392001008", "A-00E8A"}  # PS3.16 CID 4202, in SNOMED CT and in the older SNOMED RT.
_MIN_WIDEFIELD_DEGREES = 90
_MAX_INFLATED_HEADER_BYTES = 16 * 1024**2
_MAX_INFLATED_BYTES = 6 * MAX_PIXELS + _MAX_INFLATED_HEADER_BYTES  # One 16-bit RGB frame of the maximum size.
_MAX_PLACEHOLDER_BIRTH_DATE = date(1900, 1, 1)  # Software writes this or an earlier date for "unknown".
_SEQUENCE_DELIMITER = b"\xfe\xff\xdd\xe0\0\0\0\0"
_UNDEFINED_LENGTH = 0xFFFFFFFF


def read_dataset(file: BinaryIO, *, include_pixels: bool) -> Dataset:
    """Parse `file`. Raise `RejectedImageError` for an unsupported SOP class, transfer syntax or size."""
    file = _inflate_if_deflated(file, include_pixels=include_pixels)
    dataset = pydicom.dcmread(file, stop_before_pixels=not include_pixels, force=True)
    _check_object_type(dataset)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit_vr = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if is_implicit_vr else uid.ExplicitVRLittleEndian
        )
    _check_transfer_syntax(dataset.file_meta.TransferSyntaxUID)
    # Rows and Columns follow the patient tags, so this also rejects a file truncated inside PatientID.
    check_image_size(*compute_display_size(dataset))
    return dataset


def get_frame_count(dataset: Dataset) -> int:
    """Return NumberOfFrames, or 1 if it is absent or not positive."""
    return max(1, int(dataset.get("NumberOfFrames") or 1))


def read_header(file: BinaryIO) -> Header:
    """Read the metadata of a DICOM file without its pixel data."""
    dataset = read_dataset(file, include_pixels=False)
    captured_at, capture_time_issue = get_capture_time(dataset)
    sex = parse_or_none(parse_sex, get_text(dataset, "PatientSex"))
    microns_per_pixel = _get_scale(dataset)
    return Header(
        "dicom",
        frame_count=get_frame_count(dataset),
        patient_id=parse_or_none(parse_patient_id, get_text(dataset, "PatientID")),
        patient_name=_get_patient_name(dataset),
        issuer=sanitize_header_text(get_text(dataset, "IssuerOfPatientID")),
        universal_issuer=_get_universal_issuer(dataset),
        birth_date=_get_birth_date(dataset),
        sex=None if sex == "other" else sex,  # Cameras write O when no sex was entered.
        eye=parse_or_none(parse_eye, get_text(dataset, "ImageLaterality"))
        or parse_or_none(parse_eye, get_text(dataset, "Laterality")),
        captured_at=captured_at,
        captured_at_source="dicom" if captured_at else None,
        capture_time_issue=capture_time_issue,
        device=format_device_name(
            get_text(dataset, "Manufacturer"), get_text(dataset, "ManufacturerModelName")
        ),
        instance_uid=sanitize_header_text(get_text(dataset, "SOPInstanceUID")),
        order_id=_get_order_id(dataset),
        study_uid=parse_or_none(parse_study_uid, get_text(dataset, "StudyInstanceUID")),
        modality=_get_modality(dataset),
        microns_per_pixel=microns_per_pixel,
        scale_source="dicom" if microns_per_pixel else None,
    )


def is_complete_file(content: bytes) -> bool:
    """Return whether `content` extends to the end of its PixelData element."""
    file = _inflate_if_deflated(io.BytesIO(content), include_pixels=True)
    content = file.read()
    is_implicit_vr, is_little_endian = read_dataset(file, include_pixels=False).original_encoding
    # The file position is at the PixelData element, whose header ends with the 4-byte value length.
    value_offset = file.tell() + (8 if is_implicit_vr else 12)
    (value_length,) = struct.unpack_from("<I" if is_little_endian else ">I", content, value_offset - 4)
    if value_length == _UNDEFINED_LENGTH:
        return content.find(_SEQUENCE_DELIMITER, value_offset) >= 0
    return bool(len(content) >= value_offset + value_length)


def compute_pixel_digest(file: BinaryIO) -> str | None:
    """Return the SHA-256 digest of the PixelData value, or None if it is absent."""
    pixel_data = read_dataset(file, include_pixels=True).get("PixelData")
    return hashlib.sha256(pixel_data).hexdigest() if pixel_data else None


def is_monochromatic(dataset: Dataset) -> bool:
    """Return whether the tags declare a single-band or two-colour image, however its samples are stored."""
    has_unused_samples = get_value(dataset, "SamplesPerPixelUsed") in (1, 2)
    return has_unused_samples or not _MONOCHROMATIC_IMAGE_TYPES.isdisjoint(_get_image_types(dataset))


def _get_patient_name(dataset: Dataset) -> str | None:
    """Return the name, unless it repeats the patient id, as in pseudonymized files."""
    name = parse_dicom_name(get_text(dataset, "PatientName"))
    return sanitize_header_text(name) if name and name != get_text(dataset, "PatientID") else None


def _get_order_id(dataset: Dataset) -> str | None:
    """Return the AccessionNumber of the study, else that of the first request that has one."""
    items = [dataset, *get_items(dataset, "RequestAttributesSequence")]
    order_ids = (parse_or_none(parse_order_id, get_text(item, "AccessionNumber")) for item in items)
    return next(filter(None, order_ids), None)


def _inflate_if_deflated(file: BinaryIO, *, include_pixels: bool) -> BinaryIO:
    """Return `file` at offset 0, or its inflated dataset. pydicom would inflate without a size limit."""
    if not _is_deflated(file):
        file.seek(0)
        return file
    decompressor = zlib.decompressobj(-zlib.MAX_WBITS)
    max_bytes = _MAX_INFLATED_BYTES if include_pixels else _MAX_INFLATED_HEADER_BYTES
    content = decompressor.decompress(file.read(), max_bytes)
    if include_pixels and not decompressor.eof:
        if len(content) < max_bytes:
            raise CorruptImageError.from_format("dicom")
        raise RejectedImageError(
            f"The deflated DICOM file expands to more than {max_bytes // 10**6} MB. "
            "Export each photograph as a separate file."
        )
    if _is_deflated(io.BytesIO(content)):  # Nested compression would bypass the limit.
        raise CorruptImageError.from_format("dicom")
    return io.BytesIO(content)


def _is_deflated(file: BinaryIO) -> bool:
    """Read the file meta information exactly as `dcmread` does, leaving `file` at the dataset."""
    file.seek(0)
    read_preamble(file, force=True)
    return get_text(_read_file_meta_info(file), "TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian


def _get_image_types(dataset: Dataset) -> list[str]:
    return re.sub(r"[ _-]", "", get_text(dataset, "ImageType").upper()).split("\\")


def _get_unsupported_image_type(dataset: Dataset) -> str | None:
    """Return the name of an angiogram or montage that ImageType or the contrast agent identifies."""
    image_types = _get_image_types(dataset)
    if name := next(filter(None, map(_UNSUPPORTED_IMAGE_TYPES.get, image_types)), None):
        return name
    # The colour and red-free images of an angiography study may list its contrast agent too.
    if "COLOR" in image_types or is_monochromatic(dataset) or get_value(dataset, "SamplesPerPixel") != 1:
        return None
    agents = [get_text(item, "CodeMeaning") for item in get_items(dataset, "ContrastBolusAgentSequence")]
    agent_text = " ".join([get_text(dataset, "ContrastBolusAgent"), *agents]).lower()
    return next((name for agent, name in _ANGIOGRAM_BY_CONTRAST_AGENT.items() if agent in agent_text), None)


def _check_object_type(dataset: Dataset) -> None:
    sop_class = uid.UID(
        get_text(dataset, "SOPClassUID") or get_text(dataset.file_meta, "MediaStorageSOPClassUID")
    )
    if not sop_class:
        raise CorruptImageError.from_format("dicom")
    if sop_class in IMAGE_SOP_CLASSES:
        unsupported_type = _UNSUPPORTED_MODALITIES.get(get_text(dataset, "Modality"))
        unsupported_type = unsupported_type or _get_unsupported_image_type(dataset)
    elif sop_class == uid.OphthalmicTomographyImageStorage:
        unsupported_type = "OCT scan (Ophthalmic Tomography)"
    else:
        unsupported_type = (
            f"{sop_class.name.removesuffix(' Storage') if sop_class.keyword else 'private'} object"
        )
    if unsupported_type:
        raise RejectedImageError(
            f"The file is a DICOM {unsupported_type}, not a retinal photograph. "
            "Send the fundus or SLO picture instead."
        )


def _check_transfer_syntax(syntax: uid.UID) -> None:
    if syntax not in TRANSFER_SYNTAXES:
        raise RejectedImageError(
            f"The DICOM file is encoded as {syntax.name if syntax.keyword else 'a private syntax'}, which "
            "cannot be read. Set the camera to send it uncompressed or as baseline JPEG."
        )


def _get_birth_date(dataset: Dataset) -> date | None:
    try:
        birth_date = date.fromisoformat(get_text(dataset, "PatientBirthDate").replace(".", ""))
    except ValueError:
        return None
    return birth_date if birth_date > _MAX_PLACEHOLDER_BIRTH_DATE else None


def _get_universal_issuer(dataset: Dataset) -> str | None:
    qualifiers = get_items(dataset, "IssuerOfPatientIDQualifiersSequence")
    return sanitize_header_text(get_text(qualifiers[0], "UniversalEntityID")) if qualifiers else None


def _get_scale(dataset: Dataset) -> float | None:
    """Return the micrometres per pixel of the image at its display size."""
    spacing_mm = get_pixel_size(dataset, "PixelSpacing")
    if spacing_mm is None:
        return None
    if not is_square_pixel(spacing_mm):
        spacing_mm = (min(spacing_mm), min(spacing_mm))
    return convert_spacing_to_scale(spacing_mm, *compute_display_size(dataset))


def _get_modality(dataset: Dataset) -> Modality | None:
    field_degrees = max(get_numbers(dataset, "HorizontalFieldOfView"), default=0)
    if dataset.get("SOPClassUID") in _WIDEFIELD_SOP_CLASSES or field_degrees >= _MIN_WIDEFIELD_DEGREES:
        return "widefield"
    devices = get_items(dataset, "AcquisitionDeviceTypeCodeSequence")
    is_slo_device = any(get_text(device, "CodeValue") in _SLO_DEVICE_CODES for device in devices)
    # True-colour and wide-field devices have the same code, so a colour image is classified by its pixels.
    if is_slo_device and (get_value(dataset, "SamplesPerPixel") == 1 or is_monochromatic(dataset)):
        return "slo"
    return "grey" if is_monochromatic(dataset) else None
