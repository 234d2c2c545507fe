"""Limits on one uploaded image file, which the service and the camera clients both enforce."""

from retina_core.exceptions import PayloadTooLargeError

__all__ = ["MAX_FILE_BYTES", "MAX_FRAMES", "check_file_size", "check_frame_count"]

MAX_FILE_BYTES = 320 * 1024**2  # 50 megapixels of uncompressed 16-bit colour
MAX_FRAMES = 64


def check_file_size(size_bytes: int) -> None:
    """Raise `PayloadTooLargeError` if `size_bytes` exceeds `MAX_FILE_BYTES`."""
    if size_bytes > MAX_FILE_BYTES:
        raise PayloadTooLargeError(f"The file is larger than the limit of {MAX_FILE_BYTES // 1024**2} MiB.")


def check_frame_count(frame_count: int) -> None:
    """Raise `PayloadTooLargeError` if `frame_count` exceeds `MAX_FRAMES`."""
    if frame_count > MAX_FRAMES:
        raise PayloadTooLargeError(f"The file has {frame_count} frames, and the limit is {MAX_FRAMES}.")
