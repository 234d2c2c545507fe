"""Value types for a file to upload and for the result of its upload."""

from dataclasses import asdict, dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple, Self

from retina_camera.archive_members import ArchiveMember, SourcePath
from retina_core.exceptions import InputError
from retina_core.io.duplicates import format_duplicate_reason
from retina_core.io.header import Header, read_header
from retina_core.io.limits import check_file_size, check_frame_count
from retina_core.metadata.fields import ImageMetadata
from retina_core.metadata.file_list import FileListEntry
from retina_core.metadata.filenames import get_extension, get_skip_reason
from retina_core.metadata.resolver import MetadataResolver

# More files than this have bulk priority, so that they do not delay patients who are waiting for a result.
MAX_FILES_PER_VISIT = 8


class UploadStatus(StrEnum):
    """The service's `verdict` for a file, or a client-side status that a retry may change."""

    ACCEPTED = "accepted"
    DUPLICATE = "duplicate"
    HELD = "held"
    SKIPPED = "skipped"
    REFUSED = "refused"
    FAILED = "failed"  # client-side: a read error or a server error
    INCOMPLETE = "incomplete"  # client-side: the file may still be being written


class FileSignature(NamedTuple):
    """The size and modification time that identify one version of a file."""

    size_bytes: int
    modified_ns: int

    @classmethod
    def from_path(cls, path: SourcePath) -> Self:
        """Read the current signature of `path`. An archive member has its archive's modification time."""
        if isinstance(path, ArchiveMember):
            return cls(path.info.file_size, path.archive_path.stat().st_mtime_ns)
        stat_result = path.stat()
        return cls(stat_result.st_size, stat_result.st_mtime_ns)


@dataclass(frozen=True)
class UploadResult:
    """The status of a file, its reason, and the ids of the images stored from it."""

    status: UploadStatus
    reason: str | None = None
    image_ids: tuple[str, ...] = ()

    @classmethod
    def from_read_error(cls, error: OSError) -> Self:
        """Create the result for a file that cannot be read."""
        return cls(UploadStatus.FAILED, f"The file cannot be read: {error.strerror}.")

    @classmethod
    def for_duplicate_jpeg(cls, dicom_name: str) -> Self:
        """Create the result for a JPEG file that has the same image as the DICOM file `dicom_name`."""
        return cls(UploadStatus.SKIPPED, format_duplicate_reason(dicom_name))

    @property
    def is_stored(self) -> bool:
        """Whether the service has stored the file."""
        return bool(self.image_ids)

    @property
    def is_undelivered(self) -> bool:
        """Whether the file is neither stored nor deliberately skipped."""
        return not self.is_stored and self.status != UploadStatus.SKIPPED

    @property
    def is_retryable(self) -> bool:
        """Whether another attempt may have a different result."""
        return self.status in (UploadStatus.FAILED, UploadStatus.INCOMPLETE)

    def format_line(self, file_name: str) -> str:
        """Format the console line that reports this result."""
        label = "NOT DELIVERED" if self.is_undelivered else self.status
        return f"{label}: {file_name}" + (f": {self.reason}" if self.reason else "")


@dataclass(frozen=True)
class UploadItem:
    """One version of a file, with the metadata from the file list and the filename pattern.

    `list_entry` is the line of the list that supplied metadata. `warning` is reported if the file is held.
    `is_correction` means that the user has changed the metadata of a file that was uploaded before.
    """

    path: SourcePath
    name: str
    signature: FileSignature
    metadata: ImageMetadata
    list_entry: FileListEntry | None = None
    warning: str | None = None
    is_correction: bool = False

    def read_header(self) -> Header:
        """Read the image header without decoding the pixels."""
        with self.path.open("rb") as file:
            return read_header(file)

    def validate_header(self) -> Header:
        """Read the header, and raise `InputError` if the service would refuse the file."""
        check_file_size(self.signature.size_bytes)
        header = self.read_header()
        check_frame_count(header.frame_count)
        return header


def create_upload_item(path: SourcePath, name: str, resolver: MetadataResolver) -> UploadItem | UploadResult:
    """Return the item to upload, or the result if the file is excluded before its content is read."""
    if skip_reason := get_skip_reason(name):
        return UploadResult(UploadStatus.SKIPPED, skip_reason)
    if get_extension(name) == "zip":
        return UploadResult(
            UploadStatus.REFUSED, "The file is a zip archive. Pass it to `retina upload`, or extract it."
        )
    try:
        signature, metadata = FileSignature.from_path(path), resolver.resolve_metadata(name)
        return UploadItem(path, name, signature, metadata, resolver.find_entry(name))
    except InputError as error:
        return UploadResult(UploadStatus.REFUSED, str(error))
    except OSError as error:
        return UploadResult.from_read_error(error)


def serialize_metadata(metadata: ImageMetadata) -> dict[str, str]:
    """Return the known fields as text, under the names that the API and the upload log use."""
    return {name: str(value) for name, value in asdict(metadata).items() if value is not None}


def deserialize_metadata(texts: dict[str, str]) -> ImageMetadata:
    """Invert `serialize_metadata`."""
    values: dict[str, Any] = dict(texts)
    if "captured_at" in texts:
        values["captured_at"] = datetime.fromisoformat(texts["captured_at"])
    if "microns_per_pixel" in texts:
        values["microns_per_pixel"] = float(texts["microns_per_pixel"])
    return ImageMetadata(**values)
