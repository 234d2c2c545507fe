import pytest
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from retina_api.exception_handlers import build_error_report
from retina_core import exceptions
from retina_screening.exceptions import (
    AuthenticationError,
    ErasedError,
    PermissionDeniedError,
    RateLimitError,
    TooManyFilesError,
)


@pytest.mark.parametrize(
    ("error", "expected_status", "expected_code"),
    [
        (HTTPException(400), 400, "bad_request"),
        (AuthenticationError(), 401, "unauthorized"),
        (PermissionDeniedError(), 403, "forbidden"),
        (exceptions.NotFoundError(), 404, "not_found"),
        (HTTPException(404), 404, "not_found"),
        (HTTPException(405), 405, "method_not_allowed"),
        (exceptions.ConflictError(), 409, "conflict"),
        (ErasedError("x"), 410, "erased"),
        (TooManyFilesError(), 413, "payload_too_large"),
        (exceptions.InputError(), 422, "invalid_input"),
        (exceptions.RejectedImageError(), 422, "image_rejected"),
        (RateLimitError("Too many requests.", 1), 429, "rate_limited"),
        (exceptions.ConfigurationError("SECRET"), 500, "internal_error"),
        (OSError("SECRET"), 503, "service_unavailable"),
        (OperationalError("SECRET", None, Exception()), 503, "service_unavailable"),
    ],
)
def test_build_error_report_maps_exception_to_status_and_code(error, expected_status, expected_code):
    report = build_error_report(error)
    assert (report.problem.status, report.problem.code) == (expected_status, expected_code)
    assert ("Retry-After" in report.headers) == (expected_status in (429, 503))
    assert "SECRET" not in report.problem.detail
