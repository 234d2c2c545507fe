"""Creation, authentication, rotation and revocation of API keys."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from retina_core.exceptions import ConflictError, InputError, NotFoundError
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, BrowserSession, Clinic, utc_now
from retina_screening.db.queries import get_clinic_record
from retina_screening.db.transactions import ClinicSession, clinic_transaction, lock_clinic
from retina_screening.enums import Role
from retina_screening.services import audit, sites
from retina_screening.services.clinics import DEMO_CLINIC_NAME, build_clinic, require_clinic

LAST_USE_RESOLUTION = timedelta(minutes=10)  # so that few requests write


@dataclass(frozen=True)
class KeyOptions:
    """The settings of a key. `site_name` is the default site of its uploads, and `site_names` its limit."""

    role: Role
    owner: str | None = None
    site_name: str | None = None
    site_names: Sequence[str] | None = None
    expires_at: datetime | None = None


def create_key(
    database: Database,
    clinic_name: str,
    role: Role,
    owner: str | None = None,
    *,
    site_name: str | None = None,
    site_names: Sequence[str] | None = None,
    expires_at: datetime | None = None,
) -> str:
    """Create an API key, its missing sites, and the clinic if it is the first. Return the secret.

    The default site of an upload key without sites is named after its `owner`.
    """
    if owner and not owner.isprintable():
        raise InputError(f"The holder must be printable text, not {owner!r}.")
    if role == "upload" and site_name is None and site_names is None:
        site_name = (owner or "").strip() or None
    with database.write_transaction() as write_session:
        names = set(write_session.scalars(select(Clinic.name)))
        is_first_clinic = names <= {DEMO_CLINIC_NAME} and clinic_name.strip() not in names
        clinic = build_clinic(clinic_name) if is_first_clinic else require_clinic(write_session, clinic_name)
        write_session.add(clinic)
        write_session.flush()
        with lock_clinic(write_session, clinic.id) as session:
            for name in filter(None, (site_name, *(site_names or ()))):
                if not sites.find_site(sites.load_sites(session, clinic.id), name):
                    sites.add_site(session, None, clinic.id, name)
            options = KeyOptions(role, owner, site_name, site_names, expires_at)
            return _add_key(session, None, clinic.id, options)[1]


def issue_key(database: Database, admin_key: ApiKey, options: KeyOptions) -> tuple[ApiKey, str]:
    """Create a key in the clinic of `admin_key`. Return it and its secret, which is not stored."""
    with clinic_transaction(database, admin_key.clinic_id) as session:
        return _add_key(session, admin_key, admin_key.clinic_id, options)


def update_key(database: Database, admin_key: ApiKey, key_id: UUID, **values: Any) -> ApiKey:
    """Change `site_name`, `site_names` or `expires_at`. The role and the owner of a key are fixed."""
    with clinic_transaction(database, admin_key.clinic_id) as session:
        api_key = _require_editable_key(session, admin_key, key_id)
        names = {str(site.id): site.name for site in sites.load_sites(session, api_key.clinic_id)}
        options = KeyOptions(
            api_key.role,
            site_name=names.get(str(api_key.site_id)),
            site_names=api_key.site_ids and [names[site_id] for site_id in api_key.site_ids],
        )
        columns = _resolve_options(session, api_key.clinic_id, replace(options, **values))
        if "expires_at" not in values:
            del columns["expires_at"]
        if changes := audit.apply_changes(api_key, columns):
            audit.record_change(session, admin_key, "key.changed", api_key, changes)
    return api_key


def rotate_key(database: Database, admin_key: ApiKey, key_id: UUID, overlap: timedelta) -> tuple[ApiKey, str]:
    """Replace a key's secret, and return the key and the new secret.

    The replaced secret, and the browser sessions that were opened with it, expire after `overlap`.
    """
    secret, overlap_end = generate_secret(), utc_now() + overlap
    with clinic_transaction(database, admin_key.clinic_id) as session:
        api_key = _require_editable_key(session, admin_key, key_id)
        api_key.previous_secret_hash, api_key.secret_hash = api_key.secret_hash, hash_secret(secret)
        api_key.previous_secret_expires_at = overlap_end
        later_sessions = update(BrowserSession).where(BrowserSession.expires_at > overlap_end)
        session.execute(later_sessions.filter_by(key_id=api_key.id).values(expires_at=overlap_end))
        changes = {"previous_secret_expires_at": overlap_end}
        audit.record_change(session, admin_key, "key.rotated", api_key, changes)
    return api_key, secret


def find_key(database: Database, secret: str) -> ApiKey | None:
    """Return the valid API key with this `secret`, or None."""
    secret_hash = hash_secret(secret)
    is_previous = (ApiKey.previous_secret_hash == secret_hash) & (
        ApiKey.previous_secret_expires_at > utc_now()
    )
    query = select(ApiKey).where(
        (ApiKey.secret_hash == secret_hash) | is_previous, build_validity_condition()
    )
    with database.read_session() as session:
        return session.scalar(query)


def get_secret_expiry(api_key: ApiKey, secret: str) -> datetime | None:
    """Return the end of the rotation's overlap if `secret` is the key's replaced secret, otherwise None."""
    return api_key.previous_secret_expires_at if hash_secret(secret) == api_key.previous_secret_hash else None


def build_validity_condition() -> ColumnElement[bool]:
    """Return the condition that a key is neither revoked nor expired."""
    return ApiKey.revoked_at.is_(None) & (ApiKey.expires_at.is_(None) | (ApiKey.expires_at > utc_now()))


def record_use(database: Database, api_key: ApiKey) -> None:
    """Set `last_used_at`, unless it is within `LAST_USE_RESOLUTION` of the current time."""
    now = utc_now()
    if api_key.last_used_at is None or now - api_key.last_used_at > LAST_USE_RESOLUTION:
        with database.write_transaction() as session:
            session.execute(update(ApiKey).filter_by(id=api_key.id).values(last_used_at=now))
        api_key.last_used_at = now


def list_keys(database: Database, clinic_name: str | None = None) -> list[ApiKey]:
    """Return the API keys of one clinic or of all clinics, including revoked keys."""
    with database.read_session() as session:
        query = select(ApiKey).order_by(ApiKey.clinic_id, ApiKey.created_at)
        if clinic_name is not None:
            query = query.filter_by(clinic_id=require_clinic(session, clinic_name).id)
        return list(session.scalars(query))


def revoke_key(database: Database, id_or_secret: str) -> ApiKey:
    """Revoke an API key of any clinic. Revoking it again has no effect."""
    try:
        condition = ApiKey.id == UUID(id_or_secret)
    except ValueError:
        secret_hash = hash_secret(id_or_secret)
        condition = (ApiKey.secret_hash == secret_hash) | (ApiKey.previous_secret_hash == secret_hash)
    with database.write_transaction() as session:
        api_key = session.scalar(select(ApiKey).where(condition))
        if api_key is None:
            raise NotFoundError("There is no such key. `retina keys list` shows their ids.")
        _mark_revoked(session, None, api_key)
    return api_key


def revoke_clinic_key(database: Database, admin_key: ApiKey, key_id: UUID) -> None:
    """Revoke another key of the clinic of `admin_key`, so that the clinic keeps an administrator."""
    if key_id == admin_key.id:
        raise ConflictError("A key cannot revoke itself. Use another admin key, or rotate this one.")
    with clinic_transaction(database, admin_key.clinic_id) as session:
        _mark_revoked(session, admin_key, get_clinic_record(session, admin_key.clinic_id, ApiKey, key_id))


def generate_secret() -> str:
    """Return a new secret with 256 random bits."""
    return f"rk_{secrets.token_hex(32)}"


def hash_secret(secret: str) -> str:
    """Return the SHA-256 hex digest. Secrets have 256 random bits, so no key derivation is needed."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _add_key(
    session: ClinicSession, admin_key: ApiKey | None, clinic_id: int, options: KeyOptions
) -> tuple[ApiKey, str]:
    secret = generate_secret()
    api_key = ApiKey(
        clinic_id=clinic_id, secret_hash=hash_secret(secret), role=options.role, owner=options.owner
    )
    audit.apply_changes(api_key, _resolve_options(session, clinic_id, options))
    session.add(api_key)
    audit.record_change(session, admin_key, "key.created", api_key)
    session.refresh(api_key)  # loads `clinic`
    return api_key, secret


def _resolve_options(session: Session, clinic_id: int, options: KeyOptions) -> dict[str, object]:
    """Validate the sites and the expiry of `options`, and return them as column values."""
    if options.expires_at and options.expires_at <= utc_now():
        raise InputError(f"expires_at must be in the future, not {options.expires_at.isoformat()}.")
    key_sites = sites.load_sites(session, clinic_id)
    if options.site_names is not None:
        if options.role == "admin":
            raise InputError("An admin key cannot be limited to sites, because it can create other keys.")
        key_sites = list(dict.fromkeys(sites.require_site(key_sites, name) for name in options.site_names))
    return {
        "site_id": sites.require_site(key_sites, options.site_name).id if options.site_name else None,
        "site_ids": None if options.site_names is None else sorted(str(site.id) for site in key_sites),
        "expires_at": options.expires_at,
    }


def _require_editable_key(session: Session, admin_key: ApiKey, key_id: UUID) -> ApiKey:
    api_key = get_clinic_record(session, admin_key.clinic_id, ApiKey, key_id)
    if api_key.revoked_at:
        raise ConflictError("The key is revoked. Create a new one.")
    if api_key.oidc_subject:
        raise ConflictError("This is a single sign-on user, whose access the identity provider determines.")
    return api_key


def _mark_revoked(session: Session, admin_key: ApiKey | None, api_key: ApiKey) -> None:
    if api_key.revoked_at is None:
        api_key.revoked_at = utc_now()
        audit.record_change(session, admin_key, "key.revoked", api_key)
