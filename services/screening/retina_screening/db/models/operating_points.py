"""The versions of a clinic's triage thresholds."""

from uuid import UUID

from sqlalchemy import JSON, ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from retina_screening.db.models.api_keys import ApiKey
from retina_screening.db.models.base import ClinicScopedModel


class OperatingPointVersion(ClinicScopedModel):
    """Thresholds that replace those of one version of the grading model. A row never changes."""

    __tablename__ = "operating_points"
    __table_args__ = (UniqueConstraint("clinic_id", "version"),)

    version: Mapped[int]  # from 1
    key_id: Mapped[UUID] = mapped_column(ForeignKey("keys.id"))
    reason: Mapped[str]
    model_version: Mapped[str]
    thresholds: Mapped[dict[str, float]] = mapped_column(JSON)  # an OperatingPoint
    model_thresholds: Mapped[dict[str, float]] = mapped_column(JSON)  # those on the model's card

    key: Mapped[ApiKey] = relationship(lazy="joined", innerjoin=True)
