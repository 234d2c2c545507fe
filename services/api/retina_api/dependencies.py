"""FastAPI dependencies that several routes share."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import BackgroundTasks, Depends, Path, Query, Request

from retina_core.exceptions import InputError
from retina_screening.context import AppContext
from retina_screening.db.models import ApiKey
from retina_screening.db.pagination import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, PageRequest
from retina_screening.validation import parse_stored_patient_id


def get_context(request: Request) -> AppContext:
    """Return the application's context, which `apply_site_limit` restricts for a site-limited key."""
    context: AppContext = getattr(request.state, "context", request.app.state.context)
    return context


def _get_api_key(request: Request) -> ApiKey:
    api_key: ApiKey = request.state.api_key
    return api_key


def _parse_page_request(
    cursor: str | None = None, limit: Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)] = DEFAULT_PAGE_SIZE
) -> PageRequest:
    return PageRequest(cursor, limit)


def parse_patient_id_segment(
    patient_id: Annotated[str, Path(description="One percent-encoded segment.")],
) -> str:
    """Decode and validate the patient id in a path."""
    try:
        return parse_stored_patient_id(unquote(patient_id, errors="strict"))
    except UnicodeDecodeError:
        raise InputError("patient_id in the path must be percent-encoded UTF-8.") from None


def _schedule_worker_notification(request: Request, tasks: BackgroundTasks) -> None:
    """Notify the workers after the response is sent, so that a slow broker does not delay it."""
    tasks.add_task(request.app.state.notify_workers)


async def _reject_repeated_fields(request: Request) -> None:
    """Reject repeated form fields. FastAPI would use the last `patient_id` for all files."""
    form = await request.form()
    if repeated_names := [name for name in form if name != "files" and len(form.getlist(name)) > 1]:
        raise InputError(
            f"Send {', '.join(repeated_names)} only once. Files with different values need a list or "
            "separate requests."
        )


ContextDep = Annotated[AppContext, Depends(get_context)]
CurrentApiKey = Annotated[ApiKey, Depends(_get_api_key)]
PaginationDep = Annotated[PageRequest, Depends(_parse_page_request)]
PatientIdInPath = Annotated[str, Depends(parse_patient_id_segment)]
NotifyWorkersDep = Depends(_schedule_worker_notification)
UniqueFormFieldsDep = Depends(_reject_repeated_fields)
