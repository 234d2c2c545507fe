"""HTTP client for the routes that an upload key can call."""

from collections.abc import Iterable
from http import HTTPStatus
from itertools import batched
from typing import Any, NamedTuple
from uuid import UUID

import httpx2

from retina_camera.config import CameraSettings
from retina_camera.console import print_warning
from retina_camera.models import UploadItem, UploadResult, UploadStatus, serialize_metadata
from retina_camera.retry import ServiceUnavailableError
from retina_core.exceptions import ConfigurationError

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
REQUEST_TIMEOUT = httpx2.Timeout(120, connect=15)  # per socket operation, so a slow upload can take longer
MAX_RETRY_AFTER_SECONDS = 300
MAX_LOOKUP_IDS = 1000
RETRYABLE_STATUS_CODES = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)
INVALID_FILE_STATUS_CODES = (HTTPStatus.CONTENT_TOO_LARGE, HTTPStatus.UNPROCESSABLE_CONTENT)


class VisitProgress(NamedTuple):
    """The `visit_status` of an image: "waiting", "complete" or "retake", and what each eye lacks."""

    state: str
    left: str | None
    right: str | None


class AnalysisProgress(NamedTuple):
    """The fields of `GET /v1/images/{id}` that are shown to the photographer."""

    status: str
    eye: str | None
    advice: str | None
    visit: VisitProgress | None  # None from a service of release 0.1.0

    @property
    def is_pending(self) -> bool:
        """Whether the analysis has yet to finish."""
        return self.status in ("queued", "running")


class ApiClient:
    """A thread-safe client.

    Every request raises `ServiceUnavailableError` if the service does not respond, and
    `ConfigurationError` if it rejects the API key.
    """

    def __init__(self, settings: CameraSettings) -> None:
        base_url = httpx2.URL(settings.url)
        is_loopback = base_url.host in LOOPBACK_HOSTS
        if base_url.scheme == "http" and not is_loopback:
            print_warning("RETINA_URL does not use https, so images and the API key are sent unencrypted.")
        self._http_client = httpx2.Client(
            base_url=base_url,
            headers={"Authorization": f"Bearer {settings.api_key}"},
            timeout=REQUEST_TIMEOUT,
            trust_env=not is_loopback,  # a proxy cannot reach this host's loopback interface
        )

    def close(self) -> None:
        """Close the connection pool."""
        self._http_client.close()

    def check_connection(self) -> None:
        """Send a request without a body, since a rejected large upload appears as a connection reset."""
        self.get_progress(str(UUID(int=0)), wait_seconds=0)

    def post_file(self, item: UploadItem, content: bytes, *, bulk: bool) -> UploadResult:
        """Upload `content` as a batch of one file."""
        correction_field = {"correction": True} if item.is_correction else {}
        status_code, body = self._send_request(
            "POST",
            "/v1/batches",
            data={**serialize_metadata(item.metadata), "bulk": bulk, **correction_field},
            files={"files": (item.name.encode(errors="replace").decode(), content)},
        )
        if status_code in INVALID_FILE_STATUS_CODES:
            return UploadResult(UploadStatus.REFUSED, body["detail"])
        if status_code >= HTTPStatus.BAD_REQUEST:
            return UploadResult(UploadStatus.FAILED, body["detail"])
        try:
            (file,) = body["files"]
            return UploadResult(UploadStatus(file["verdict"]), file["reason"], tuple(file["image_ids"]))
        except KeyError, TypeError, ValueError:
            raise _create_unexpected_response_error(status_code) from None

    def look_up_images(self, image_ids: Iterable[str]) -> dict[str, bool]:
        """Return, for each of `image_ids` that the service has, whether the image is held."""
        is_held_by_id: dict[str, bool] = {}
        for id_batch in batched(image_ids, MAX_LOOKUP_IDS, strict=False):
            status_code, body = self._send_request("POST", "/v1/images/lookup", json={"ids": id_batch})
            try:
                is_held_by_id |= {image["id"]: image["held"] for image in body["items"]}
            except KeyError, TypeError:
                raise _create_unexpected_response_error(status_code) from None
        return is_held_by_id

    def get_progress(self, image_id: str, wait_seconds: float) -> AnalysisProgress | None:
        """Long-poll the analysis of an image. Return None if the API key cannot read `image_id`."""
        status_code, body = self._send_request("GET", f"/v1/images/{image_id}", params={"wait": wait_seconds})
        if status_code == HTTPStatus.NOT_FOUND:
            return None
        try:
            fields = body.get("visit_status")
            visit = VisitProgress(fields["state"], fields["left"], fields["right"]) if fields else None
            return AnalysisProgress(body["status"], body["eye"], body["advice"], visit)
        except KeyError, TypeError:
            raise _create_unexpected_response_error(status_code) from None

    def _send_request(self, method: str, path: str, **options: Any) -> tuple[int, dict[str, Any]]:
        """Return the status code and JSON body of a successful response or of a problem document."""
        try:
            response = self._http_client.request(method, path, **options)
        except httpx2.RequestError as error:
            raise ServiceUnavailableError(str(error) or type(error).__name__) from error
        status_code = response.status_code
        if status_code in RETRYABLE_STATUS_CODES:
            raise ServiceUnavailableError(f"HTTP status {status_code}.", _parse_retry_after(response))
        is_problem = response.headers.get("Content-Type", "").startswith("application/problem+json")
        if status_code == HTTPStatus.CONTENT_TOO_LARGE and not is_problem:
            return status_code, {"detail": "The file exceeds the request size limit of a proxy (HTTP 413)."}
        try:
            body = response.json()
        except ValueError:
            body = None
        if not isinstance(body, dict) or not (response.is_success or (is_problem and "detail" in body)):
            raise _create_unexpected_response_error(status_code)
        if status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise ConfigurationError(f"The service rejected RETINA_API_KEY. {body['detail']}")
        return status_code, body


def _parse_retry_after(response: httpx2.Response) -> int:
    retry_after = response.headers.get("Retry-After", "")
    return min(MAX_RETRY_AFTER_SECONDS, int(retry_after)) if retry_after.isdecimal() else 0


def _create_unexpected_response_error(status_code: int) -> ServiceUnavailableError:
    """Create the error for a response from another server, such as a captive portal."""
    return ServiceUnavailableError(
        f"unexpected response with HTTP status {status_code}. Check RETINA_URL and the network."
    )
