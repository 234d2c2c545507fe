"""The sites of a clinic."""

from uuid import UUID

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from retina_screening.db.models.base import Base, ClinicScopedModel


class Site(ClinicScopedModel):
    """A location where images are captured. A column named `site` in any table holds a site's `name`."""

    __tablename__ = "sites"
    __table_args__ = (UniqueConstraint("clinic_id", "name"),)

    name: Mapped[str]
    is_active: Mapped[bool] = mapped_column(default=True)  # an upload can select only an active site


class PatientSite(Base):
    """A site of the site-limited key that registered a patient, who may have no image yet."""

    __tablename__ = "patient_sites"

    patient_id: Mapped[UUID] = mapped_column(ForeignKey("patients.id", ondelete="CASCADE"), primary_key=True)
    site_id: Mapped[UUID] = mapped_column(ForeignKey("sites.id"), primary_key=True)
