"""The memory policy for large input images."""

import ctypes
import sys

# Smaller images fit beside the networks' working memory within a worker's 500 MB.
LARGE_IMAGE_PIXEL_COUNT = 8_000_000

# Only glibc has this function. It retains freed memory, but does not use it for an allocation over 32 MB.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def is_large_image(width: int, height: int) -> bool:
    """Return whether an image of this size has more than `LARGE_IMAGE_PIXEL_COUNT` pixels."""
    return width * height > LARGE_IMAGE_PIXEL_COUNT


def release_memory_for_image(width: int, height: int) -> None:
    """Before a large image is decoded, return the memory that earlier analyses freed to the system."""
    if _malloc_trim and is_large_image(width, height):
        _malloc_trim(0)
