"""The rows that a site-limited API key can see.

The unit of access is the patient: a key sees the entire record of each patient of its sites, because a
partial record could hide a referral. The conditions use Core aliases, to which no loader criteria apply.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any
from uuid import UUID

from sqlalchemy import (
    ColumnElement,
    FromClause,
    SQLColumnExpression,
    Uuid,
    and_,
    bindparam,
    event,
    exists,
    func,
    insert,
    select,
)
from sqlalchemy.orm import ORMExecuteState, Session, with_loader_criteria
from sqlalchemy.orm.interfaces import ORMOption

from retina_screening.db.models import Base, Batch, Event, Image, Patient, PatientSite

SCOPE_KEY = "site_scope"  # in `Session.info`

_REFERENCE_COLUMNS = frozenset({"patient_id", "visit_id", "image_id"})
_KEY_ID = bindparam("scope_key_id", type_=Uuid())
_UPLOADER_ID = bindparam("scope_uploader_id", type_=Uuid())
_SITE_IDS = bindparam("scope_site_ids", type_=Uuid(), expanding=True)

type _Column = SQLColumnExpression[Any]


@dataclass(frozen=True)
class SiteScope:
    """The sites that the API key `key_id` is limited to."""

    key_id: UUID
    site_ids: tuple[UUID, ...]
    # An upload key also polls its uploads that another site sent first. Its role reads no patient record.
    includes_uploads: bool

    @property
    def parameters(self) -> dict[str, object]:
        """The values of the bound parameters in the conditions."""
        return {
            _KEY_ID.key: self.key_id,
            _UPLOADER_ID.key: self.key_id if self.includes_uploads else None,
            _SITE_IDS.key: list(self.site_ids),
        }


class ReadSession(Session):
    """A session whose queries return only the rows within its scope."""


class WriteSession(Session):
    """A session that sees every row, because patient matching and outcomes need all the evidence."""


def list_scoped_models() -> list[type[Any]]:
    """Return the models that hold patient data. A column in `_REFERENCE_COLUMNS` adds a new model."""
    models = [
        mapper.class_
        for mapper in Base.registry.mappers
        if mapper.class_ in (Patient, Batch) or _REFERENCE_COLUMNS.intersection(mapper.columns.keys())
    ]
    return sorted(models, key=lambda model: model.__name__)


def is_visible(session: Session, record: Base) -> bool:
    """Return whether the stored `record`, which has an `id`, is within the scope of `session`."""
    scope: SiteScope | None = session.info.get(SCOPE_KEY)
    if scope is None:
        return True
    id_column = record.__mapper__.attrs["id"].class_attribute
    query = select(id_column).where(id_column == record.__mapper__.primary_key_from_instance(record)[0])
    return session.scalar(query.options(*_create_loader_options()), scope.parameters) is not None


@event.listens_for(ReadSession, "do_orm_execute")
def _apply_scope(state: ORMExecuteState) -> None:
    if scope := state.session.info.get(SCOPE_KEY):
        state.statement = state.statement.options(*_create_loader_options())
        assert not isinstance(state.parameters, Sequence), "a read session executes no batch of statements"
        state.parameters = {**scope.parameters, **(state.parameters or {})}


@event.listens_for(WriteSession, "after_flush")
def _record_registrations(session: Session, _flush_context: object) -> None:
    if scope := session.info.get(SCOPE_KEY):
        rows = [
            {"patient_id": record.id, "site_id": site_id}
            for record in session.new
            if isinstance(record, Patient) and record.is_registered
            for site_id in scope.site_ids
        ]
        if rows:
            session.connection().execute(insert(PatientSite), rows)


@cache
def _create_loader_options() -> list[ORMOption]:
    """Return the query options that hide the rows outside a scope, including in joins and subqueries."""
    # SQLAlchemy requires a lambda to cache a condition, and to build it again for each alias of its model.
    return [
        with_loader_criteria(model, lambda entity: _build_condition(entity), include_aliases=True)
        for model in list_scoped_models()
    ]


def _build_condition(entity: Any) -> ColumnElement[bool]:
    """Return the condition that the visible rows of `entity`, a model or its alias, satisfy."""
    mapper = entity.__mapper__
    if mapper.class_ is Patient:
        # A merged record is visible with the patient that it denotes, through at most two merges.
        targets = _create_alias("patients")
        has_visible_target = _match_patient(func.coalesce(targets.c.merged_into_id, targets.c.id))
        return and_(entity.merged_into_id.is_(None), _match_patient(entity.id)) | _build_exists(
            targets, targets.c.id == entity.merged_into_id, has_visible_target
        )
    if mapper.class_ is Image:
        return _match_image(entity)
    if mapper.class_ is Batch:
        is_own_batch: ColumnElement[bool] = entity.key_id == _KEY_ID
        return is_own_batch
    if mapper.class_ is Event:  # the removal of a visit names no patient
        events = _create_alias("events")
        has_visible_update = _build_exists(
            events, events.c.visit_id == entity.visit_id, _match_patient(events.c.patient_id)
        )
        return _match_patient(entity.patient_id) | and_(
            entity.patient_id.is_(None), _match_site(entity.site) | has_visible_update
        )
    if "patient_id" in mapper.columns:
        return _match_patient(entity.patient_id)
    if "visit_id" in mapper.columns:
        visits = _create_alias("visits")
        return _build_exists(visits, visits.c.id == entity.visit_id, _match_patient(visits.c.patient_id))
    images = _create_alias("images")
    return _build_exists(images, images.c.id == entity.image_id, _match_image(images.c))


def _match_patient(patient_id: _Column) -> ColumnElement[bool]:
    images, registrations = _create_alias("images"), _create_alias("patient_sites")
    return _build_exists(images, images.c.patient_id == patient_id, _match_origin(images.c)) | _build_exists(
        registrations, registrations.c.patient_id == patient_id, registrations.c.site_id.in_(_SITE_IDS)
    )


def _match_image(image_columns: Any) -> ColumnElement[bool]:
    return _match_origin(image_columns) | _match_patient(image_columns.patient_id)


def _match_origin(image_columns: Any) -> ColumnElement[bool]:
    uploaders = _create_alias("image_uploaders")
    return _match_site(image_columns.site) | _build_exists(
        uploaders, uploaders.c.image_id == image_columns.id, uploaders.c.key_id == _UPLOADER_ID
    )


def _match_site(site: _Column) -> ColumnElement[bool]:
    sites = _create_alias("sites")
    return site.in_(select(sites.c.name).where(sites.c.id.in_(_SITE_IDS)))


def _create_alias(table_name: str) -> FromClause:
    return Base.metadata.tables[table_name].alias()


def _build_exists(table: FromClause, *conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    return exists().select_from(table).where(*conditions).correlate_except(table)
