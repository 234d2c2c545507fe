"""The retry policy for requests that fail because the service is unavailable."""

import math
import threading
import time
from collections.abc import Callable
from typing import cast

from tenacity import RetryCallState, Retrying, retry_if_exception_type

from retina_core.exceptions import RetinaError

BACKOFF_BASE_SECONDS = 0.25
MAX_BACKOFF_SECONDS = 10


class ServiceUnavailableError(RetinaError):
    """The service did not respond. The request may have been processed, and is safe to repeat."""

    def __init__(self, reason: str, retry_after_seconds: float = 0) -> None:
        super().__init__(f"The service cannot be reached: {reason}")
        self.retry_after_seconds = retry_after_seconds


def compute_backoff_seconds(error: ServiceUnavailableError, failure_count: int) -> float:
    """Return the exponential delay after `failure_count` consecutive failures, or a longer Retry-After."""
    backoff_seconds = BACKOFF_BASE_SECONDS * 2.0 ** min(failure_count, 10)
    return max(error.retry_after_seconds, min(MAX_BACKOFF_SECONDS, backoff_seconds))


def create_retry_policy(
    stop_event: threading.Event,
    timeout_seconds: float = math.inf,
    on_failure: Callable[[ServiceUnavailableError], None] = lambda _error: None,
) -> Retrying:
    """Create a policy that retries one operation on `ServiceUnavailableError`.

    The error is re-raised once `stop_event` is set, or `timeout_seconds` after the first failure.
    `tenacity.stop_after_delay` is unsuitable: it would count the duration of a slow first upload.
    """
    deadline: float | None = None

    def is_past_deadline(_state: RetryCallState) -> bool:
        nonlocal deadline
        if deadline is None:
            deadline = time.monotonic() + timeout_seconds
        return time.monotonic() >= deadline

    def wait_unless_stopped(seconds: float) -> None:
        stop_event.wait(seconds)

    return Retrying(
        retry=retry_if_exception_type(ServiceUnavailableError),
        after=lambda state: on_failure(_get_error(state)),
        wait=lambda state: compute_backoff_seconds(_get_error(state), state.attempt_number),
        stop=lambda state: stop_event.is_set() or is_past_deadline(state),
        sleep=wait_unless_stopped,
        reraise=True,
    )


def _get_error(state: RetryCallState) -> ServiceUnavailableError:
    assert state.outcome is not None
    return cast(ServiceUnavailableError, state.outcome.exception())
