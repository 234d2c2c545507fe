"""The exceptions that the screening service adds to `retina_core.exceptions`."""

from retina_core.exceptions import ConflictError, PayloadTooLargeError, RetinaError
from retina_screening import limits


class AuthenticationError(RetinaError):
    """The request has no valid API key or browser session."""


class PermissionDeniedError(RetinaError):
    """The API key lacks the required role, or the CSRF token is invalid."""


class StaleVersionError(ConflictError):
    """A write did not name the current version of a visit."""


class NotHeldError(ConflictError):
    """A write that applies only to a held image found it assigned to a patient."""


class RateLimitError(RetinaError):
    """The API key has exceeded its request rate or its quota of queued jobs."""

    def __init__(self, message: str, retry_after_seconds: int) -> None:
        super().__init__(f"{message} Try again in {retry_after_seconds} s.")
        self.retry_after_seconds = retry_after_seconds


class ErasedError(RetinaError):
    """An upload would restore an erased patient or image."""

    def __init__(self, consequence: str) -> None:
        super().__init__(f"Erased on request: {consequence}")


class TooManyFilesError(PayloadTooLargeError):
    """A batch has more than `MAX_BATCH_FILES` files."""

    def __init__(self) -> None:
        super().__init__(
            f"A batch may contain at most {limits.MAX_BATCH_FILES:,} files. Split it into several requests."
        )
