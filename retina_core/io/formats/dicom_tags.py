"""Fault-tolerant access to optional DICOM elements, and the image geometry that they define."""

import math

from pydicom import Dataset, Sequence
from pydicom.multival import MultiValue

_SQUARE_PIXEL_TOLERANCE = 0.02
_MAX_PIXEL_ASPECT_RATIO = 4
# In order of precedence. Each holds the vertical and then the horizontal size of a pixel.
_PIXEL_SIZE_KEYWORDS = (
    "PixelSpacing",
    "ImagerPixelSpacing",
    "NominalScannedPixelSpacing",
    "PixelAspectRatio",
)


def get_value(dataset: Dataset, keyword: str) -> object:
    """Return an element's value, or None if it is absent or malformed."""
    try:
        return dataset.get(keyword)
    except Exception:  # pydicom parses lazily, and raises many exception types for a malformed value.
        return None


def get_items(dataset: Dataset, keyword: str) -> list[Dataset]:
    """Return the items of a sequence element, or [] if it is absent or malformed."""
    value = get_value(dataset, keyword)
    return list(value) if isinstance(value, Sequence) else []


def get_text(dataset: Dataset, keyword: str) -> str:
    """Return an element's values joined by backslashes, or "" if it is absent or malformed."""
    value = get_value(dataset, keyword)
    values = value if isinstance(value, MultiValue) else [value]
    return "\\".join(str(item) for item in values if item is not None).strip(" \0")


def get_numbers(dataset: Dataset, keyword: str) -> list[float]:
    """Return an element's values as numbers, or [] if it is absent or malformed."""
    try:
        return [float(item) for item in get_text(dataset, keyword).split("\\")]
    except ValueError:
        return []


def get_pixel_size(dataset: Dataset, keyword: str) -> tuple[float, float] | None:
    """Return the (vertical, horizontal) pixel size in `keyword`, unless it is invalid or a placeholder."""
    sizes = get_numbers(dataset, keyword)
    if len(sizes) != 2 or sizes == [1, 1] or not all(0 < size < math.inf for size in sizes):
        return None
    return (sizes[0], sizes[1]) if max(sizes) <= _MAX_PIXEL_ASPECT_RATIO * min(sizes) else None


def is_square_pixel(pixel_size: tuple[float, float]) -> bool:
    """Return whether the two sides of `pixel_size` differ by at most 2%."""
    return abs(pixel_size[0] - pixel_size[1]) <= _SQUARE_PIXEL_TOLERANCE * pixel_size[0]


def compute_display_size(dataset: Dataset) -> tuple[int, int]:
    """Return the (width, height) at which pixels are square. Only the coarser axis is enlarged."""
    pixel_size = next(
        filter(None, (get_pixel_size(dataset, keyword) for keyword in _PIXEL_SIZE_KEYWORDS)), None
    )
    if pixel_size is None or is_square_pixel(pixel_size):
        return dataset.Columns, dataset.Rows
    vertical_factor, horizontal_factor = (size / min(pixel_size) for size in pixel_size)
    return round(dataset.Columns * horizontal_factor), round(dataset.Rows * vertical_factor)
