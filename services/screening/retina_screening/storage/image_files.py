"""Storage of uploaded originals and rendered artifacts. No user input becomes part of a path."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from io import BufferedIOBase
from itertools import groupby
from typing import BinaryIO, cast
from uuid import UUID

from sqlalchemy import select

from retina_screening.db.models import Image
from retina_screening.db.transactions import ClinicSession, require_clinic_lock
from retina_screening.storage.base import Storage, StorageError, StoredFile

_ORIGINAL_PATTERN = re.compile(r"originals/(?P<clinic_id>\d+)/../(?P<digest>[0-9a-f]{64})")
_ARTIFACT_PATTERN = re.compile(r"pictures/(\d+)/../([0-9a-f]{32})/")


class ImageFileStore:
    """A content-addressed file store with a separate namespace for each clinic.

    Images of one clinic that have identical bytes share an original. Artifacts belong to one image.
    """

    def __init__(self, storage: Storage, reserve_bytes: int) -> None:
        self.storage = storage
        self._reserve_bytes = reserve_bytes

    def put_original(self, clinic_id: int, digest: str, source: BinaryIO) -> None:
        """Store `source`, whose SHA-256 digest is `digest`, if the free space allows it."""
        self.check_free_space(source.seek(0, os.SEEK_END))
        self.ensure_original_stored(clinic_id, digest, source)

    def ensure_original_stored(self, clinic_id: int, digest: str, source: BinaryIO) -> None:
        """Store `source` unless the clinic already has an original with this `digest`."""
        source.seek(0)
        self.storage.write_file(_build_original_path(clinic_id, digest), source)

    def put_artifacts(self, image: Image, artifacts: Mapping[str, bytes]) -> dict[str, str]:
        """Store the `artifacts` of `image`, and return their SHA-256 digests by name."""
        digests = {name: hashlib.sha256(content).hexdigest() for name, content in artifacts.items()}
        prefix = _build_artifact_prefix(image.clinic_id, image.id)
        self.storage.write_files({prefix + digests[name]: content for name, content in artifacts.items()})
        return digests

    def get_original(self, image: Image) -> StoredFile:
        """Return the uploaded file that contains `image`."""
        return StoredFile(self.storage, _build_original_path(image.clinic_id, image.sha256))

    def get_artifact(self, image: Image, digest: str) -> StoredFile:
        """Return the artifact of `image` with this `digest`."""
        return StoredFile(self.storage, _build_artifact_prefix(image.clinic_id, image.id) + digest)

    def find_artifact(self, image: Image, name: str) -> StoredFile | None:
        """Return the artifact `name` of the image's effective analysis, or None if it has none."""
        digest = image.effective_analysis.artifact_digests.get(name)
        return self.get_artifact(image, digest) if digest else None

    def list_display_artifacts(self, image: Image) -> dict[str, StoredFile]:
        """Return the newest artifacts by name, so that `image` stays visible while it is reanalysed."""
        all_digests = (analysis.artifact_digests for analysis in reversed(image.analyses))
        digests = next(filter(None, all_digests), {})
        return {name: self.get_artifact(image, digest) for name, digest in digests.items()}

    def erase_files(self, session: ClinicSession, images: Iterable[Image]) -> None:
        """Remove the artifacts of `images`, and each original that no remaining image shares.

        Call this after deleting the rows and before the commit. A failure then rolls the rows back, so the
        erasure can be retried and no file is orphaned.
        """
        session.flush()
        for image in images:
            self.delete_if_orphaned(session, image.clinic_id, image.sha256, image.id)

    def delete_if_orphaned(
        self, session: ClinicSession, clinic_id: int, digest: str | None, image_id: UUID | None
    ) -> bool:
        """Delete the original `digest` and the artifacts of `image_id`, each unless an image has it.

        Return whether either was an orphan.
        """
        require_clinic_lock(session, clinic_id)
        query, prefixes = select(Image.id).filter_by(clinic_id=clinic_id).limit(1), []
        if digest and not session.scalar(query.filter_by(sha256=digest)):
            prefixes.append(_build_original_path(clinic_id, digest))
        if image_id and not session.scalar(query.filter_by(id=image_id)):
            prefixes.append(_build_artifact_prefix(clinic_id, image_id))
        for prefix in prefixes:
            self.storage.delete_by_prefix(prefix)
        return bool(prefixes)

    def iterate_file_owners(self) -> Iterator[tuple[int, str | None, UUID | None]]:
        """Yield `(clinic_id, digest, None)` per original, and `(clinic_id, None, image_id)` per image."""
        for name in self.storage.iterate_names("originals/"):
            if match := _ORIGINAL_PATTERN.match(name):
                yield int(match["clinic_id"]), match["digest"], None
        matches = filter(None, map(_ARTIFACT_PATTERN.match, self.storage.iterate_names("pictures/")))
        for (clinic_id, image_id), _ in groupby(match.groups() for match in matches):
            yield int(clinic_id), None, UUID(image_id)

    def remove_artifacts(self, image: Image) -> None:
        """Remove the artifacts of every analysis of `image`."""
        self.storage.delete_by_prefix(_build_artifact_prefix(image.clinic_id, image.id))

    def check_free_space(self, byte_count: int = 0) -> None:
        """Raise `StorageError` if storing `byte_count` bytes would leave less than the reserve.

        The reserve is for the database and for the artifacts of uploads that are already acknowledged.
        """
        free_bytes = self.storage.get_free_bytes()
        if free_bytes is not None and free_bytes - byte_count < self._reserve_bytes:
            raise StorageError("The disk is nearly full.")


def _build_original_path(clinic_id: int, digest: str) -> str:
    return f"originals/{clinic_id}/{digest[:2]}/{digest}"


def _build_artifact_prefix(clinic_id: int, image_id: UUID) -> str:
    return f"pictures/{clinic_id}/{image_id.hex[:2]}/{image_id.hex}/"


def compute_file_digest(source: BinaryIO) -> str:
    """Return the SHA-256 digest of the entire `source`."""
    source.seek(0)
    return hashlib.file_digest(cast(BufferedIOBase, source), "sha256").hexdigest()
