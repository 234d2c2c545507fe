"""Detection of the JPEG copy that many cameras save next to a DICOM file."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from PIL import Image, ImageChops, ImageStat

from retina_core.exceptions import InputError
from retina_core.io.formats import jpeg_segments
from retina_core.io.formats.base import detect_format
from retina_core.io.header import read_header
from retina_core.io.truncation import is_complete_file
from retina_core.metadata.filenames import get_extension, remove_extension

__all__ = [
    "JPEG_EXTENSIONS",
    "find_duplicate_candidates",
    "find_duplicate_jpegs",
    "format_duplicate_reason",
    "is_duplicate_image",
]

JPEG_EXTENSIONS = ("jpg", "jpeg")
_DICOM_EXTENSIONS = ("dcm", "dicom", "dic", "")
_COMPARISON_SIZE_PX = 512
# Grey levels at the comparison size. Recompression stays within these limits, and a retake exceeds them.
_MAX_MEAN_DIFFERENCE, _MAX_PIXEL_DIFFERENCE = 1.25, 12


def find_duplicate_jpegs(names: Iterable[str], read_file: Callable[[str], bytes]) -> dict[str, str]:
    """Find the JPEG files to skip because a DICOM file with the same stem holds the same image.

    Parameters
    ----------
    names : iterable of str
        Relative file paths.
    read_file : callable
        Returns the content for a name. If it raises `OSError` or `InputError`, the pair is not a
        duplicate, and the caller reports the error when it reads the file.

    Returns
    -------
    dict of str to str
        The DICOM file's name by JPEG name.
    """
    duplicates = {}
    for jpeg_name, dicom_name in find_duplicate_candidates(names).items():
        with suppress(OSError, InputError):
            if is_duplicate_image(read_file(jpeg_name), read_file(dicom_name)):
                duplicates[jpeg_name] = dicom_name
    return duplicates


def find_duplicate_candidates(names: Iterable[str]) -> dict[str, str]:
    """Pair each JPEG file with the DICOM file that has the same directory and stem, by name only.

    Parameters
    ----------
    names : iterable of str
        Relative file paths.

    Returns
    -------
    dict of str to str
        The DICOM file's name by JPEG name.
    """
    names_by_stem = defaultdict(list)
    for name in names:
        names_by_stem[remove_extension(name)].append(name)
    return {
        jpeg_name: dicom_name
        for stem_names in names_by_stem.values()
        for jpeg_name in stem_names
        if get_extension(jpeg_name) in JPEG_EXTENSIONS
        for dicom_name in stem_names
        if get_extension(dicom_name) in _DICOM_EXTENSIONS
    }


def is_duplicate_image(jpeg_content: bytes, dicom_content: bytes) -> bool:
    """Return whether a DICOM file is complete and holds the same image as a JPEG file.

    Parameters
    ----------
    jpeg_content, dicom_content : bytes

    Returns
    -------
    bool
        True if the scan data is identical, or the pixels differ by no more than recompression does.
    """
    try:
        if detect_format(jpeg_content) != "jpeg" or read_header(dicom_content).format != "dicom":
            return False
        scan_data = jpeg_segments.get_scan_data(jpeg_content)
        is_encapsulated = bool(scan_data) and scan_data in dicom_content
        return is_complete_file(dicom_content) and (
            is_encapsulated or _has_similar_pixels(jpeg_content, dicom_content)
        )
    except InputError:
        return False


def format_duplicate_reason(dicom_name: str) -> str:
    """Return the reason that is shown for a skipped JPEG copy.

    Parameters
    ----------
    dicom_name : str

    Returns
    -------
    str
    """
    return f"The same photograph as {dicom_name}."


def _has_similar_pixels(jpeg_content: bytes, dicom_content: bytes) -> bool:
    from retina_core.io.pixels import read_pixels  # Deferred: the API and the camera clients avoid NumPy.

    jpeg_image = Image.fromarray(read_pixels(jpeg_content)).convert("L")
    dicom_image = Image.fromarray(read_pixels(dicom_content, as_stored=True)).convert("L")
    if jpeg_image.size != dicom_image.size:
        return False
    factor = max(2, round(max(jpeg_image.size) / _COMPARISON_SIZE_PX))
    difference = ImageStat.Stat(ImageChops.difference(jpeg_image.reduce(factor), dicom_image.reduce(factor)))
    return difference.mean[0] <= _MAX_MEAN_DIFFERENCE and difference.extrema[0][1] <= _MAX_PIXEL_DIFFERENCE
