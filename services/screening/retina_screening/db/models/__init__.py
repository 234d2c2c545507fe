"""The ORM models. Every schema change requires a migration."""

from retina_screening.db.models.analyses import Analysis, JobParameters, JobStatistic
from retina_screening.db.models.api_keys import ApiKey, BrowserSession
from retina_screening.db.models.audit import AuditEntry
from retina_screening.db.models.base import Base, Clinic, ClinicScopedModel, UTCDateTime, utc_now
from retina_screening.db.models.batches import Batch, BatchFile
from retina_screening.db.models.erasures import OrphanCandidate, Tombstone
from retina_screening.db.models.events import Delivery, Destination, Event, PacsDestination, Webhook
from retina_screening.db.models.images import Image, ImageUploader
from retina_screening.db.models.operating_points import OperatingPointVersion
from retina_screening.db.models.patients import Patient
from retina_screening.db.models.sites import PatientSite, Site
from retina_screening.db.models.visit_facts import VisitFact, VisitFlag
from retina_screening.db.models.visit_summaries import (
    DailyVisitSummary,
    MonthlyVisitSummary,
    StaleVisitSummary,
)
from retina_screening.db.models.visits import (
    GradingReservation,
    GradingValues,
    ImageGrading,
    Referral,
    ReferralFinding,
    Review,
    ScreeningPolicy,
    Visit,
    VisitAlias,
    WorklistEntry,
)

__all__ = [
    "Analysis",
    "ApiKey",
    "AuditEntry",
    "Base",
    "Batch",
    "BatchFile",
    "BrowserSession",
    "Clinic",
    "ClinicScopedModel",
    "DailyVisitSummary",
    "Delivery",
    "Destination",
    "Event",
    "GradingReservation",
    "GradingValues",
    "Image",
    "ImageGrading",
    "ImageUploader",
    "JobParameters",
    "JobStatistic",
    "MonthlyVisitSummary",
    "OperatingPointVersion",
    "OrphanCandidate",
    "PacsDestination",
    "Patient",
    "PatientSite",
    "Referral",
    "ReferralFinding",
    "Review",
    "ScreeningPolicy",
    "Site",
    "StaleVisitSummary",
    "Tombstone",
    "UTCDateTime",
    "Visit",
    "VisitAlias",
    "VisitFact",
    "VisitFlag",
    "Webhook",
    "WorklistEntry",
    "utc_now",
]
