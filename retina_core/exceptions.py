"""The exception hierarchy. Each message is written for the user, and names the cause and the remedy."""

__all__ = [
    "ConfigurationError",
    "ConflictError",
    "InputError",
    "ModelLoadError",
    "NotFoundError",
    "PayloadTooLargeError",
    "RejectedImageError",
    "RetinaError",
]


class RetinaError(Exception):
    """Base class of every error that the application raises deliberately."""


class InputError(RetinaError, ValueError):
    """An argument, field or file from the caller is invalid."""


class RejectedImageError(InputError):
    """An image file is unreadable, shows no retina or is out of scope."""


class PayloadTooLargeError(InputError):
    """An input exceeds a documented size limit."""


class NotFoundError(RetinaError):
    """A record does not exist, or belongs to another clinic."""


class ConflictError(RetinaError):
    """An operation conflicts with the current state of a record."""


class ConfigurationError(RetinaError):
    """A setting is invalid, or a configured resource such as the database is unavailable."""


class ModelLoadError(ConfigurationError):
    """A model file or its card is missing or corrupt."""
