"""The zip archive of a patient's data. It is streamed, so no copy is written to disk."""

import csv
import io
import zipfile
from collections.abc import Iterable, Iterator
from importlib.resources import files

from pydantic_core import to_json

from retina_api.schemas.reports import Report
from retina_api.visit_documents import load_visit_document, render_visit_pdf
from retina_core.exceptions import RejectedImageError
from retina_core.table import escape_csv_formula
from retina_screening.context import AppContext
from retina_screening.db.models import ApiKey, Image
from retina_screening.db.models.base import utc_now
from retina_screening.services import visits
from retina_screening.services.patient_export import ExportedImage, PatientData
from retina_screening.services.redaction import read_redacted_original

type ArchiveMember = tuple[str, Iterable[bytes]]

_README = (files("retina_api") / "templates" / "patient_export.txt").read_bytes()
_UNCONFIRMED_REASON = "The image names this patient, but is held because it may be another patient's."
_FOREIGN_FRAMES_REASON = "The file also has a frame that is not this patient's."
_UNREDACTABLE_REASON = "The file's header names another patient, and could not be removed."
_MISSING_FILE_REASON = "The file is missing from the storage."


class _ChunkBuffer(io.RawIOBase):
    """An unseekable stream that collects what is written to it."""

    def __init__(self) -> None:
        self._content = bytearray()

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._content += data
        return len(data)

    def pop_content(self) -> bytes:
        """Return and discard what was written since the previous call."""
        content, self._content = self._content, bytearray()
        return bytes(content)


def stream_patient_archive(context: AppContext, api_key: ApiKey, data: PatientData) -> Iterator[bytes]:
    """Render the reports now, so that a failure gets an error response, and return the archive's chunks."""
    entry, details = visits.get_patient_visits(context.database, api_key, data.patient.identifier)
    report = Report.from_visits(entry, details, api_key)
    documents = {
        "README.txt": _README,
        "report.json": report.model_dump_json(indent=2).encode(),
        "access_log.csv": _encode_access_log(data),
        **{f"records/{name}.json": to_json(rows, indent=2) for name, rows in data.tables.items()},
        **{
            f"reports/{visit.date}_{visit.id}.pdf": render_visit_pdf(
                context, load_visit_document(context, api_key, visit.id)
            )
            for visit in report.visits
        },
    }
    return _encode_zip(_iterate_members(context, data, documents))


def _encode_access_log(data: PatientData) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["at", "holder", "role", "action", "route", "subject_id"])
    for entry in data.tables["audit_entries"]:
        cells = [
            entry["created_at"].isoformat(timespec="seconds"),
            entry.get("key_holder"),
            entry.get("key_role"),
            entry["action"],
            (entry["changes"] or {}).get("route"),
            entry["subject_id"],
        ]
        writer.writerow(map(escape_csv_formula, cells))
    return text.getvalue().encode("utf-8-sig")  # Excel needs the byte order mark


def _iterate_members(
    context: AppContext, data: PatientData, documents: dict[str, bytes]
) -> Iterator[ArchiveMember]:
    yield from ((path, [content]) for path, content in documents.items())
    omissions = {f"images/{image_id}": _UNCONFIRMED_REASON for image_id in data.unconfirmed_image_ids}
    for exported_image in data.images:
        yield from _iterate_original(context, exported_image, omissions)
        yield from _iterate_artifacts(context, exported_image.image, omissions)
    manifest = {
        "patient_id": data.patient.identifier,
        "created_at": utc_now(),
        "redacted_image_ids": [item.image.id for item in data.images if item.has_foreign_metadata],
        "omitted": omissions,
    }
    yield "manifest.json", [to_json(manifest, indent=2)]


def _iterate_original(
    context: AppContext, exported_image: ExportedImage, omissions: dict[str, str]
) -> Iterator[ArchiveMember]:
    """Yield the uploaded file, or add the reason why it is not exported to `omissions`."""
    image = exported_image.image
    path = f"images/{image.id}/original.{image.file_format or 'bin'}"
    try:
        if exported_image.has_foreign_frames:
            omissions[path] = _FOREIGN_FRAMES_REASON
        elif exported_image.has_foreign_header:
            yield path, [read_redacted_original(context, image)]
        else:
            yield path, context.files.get_original(image).open_chunks()[0]
    except FileNotFoundError:
        omissions[path] = _MISSING_FILE_REASON
    except RejectedImageError:
        omissions[path] = _UNREDACTABLE_REASON


def _iterate_artifacts(
    context: AppContext, image: Image, omissions: dict[str, str]
) -> Iterator[ArchiveMember]:
    for analysis in image.analyses:
        for name, digest in analysis.artifact_digests.items():
            path = f"images/{image.id}/analysis_{analysis.id}/{name}"
            try:
                yield path, context.files.get_artifact(image, digest).open_chunks()[0]
            except FileNotFoundError:
                omissions[path] = _MISSING_FILE_REASON


def _encode_zip(members: Iterable[ArchiveMember]) -> Iterator[bytes]:
    buffer = _ChunkBuffer()
    # Some readers reject a stored member whose size follows its data, so images are deflated too.
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path, chunks in members:
            with archive.open(path, "w") as member:
                for chunk in chunks:
                    member.write(chunk)
                    yield buffer.pop_content()
    yield buffer.pop_content()
