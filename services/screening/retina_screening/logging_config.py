"""Logging configuration. No record contains a patient id, a file name or an API key."""

import json
import logging
import sys
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, override

# Decoders, form parsers and the S3 client log their input, so every other logger is filtered out.
_ALLOWED_LOGGER_PREFIXES = ("retina_", "uvicorn", "celery", "kombu")
# The keys of `extra` that reach the output. Celery's keys are excluded.
_ALLOWED_EXTRA_FIELDS = (
    "method",
    "route",
    "status",
    "image_id",
    "delivery_id",
    "attempt",
    "seconds",
    "analysis_cpu_seconds",
    "stages",
)
_TERMINAL_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


class _RedactingFormatter(logging.Formatter):
    """Formats an exception as its traceback and type, because its message can quote patient data."""

    @override
    def formatException(self, ei: Any) -> str:
        _, error, error_traceback = ei
        lines = [*traceback.format_tb(error_traceback), type(error).__qualname__]
        if isinstance(error, OSError) and error.strerror:
            lines.append(f": {error.strerror}")
        return "".join(lines)


class _JsonFormatter(_RedactingFormatter):
    """Formats a record as one line of JSON."""

    @override
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "request_id": request_id.get(),
            "message": record.getMessage(),
            **{name: getattr(record, name, None) for name in _ALLOWED_EXTRA_FIELDS},
            "exception": self.formatException(record.exc_info) if record.exc_info else None,
        }
        return json.dumps({name: value for name, value in fields.items() if value is not None}, default=str)


def configure_logging() -> None:
    """Log to standard error, as text on a terminal and as JSON lines otherwise."""
    handler = logging.StreamHandler()
    handler.setFormatter(_RedactingFormatter(_TERMINAL_FORMAT) if sys.stderr.isatty() else _JsonFormatter())
    handler.addFilter(lambda record: record.name.startswith(_ALLOWED_LOGGER_PREFIXES))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("retina_api", "retina_screening", "retina_worker"):
        logging.getLogger(package).setLevel(logging.INFO)
