"""The encoding and comparison of vessel signatures. This module does not load numpy.

A signature is two bitmaps on a log-polar grid around the optic disc: the cells that contain a vessel, and the
cells that are readable. Bit `angle_index * RING_COUNT + ring_index` is one cell, so a rotation of the image
is a cyclic shift of the bitmap.
"""

import base64
import math
from functools import lru_cache

from retina_core.result import Result

__all__ = ["compute_signature_similarity", "is_same_eye"]

ANGLE_COUNT = 192
RING_COUNT = 16
MIN_SAME_EYE_SIMILARITY = 0.4
# Each ring is 8% larger than the one before. Without a fovea, the scale can be wrong by a quarter.
MAX_RING_SHIFT = 3
# A correlation over a smaller overlap is too often high by chance.
MIN_OVERLAP_FRACTION = 0.35

_CELL_COUNT = ANGLE_COUNT * RING_COUNT
_RING_BYTES = RING_COUNT // 8
_OUTER_RING_MASK = sum(1 << (index * RING_COUNT + RING_COUNT - 1) for index in range(ANGLE_COUNT))


def encode_signature(vessel_bitmap: bytes, readable_bitmap: bytes) -> str:
    """Return the Base64 text of the two little-endian bitmaps."""
    return base64.b64encode(vessel_bitmap + readable_bitmap).decode()


def is_same_eye(first_result: Result, second_result: Result) -> bool:
    """Return whether two images show the same vessel pattern, under any rotation and reflection.

    Parameters
    ----------
    first_result, second_result : Result

    Returns
    -------
    bool
        False if either result has no `vessel_signature`.
    """
    if not (first_result.vessel_signature and second_result.vessel_signature):
        return False
    similarity = compute_signature_similarity(first_result.vessel_signature, second_result.vessel_signature)
    return similarity >= MIN_SAME_EYE_SIMILARITY


@lru_cache(maxsize=1024)
def compute_signature_similarity(first_signature: str, second_signature: str) -> float:
    """Return the maximum correlation over rotations, reflection and changes of scale.

    Parameters
    ----------
    first_signature, second_signature : str
        Values of `Result.vessel_signature`.

    Returns
    -------
    float
        The phi coefficient of the vessel bits over the cells that are readable in both, from 0 to 1.
    """
    first_bitmaps = _decode_bitmaps(first_signature, is_reflected=False)
    similarities = []
    for is_reflected in (False, True):
        second_bitmaps = _decode_bitmaps(second_signature, is_reflected=is_reflected)
        similarities.append(_maximize_correlation(first_bitmaps, second_bitmaps))
        for fixed, shifted in ((first_bitmaps, second_bitmaps), (second_bitmaps, first_bitmaps)):
            for _ in range(MAX_RING_SHIFT):
                shifted = _shift_rings(shifted)
                similarities.append(_maximize_correlation(fixed, shifted))
    return max(similarities)


def _decode_bitmaps(signature: str, *, is_reflected: bool) -> tuple[int, int]:
    content = base64.b64decode(signature)
    rays = [content[offset : offset + _RING_BYTES] for offset in range(0, len(content), _RING_BYTES)]
    step = -1 if is_reflected else 1
    vessels, readable = (
        int.from_bytes(b"".join(bitmap[::step]), "little")
        for bitmap in (rays[:ANGLE_COUNT], rays[ANGLE_COUNT:])
    )
    return vessels, readable


def _shift_rings(bitmaps: tuple[int, int]) -> tuple[int, int]:
    """Move every cell outwards by one ring, and drop the outer ring."""
    vessels, readable = ((bitmap & ~_OUTER_RING_MASK) << 1 for bitmap in bitmaps)
    return vessels, readable


def _maximize_correlation(fixed: tuple[int, int], rotating: tuple[int, int]) -> float:
    fixed_vessels, fixed_readable = fixed
    # Two concatenated copies turn a cyclic shift into a linear shift.
    vessels, readable = (bitmap << _CELL_COUNT | bitmap for bitmap in rotating)
    max_correlation = 0.0
    for shift in range(0, _CELL_COUNT, RING_COUNT):
        overlap = fixed_readable & readable >> shift
        if (cell_count := overlap.bit_count()) < MIN_OVERLAP_FRACTION * _CELL_COUNT:
            continue
        first_bits, second_bits = fixed_vessels & overlap, vessels >> shift & overlap
        first_count, second_count = first_bits.bit_count(), second_bits.bit_count()
        covariance = cell_count * (first_bits & second_bits).bit_count() - first_count * second_count
        variances = first_count * (cell_count - first_count) * second_count * (cell_count - second_count)
        if variances:
            max_correlation = max(max_correlation, covariance / math.sqrt(variances))
    return max_correlation
