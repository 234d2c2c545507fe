"""Auditing of read requests. The entry is committed before the response is sent."""

import time
from uuid import UUID

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from retina_api.dependencies import get_context
from retina_core.exceptions import InputError
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey
from retina_screening.enums import ReadAction
from retina_screening.services import audit
from retina_screening.validation import parse_stored_patient_id

DEDUPLICATION_SECONDS = 60


def set_audit_action(request: Request, action: ReadAction, subject_id: UUID | None = None) -> None:
    """Override the action and subject that would be inferred from the path parameters."""
    request.state.audit_action = action, subject_id


class ReadAuditor:
    """Records reads, with one entry per `DEDUPLICATION_SECONDS` for repeated ones. Not thread-safe."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._recent_reads: set[tuple[UUID, ReadAction, UUID | None, str]] = set()
        self._window_started_at = time.monotonic()

    async def record_read(self, request: Request, api_key: ApiKey, route_template: str) -> None:
        """Write the audit entry of a successful GET request. Exports are never deduplicated."""
        if time.monotonic() - self._window_started_at > DEDUPLICATION_SECONDS:
            self._recent_reads, self._window_started_at = set(), time.monotonic()
        action, subject_id = getattr(request.state, "audit_action", None) or _infer_action(request)
        if action.startswith("list.") and not route_template.endswith("/audit"):
            subject_id = await _find_filtered_patient_id(request, api_key)
        read_key = (api_key.id, action, subject_id, route_template)
        if action.endswith(".exported") or read_key not in self._recent_reads:
            await run_in_threadpool(
                audit.record_read, self._database, api_key, action, subject_id, route_template
            )
            self._recent_reads.add(read_key)


async def _find_filtered_patient_id(request: Request, api_key: ApiKey) -> UUID | None:
    """Return the row id of the patient that the query parameter `patient_id` selects, or None."""
    try:
        identifier = parse_stored_patient_id(request.query_params["patient_id"])
    except KeyError, InputError:  # a page responds to an invalid filter without raising an error
        return None
    database = get_context(request).database  # with the key's site limit
    return await run_in_threadpool(audit.find_patient_row_id, database, api_key.clinic_id, identifier)


def _infer_action(request: Request) -> tuple[ReadAction, UUID | None]:
    if image_id := request.path_params.get("image_id"):
        return "image.read", UUID(image_id)
    if batch_id := request.path_params.get("batch_id"):
        return "batch.read", UUID(batch_id)
    return "list.read", None
