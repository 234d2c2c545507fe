"""Registration of a clinic's webhooks."""

import base64
import secrets
from uuid import UUID

from sqlalchemy import func, select

from retina_core.exceptions import ConflictError
from retina_screening.context import AppContext
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey
from retina_screening.db.models.events import Webhook
from retina_screening.db.queries import get_clinic_record
from retina_screening.db.transactions import clinic_transaction
from retina_screening.rules.webhook_addresses import parse_webhook_url
from retina_screening.services import audit

MAX_WEBHOOKS_PER_CLINIC = 10
SECRET_BYTES = 32


def create_webhook(context: AppContext, api_key: ApiKey, url: str) -> Webhook:
    """Register `url` for the clinic's future events, with a new signing secret."""
    parsed_url = parse_webhook_url(url, context.settings.webhook_networks)
    secret = f"whsec_{base64.b64encode(secrets.token_bytes(SECRET_BYTES)).decode()}"
    webhook = Webhook(clinic_id=api_key.clinic_id, url=str(parsed_url), secret=secret)
    with clinic_transaction(context.database, api_key.clinic_id) as session:
        count_query = select(func.count(Webhook.id)).where(Webhook.clinic_id == api_key.clinic_id)
        if session.execute(count_query).scalar_one() >= MAX_WEBHOOKS_PER_CLINIC:
            raise ConflictError(f"A clinic can have at most {MAX_WEBHOOKS_PER_CLINIC} webhooks. Delete one.")
        session.add(webhook)
        # The path and the query can contain a token of the receiver.
        audit.record_change(session, api_key, "webhook.created", webhook, {"host": parsed_url.host})
    return webhook


def list_webhooks(database: Database, api_key: ApiKey) -> list[Webhook]:
    """Return the clinic's webhooks in order of creation."""
    query = select(Webhook).filter_by(clinic_id=api_key.clinic_id).order_by(Webhook.created_at)
    with database.read_session() as session:
        return list(session.scalars(query))


def delete_webhook(database: Database, api_key: ApiKey, webhook_id: UUID) -> None:
    """Delete a webhook with its deliveries, including the pending ones."""
    with clinic_transaction(database, api_key.clinic_id) as session:
        webhook = get_clinic_record(session, api_key.clinic_id, Webhook, webhook_id)
        audit.record_change(session, api_key, "webhook.deleted", webhook)
        session.delete(webhook)
