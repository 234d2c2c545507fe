"""The erasure log: one immutable file per erasure, kept outside the database so that it outlives a restore.

A record has row ids and keyed digests only. Without the clinic's key, it identifies nobody.
"""

import io
from collections.abc import Iterator
from pathlib import PurePosixPath
from uuid import UUID, uuid4

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from retina_core.exceptions import InputError
from retina_screening.db.models import utc_now
from retina_screening.storage.base import Storage, StoredFile

LOG_DIRECTORY = "erasures"


class ErasureRecord(BaseModel):
    """The data that is required to repeat one erasure."""

    id: UUID = Field(default_factory=uuid4)
    erased_at: AwareDatetime = Field(default_factory=utc_now)
    clinic_digest: str
    patient_row_ids: list[UUID]
    image_ids: list[UUID]
    digests: list[str]


def write_record(storage: Storage, record: ErasureRecord) -> None:
    """Store `record` durably, unless the log already has it."""
    storage.write_file(f"{LOG_DIRECTORY}/{record.id}.json", io.BytesIO(record.model_dump_json().encode()))


def iterate_records(storage: Storage, excluded_ids: frozenset[UUID] = frozenset()) -> Iterator[ErasureRecord]:
    """Yield the records of the log in `storage`, without reading those in `excluded_ids`."""
    excluded_stems = set(map(str, excluded_ids))
    for name in storage.iterate_names(f"{LOG_DIRECTORY}/"):
        path = PurePosixPath(name)
        if path.suffix != ".json" or path.name.startswith(".") or path.stem in excluded_stems:
            continue
        try:
            yield ErasureRecord.model_validate_json(StoredFile(storage, name).read_bytes())
        except ValidationError:
            raise InputError(f"The erasure record {name} is corrupt. Replace it from a backup.") from None


def copy_records(source: Storage, target: Storage) -> int:
    """Add the records of the log in `source` to the log in `target`, and return their count."""
    records = list(iterate_records(source))
    for record in records:
        write_record(target, record)
    return len(records)
