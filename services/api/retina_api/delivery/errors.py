"""The outcomes of a delivery attempt other than success."""

from retina_core.exceptions import RetinaError


class DeliveryError(RetinaError):
    """The destination did not accept a delivery. The message is stored, so it has no patient data."""


class SupersededReportError(RetinaError):
    """The visit has changed or has been deleted since its report was queued."""
