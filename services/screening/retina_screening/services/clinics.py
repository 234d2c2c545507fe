"""Creation, configuration and lookup of clinics."""

from zoneinfo import available_timezones

from sqlalchemy import select
from sqlalchemy.orm import Session

from retina_core.exceptions import ConflictError, InputError, NotFoundError
from retina_core.metadata.filenames import normalize_unicode
from retina_screening.db.database import Database
from retina_screening.db.models import Clinic

DEMO_CLINIC_NAME = "Demonstration"  # it does not count as the first clinic


def create_clinic(database: Database, name: str, time_zone: str | None = None) -> Clinic:
    """Create a clinic. Raise `ConflictError` if its name differs from another's at most in letter case."""
    clinic = build_clinic(name)
    clinic.time_zone = None if time_zone is None else _validate_time_zone(time_zone)
    with database.write_transaction() as session:
        for existing_name in session.scalars(select(Clinic.name)):
            if _normalize_name(existing_name).casefold() == clinic.name.casefold():
                raise ConflictError(f"The clinic {existing_name!r} already exists.")
        session.add(clinic)
    return clinic


def set_time_zone(database: Database, name: str, time_zone: str) -> Clinic:
    """Change the time zone of a clinic. Stored capture times are unchanged."""
    with database.write_transaction() as session:
        clinic = require_clinic(session, name)
        clinic.time_zone = _validate_time_zone(time_zone)
    return clinic


def build_clinic(name: str) -> Clinic:
    """Validate `name`, and return a transient clinic."""
    name = _normalize_name(name)
    if not name or not name.isprintable():
        raise InputError(f"The clinic name must be non-empty printable text, not {name!r}.")
    return Clinic(name=name)


def list_clinics(database: Database) -> list[Clinic]:
    """Return all clinics in order of creation."""
    with database.read_session() as session:
        return list(session.scalars(select(Clinic).order_by(Clinic.id)))


def get_clinic(database: Database, name: str) -> Clinic:
    """Return the clinic with this `name`, or raise `NotFoundError`."""
    with database.read_session() as session:
        return require_clinic(session, name)


def require_clinic(session: Session, name: str) -> Clinic:
    """Return the clinic with this `name`, or raise a `NotFoundError` that lists the existing names."""
    clinics = {clinic.name: clinic for clinic in session.scalars(select(Clinic).order_by(Clinic.id))}
    if clinic := clinics.get(name.strip()) or clinics.get(_normalize_name(name)):
        return clinic
    raise NotFoundError(
        f"There is no clinic {name!r}. Existing clinics: {', '.join(map(repr, clinics)) or 'none'}. "
        "`retina clinics create NAME` creates one."
    )


def _normalize_name(name: str) -> str:
    return normalize_unicode(name.strip())


def _validate_time_zone(time_zone: str) -> str:
    if time_zone not in available_timezones():
        raise InputError(f"The time zone must be an IANA name such as Europe/London, not {time_zone!r}.")
    return time_zone
