"""Schemas of batch uploads."""

from typing import BinaryIO, Self
from uuid import UUID

from fastapi import UploadFile
from pydantic import BaseModel, Field

from retina_api.schemas.common import IdColumnField, UploadMetadataInput
from retina_core.metadata.file_list import read_file_list
from retina_core.metadata.patterns import FilenamePattern
from retina_screening import limits
from retina_screening.enums import UNFINISHED_STATUSES, BatchFileStatus, JobStatus
from retina_screening.services.batches import BatchOptions, BatchProgress


class BatchForm(UploadMetadataInput):
    """The multipart form of a batch upload."""

    files: list[UploadFile] = Field(
        description="Images and zip archives. A file name may include directories."
    )
    file_list: UploadFile | None = Field(
        None, alias="list", description="A CSV or xlsx file with each file's metadata."
    )
    id_column: IdColumnField = None
    pattern: str | None = Field(
        None, max_length=500, description="A filename pattern, such as `{patient_id}/*_{eye}_{date}*`."
    )
    bulk: bool = Field(False, description="Use the lowest job priority regardless of the file count.")

    def list_parts(self) -> list[tuple[str, BinaryIO]]:
        """Return the name and content of each of `files`."""
        return [(part.filename or "", part.file) for part in self.files]

    def to_options(self) -> BatchOptions:
        """Parse the file list and the filename pattern."""
        file_list = None
        if self.file_list:
            limits.check_size("The list", self.file_list.size or 0, limits.MAX_LIST_BYTES)
            file_list = read_file_list(self.file_list.file.read(), self.id_column)
        pattern = FilenamePattern(self.pattern) if self.pattern else None
        return BatchOptions(self.to_metadata(), file_list, pattern, self.bulk, self.correction, self.site)


class BatchFileResponse(BaseModel):
    """The ingestion status of one file."""

    name: str = Field(description="The file's path in the request or archive.")
    verdict: BatchFileStatus = Field(description="The status at ingestion. It is never updated.")
    reason: str | None = Field(description="Why the file has this verdict.")
    image_ids: list[UUID] = Field(description="One id per frame of the file.")


class BatchResponse(BaseModel):
    """A batch's files and the progress of their analyses."""

    id: UUID = Field(description="The batch's id.")
    done: bool = Field(description="True if no image of the batch is queued or running.")
    images: dict[JobStatus, int] = Field(description="The number of images by job status.")
    files: list[BatchFileResponse] = Field(description="The files, in the order received.")
    unmatched_lines: list[str] = Field(
        description="The lines of the list that match no file. Only the response to the upload has them."
    )

    @classmethod
    def from_progress(cls, progress: BatchProgress) -> Self:
        """Build the response from a batch and its status counts."""
        files = [
            BatchFileResponse(
                name=file.name,
                verdict=file.status,
                reason=file.reason,
                image_ids=[UUID(image_id) for image_id in file.image_ids],
            )
            for file in progress.batch.files
        ]
        is_done = progress.status_counts.keys().isdisjoint(UNFINISHED_STATUSES)
        return cls(
            id=progress.batch.id,
            done=is_done,
            images=progress.status_counts,
            files=files,
            unmatched_lines=progress.unmatched_lines,
        )
