"""Translation of exceptions into RFC 9457 problem documents."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import NamedTuple

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from sqlalchemy.exc import SQLAlchemyError
from starlette.exceptions import HTTPException

from retina_core.exceptions import (
    ConflictError,
    InputError,
    NotFoundError,
    PayloadTooLargeError,
    RejectedImageError,
    RetinaError,
)
from retina_screening import logging_config
from retina_screening.db.database import is_transient_error
from retina_screening.exceptions import (
    AuthenticationError,
    ErasedError,
    NotHeldError,
    PermissionDeniedError,
    RateLimitError,
    StaleVersionError,
)
from retina_screening.storage.base import StorageError
from retina_screening.validation import format_field_error

PROBLEM_MEDIA_TYPE = "application/problem+json"
OUTAGE_RETRY_AFTER_SECONDS = 10

logger = logging.getLogger(__name__)


class ProblemType(NamedTuple):
    """An HTTP status, and the stable `code` that clients can branch on."""

    status: int
    code: str


# An exception gets the entry of its nearest base class. Released codes must not change.
PROBLEM_TYPES: dict[type[BaseException], ProblemType] = {
    AuthenticationError: ProblemType(401, "unauthorized"),
    PermissionDeniedError: ProblemType(403, "forbidden"),
    NotFoundError: ProblemType(404, "not_found"),
    StaleVersionError: ProblemType(409, "stale_version"),
    NotHeldError: ProblemType(409, "not_held"),
    ConflictError: ProblemType(409, "conflict"),
    ErasedError: ProblemType(410, "erased"),
    PayloadTooLargeError: ProblemType(413, "payload_too_large"),
    InputError: ProblemType(422, "invalid_input"),
    RequestValidationError: ProblemType(422, "invalid_input"),
    RejectedImageError: ProblemType(422, "image_rejected"),
    RateLimitError: ProblemType(429, "rate_limited"),
    OSError: ProblemType(503, "service_unavailable"),
    Exception: ProblemType(500, "internal_error"),
}
# The codes of the HTTPExceptions that Starlette raises while routing a request or parsing its body.
_FRAMEWORK_CODES = {400: "bad_request", 404: "not_found", 405: "method_not_allowed", 406: "not_acceptable"}
PROBLEM_CODES = sorted({*_FRAMEWORK_CODES.values(), *(entry.code for entry in PROBLEM_TYPES.values())})


class Problem(BaseModel):
    """The body of an error response."""

    type: str = Field(
        default="about:blank", description="Always `about:blank`; `code` identifies the problem."
    )
    title: str = Field(description="The phrase of the HTTP status.")
    status: int = Field(description="The HTTP status.")
    code: str = Field(
        description="A stable identifier of the cause.", json_schema_extra={"enum": [*PROBLEM_CODES]}
    )
    detail: str = Field(description="A message for people. It may change between releases.")


@dataclass(frozen=True)
class ErrorReport:
    """A problem document and its response headers."""

    problem: Problem
    headers: Mapping[str, str] = field(default_factory=dict)


OPENAPI_RESPONSES: dict[int | str, dict[str, object]] = {
    status_range: {
        "description": description,
        "content": {PROBLEM_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }
    for status_range, description in (("4XX", "Client error."), ("5XX", "Server error. Retry later."))
}


def add_exception_handlers(
    app: FastAPI, render_for_browser: Callable[[Request, ErrorReport], Response | None]
) -> None:
    """Answer every exception with a problem document, unless `render_for_browser` returns a response."""

    async def handle_exception(request: Request, error: Exception) -> Response:
        report = build_error_report(error)
        return render_for_browser(request, report) or JSONResponse(
            report.problem.model_dump(), report.problem.status, report.headers, PROBLEM_MEDIA_TYPE
        )

    for error_type in (*PROBLEM_TYPES, HTTPException, SQLAlchemyError):
        app.add_exception_handler(error_type, handle_exception)


def build_error_report(error: BaseException) -> ErrorReport:
    """Map `error` to its problem document, and log it if it is a server-side failure."""
    if isinstance(error, HTTPException):
        # FastAPI wraps errors from reading the body. A full disk must be a 503, which clients retry.
        if isinstance(error.__cause__, OSError | RetinaError):
            return build_error_report(error.__cause__)
        problem_type = ProblemType(error.status_code, _FRAMEWORK_CODES.get(error.status_code, "bad_request"))
        return ErrorReport(_build_problem(problem_type, error.detail), error.headers or {})
    error_type = OSError if is_transient_error(error) else type(error)
    problem_type = next(PROBLEM_TYPES[base] for base in error_type.__mro__ if base in PROBLEM_TYPES)
    if problem_type.status >= 500:
        return _report_server_error(error, problem_type)
    return ErrorReport(_build_problem(problem_type, _format_detail(error)), _get_headers(error))


def _report_server_error(error: BaseException, problem_type: ProblemType) -> ErrorReport:
    """Log `error`. Only the message of a `StorageError` is safe to send to the client."""
    if problem_type.status == 500:
        if isinstance(error, SQLAlchemyError):  # Starlette re-raises the other errors, and Uvicorn logs them
            logger.error("A query failed.", exc_info=error)
        detail = f"An internal error occurred. Its request id is {logging_config.request_id.get()}."
        return ErrorReport(_build_problem(problem_type, detail))
    if isinstance(error, StorageError):
        logger.error("%s", error.strerror)
        detail = f"{error.strerror} Try again later."
    else:
        logger.error("The database or the disk failed.", exc_info=error)
        detail = "The database or the disk is unavailable. Try again."
    return ErrorReport(_build_problem(problem_type, detail), {"Retry-After": str(OUTAGE_RETRY_AFTER_SECONDS)})


def _format_detail(error: BaseException) -> str:
    if not isinstance(error, RequestValidationError):
        return str(error)
    return " ".join(
        format_field_error(".".join(map(str, field_error["loc"][1:] or field_error["loc"])), field_error)
        for field_error in error.errors()
    )


def _get_headers(error: BaseException) -> dict[str, str]:
    if isinstance(error, AuthenticationError):
        return {"WWW-Authenticate": "Bearer"}
    if isinstance(error, RateLimitError):
        return {"Retry-After": str(error.retry_after_seconds)}
    return {}


def _build_problem(problem_type: ProblemType, detail: str) -> Problem:
    return Problem(
        title=HTTPStatus(problem_type.status).phrase,
        status=problem_type.status,
        code=problem_type.code,
        # `detail` may quote the request, and JSON input can contain lone surrogates, which UTF-8 cannot.
        detail=detail.encode(errors="replace").decode(),
    )
