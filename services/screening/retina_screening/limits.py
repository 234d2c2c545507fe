"""Size limits on requests and uploaded files."""

from retina_core.exceptions import PayloadTooLargeError

MIB = 1024**2

MAX_BATCH_BYTES = 4096 * MIB
MAX_BATCH_PARTS = 1000
MAX_BATCH_FILES = 10_000
MAX_ZIP_DIRECTORY_BYTES = 8 * MIB  # fits MAX_BATCH_FILES long paths, each with a directory entry
MAX_UNPACKED_BYTES = 16_384 * MIB
MAX_LIST_BYTES = 16 * MIB
MAX_JSON_BYTES = MIB
MAX_QUERY_PARAMETERS = 1000


def check_size(subject: str, byte_count: int, max_bytes: int) -> None:
    """Raise `PayloadTooLargeError`, naming `subject`, if `byte_count` exceeds `max_bytes`."""
    if byte_count > max_bytes:
        raise PayloadTooLargeError(f"{subject} is larger than the limit of {max_bytes // MIB:,} MiB.")
