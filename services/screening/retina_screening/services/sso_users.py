"""Accounts of single sign-on users. An account is an `ApiKey` whose role and sites follow the ID token."""

import logging
from collections.abc import Mapping
from typing import Any
from uuid import UUID

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from retina_core.exceptions import ConflictError
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, BrowserSession
from retina_screening.db.queries import get_clinic_record
from retina_screening.db.transactions import clinic_transaction
from retina_screening.enums import Role
from retina_screening.exceptions import PermissionDeniedError
from retina_screening.oidc_config import OidcSettings
from retina_screening.services import audit, sites
from retina_screening.services.api_keys import generate_secret, hash_secret
from retina_screening.services.clinics import get_clinic

type Claims = Mapping[str, Any]

ALL_SITES = "*"
ROLE_PRECEDENCE: tuple[Role, ...] = ("admin", "grade", "coordinate", "read", "upload")

logger = logging.getLogger(__name__)


def authorize_user(database: Database, settings: OidcSettings, claims: Claims) -> ApiKey:
    """Create or update the account for the verified `claims` of an ID token.

    Raise `PermissionDeniedError` if the account is revoked, or if the claims grant no role or no site. The
    user's other browser sessions then end too.
    """
    clinic_id = get_clinic(database, settings.clinic).id
    identity = {"clinic_id": clinic_id, "oidc_issuer": settings.issuer, "oidc_subject": claims["sub"]}
    role = select_role(settings, claims)
    with clinic_transaction(database, clinic_id) as session:
        account = session.scalar(select(ApiKey).filter_by(**identity))
        site_ids = None if role == "admin" else _select_site_ids(session, clinic_id, settings, claims)
        if account and account.revoked_at:
            reason = "Your account has been blocked."
        elif role is None:
            reason = "Your account has no role in this service."
        elif site_ids == []:
            reason = "Your account has no site in this service."
        elif account:
            if changes := audit.apply_changes(account, {"role": role, "site_ids": site_ids}):
                audit.record_change(session, account, "key.changed", account, changes)
            return account
        else:
            account = ApiKey(**identity, role=role, site_ids=site_ids, owner=_format_owner(claims))
            account.secret_hash = hash_secret(generate_secret())
            session.add(account)
            session.flush()
            audit.record_change(session, account, "key.created", account)
            return account
        if account:
            session.execute(delete(BrowserSession).filter_by(key_id=account.id))
    logger.warning("Single sign-on was refused: %s Claims received: %s.", reason, ", ".join(sorted(claims)))
    raise PermissionDeniedError(f"{reason} Ask your programme's administrator.")


def reinstate_user(database: Database, admin_key: ApiKey, key_id: UUID) -> ApiKey:
    """Let a revoked single sign-on user sign in again. Their earlier browser sessions stay invalid."""
    with clinic_transaction(database, admin_key.clinic_id) as session:
        account = get_clinic_record(session, admin_key.clinic_id, ApiKey, key_id)
        if account.oidc_subject is None:
            raise ConflictError("Only a single sign-on user can be reinstated. Create a new key.")
        if changes := audit.apply_changes(account, {"revoked_at": None}):
            session.execute(delete(BrowserSession).filter_by(key_id=account.id))
            audit.record_change(session, admin_key, "key.changed", account, changes)
    return account


def select_role(settings: OidcSettings, claims: Claims) -> Role | None:
    """Return the role of highest precedence that the roles claim maps to, or None."""
    values = list_claim_values(claims, settings.roles_claim)
    roles = {role for role, value in settings.roles if value in values}
    return next((role for role in ROLE_PRECEDENCE if role in roles), None)


def list_claim_values(claims: Claims, name: str) -> list[str]:
    """Return the strings in the claim `name`, which can be a path such as `realm_access.roles`."""
    value: object = claims
    for key in [name] if name in claims else name.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]


def _select_site_ids(
    session: Session, clinic_id: int, settings: OidcSettings, claims: Claims
) -> list[str] | None:
    """Return the ids of the sites that the sites claim names, or None for no limit."""
    names = list_claim_values(claims, settings.sites_claim) if settings.sites_claim else [ALL_SITES]
    if ALL_SITES in names:
        return None
    clinic_sites = sites.load_sites(session, clinic_id)
    return sorted({str(site.id) for name in names if (site := sites.find_site(clinic_sites, name))})


def _format_owner(claims: Claims) -> str:
    """Return the name that signs the user's reviews. It includes the login, because it must be unique."""
    login = claims.get("preferred_username") or claims.get("email") or claims["sub"]
    owner = f"{claims['name']} ({login})" if claims.get("name") else str(login)
    return "".join(character if character.isprintable() else " " for character in owner)
