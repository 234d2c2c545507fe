"""Configuration of the PACS that receives a clinic's reports. Only the operator can change it."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field
from sqlalchemy import select

from retina_core.exceptions import InputError, NotFoundError
from retina_screening.db.database import Database
from retina_screening.db.models.events import PacsDestination
from retina_screening.db.transactions import clinic_transaction
from retina_screening.services import audit
from retina_screening.services.clinics import get_clinic


def _parse_ae_title(text: str) -> str:
    if not re.fullmatch(r"[ -~]{1,16}", title := text.strip()) or "\\" in title:
        raise InputError("must be 1 to 16 ASCII characters without a backslash")
    return title


def _validate_host(text: str) -> str:
    if not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[\da-fA-F]*(:[\da-fA-F.]*){2,}", text, re.ASCII):
        raise InputError("must be a host name or an IP address, without a port")
    return text


_AeTitle = Annotated[str, AfterValidator(_parse_ae_title)]


class PacsConfiguration(BaseModel):
    """The validated columns of a `PacsDestination`."""

    host: Annotated[str, AfterValidator(_validate_host)]
    port: int = Field(gt=0, lt=2**16)
    called_ae_title: _AeTitle
    calling_ae_title: _AeTitle
    paper: Literal["a4", "letter"]
    automatic_delay_seconds: int = Field(ge=0, le=7 * 24 * 3600)


def set_pacs(database: Database, clinic_name: str, configuration: PacsConfiguration) -> PacsDestination:
    """Create or replace the clinic's PACS configuration. Pending reports go to the new address."""
    clinic_id = get_clinic(database, clinic_name).id
    with clinic_transaction(database, clinic_id) as session:
        pacs = session.scalar(select(PacsDestination).filter_by(clinic_id=clinic_id))
        pacs = pacs or PacsDestination(clinic_id=clinic_id)
        changes = audit.apply_changes(pacs, configuration.model_dump())
        session.add(pacs)
        audit.record_change(session, None, "pacs.changed", pacs, changes)
    return pacs


def remove_pacs(database: Database, clinic_name: str) -> None:
    """Delete the clinic's PACS configuration with its deliveries, including the pending ones."""
    clinic = get_clinic(database, clinic_name)
    with clinic_transaction(database, clinic.id) as session:
        pacs = session.scalar(select(PacsDestination).filter_by(clinic_id=clinic.id))
        if pacs is None:
            raise NotFoundError(f"The clinic {clinic.name!r} has no PACS.")
        audit.record_change(session, None, "pacs.changed", pacs, {"host": {"from": pacs.host, "to": None}})
        session.delete(pacs)


def list_pacs_destinations(database: Database) -> list[PacsDestination]:
    """Return the PACS of each clinic that has one."""
    with database.read_session() as session:
        return list(session.scalars(select(PacsDestination).order_by(PacsDestination.clinic_id)))
