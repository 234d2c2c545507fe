"""Browser sessions. The cookie holds a random token, never the API key."""

import secrets
from datetime import datetime, timedelta

from sqlalchemy import delete, select

from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, BrowserSession, utc_now
from retina_screening.services import audit
from retina_screening.services.api_keys import build_validity_condition, hash_secret

SESSION_LIFETIME = timedelta(hours=12)


def create_session(database: Database, api_key: ApiKey, secret_expires_at: datetime | None) -> str:
    """Create a browser session for `api_key`, delete expired sessions, and return the new token.

    The session ends no later than `secret_expires_at`, the expiry of the secret that opens it.
    """
    token = secrets.token_urlsafe(32)
    expires_at = min(filter(None, (utc_now() + SESSION_LIFETIME, secret_expires_at)))
    with database.write_transaction() as session:
        session.execute(delete(BrowserSession).where(BrowserSession.expires_at <= utc_now()))
        session.add(BrowserSession(token_hash=hash_secret(token), key_id=api_key.id, expires_at=expires_at))
        audit.record_change(session, api_key, "key.signed_in", api_key)
    return token


def find_session_key(database: Database, token: str) -> ApiKey | None:
    """Return the API key of the session `token`, or None if it has expired or the key is not valid."""
    query = (
        select(ApiKey)
        .join(BrowserSession)
        .where(BrowserSession.token_hash == hash_secret(token), BrowserSession.expires_at > utc_now())
        .where(build_validity_condition())
    )
    with database.read_session() as session:
        return session.scalar(query)


def delete_session(database: Database, token: str) -> None:
    """Delete the session `token` if it exists."""
    with database.write_transaction() as session:
        session.execute(delete(BrowserSession).filter_by(token_hash=hash_secret(token)))
