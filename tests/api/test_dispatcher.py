"""Leases, retries and timeouts of deliveries, with dispatchers in the test process."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import anyio
import pytest
from sqlalchemy import select

from retina_api.delivery.dispatcher import Dispatcher
from retina_screening.config import Settings
from retina_screening.db.models import Delivery, Event, Webhook, utc_now
from retina_screening.services import deliveries
from retina_screening.services.clinics import create_clinic
from retina_screening.storage.base import StorageError
from tests.support.receivers import LOOPBACK_NETWORK, WebhookReceiver
from tests.support.servers import wait_until


@pytest.fixture
def receiver(context):
    context.settings = Settings(webhook_networks=LOOPBACK_NETWORK)
    with WebhookReceiver() as receiver:
        receiver.secret = "whsec_" + "A" * 44
        yield receiver


def queue_deliveries(context, receiver, delivery_count):
    """Return the id of a new webhook that has `delivery_count` due deliveries."""
    clinic_id = create_clinic(context.database, "Clinic").id
    webhook = Webhook(clinic_id=clinic_id, url=receiver.url, secret=receiver.secret)
    with context.database.write_transaction() as session:
        for index in range(delivery_count):
            event = Event(clinic_id=clinic_id, sequence=index, type="visit.deleted", visit_id=str(index))
            session.add(
                Delivery(clinic_id=clinic_id, destination=webhook, event=event, next_attempt_at=utc_now())
            )
    return webhook.id


def load_delivery(context):
    with context.database.read_session() as session:
        return session.scalars(select(Delivery)).one()


def drain_destination(context, destination_id):
    anyio.run(Dispatcher(context).drain_destination, destination_id)


def test_concurrent_dispatchers_send_each_delivery_once(context, receiver):
    webhook_id = queue_deliveries(context, receiver, 20)
    with ThreadPoolExecutor() as executor:
        list(executor.map(drain_destination, [context] * 4, [webhook_id] * 4))
    assert sorted(int(payload["data"]["visit_id"]) for payload in receiver.list_payloads()) == list(range(20))
    assert deliveries.list_backlogs(context.database) == []


def test_lease_is_renewed_during_slow_attempt(context, receiver):
    context.settings.lease_seconds = 0.3
    webhook_id = queue_deliveries(context, receiver, 1)
    receiver.can_respond.clear()
    with ThreadPoolExecutor() as executor:
        executor.submit(drain_destination, context, webhook_id)
        wait_until(lambda: receiver.requests, "the request")
        expires_at = load_delivery(context).next_attempt_at
        wait_until(lambda: load_delivery(context).next_attempt_at > expires_at, "the renewal")
        receiver.can_respond.set()
    assert load_delivery(context).status == "delivered"


def test_timeout_schedules_retry_and_expired_lease_records_nothing(context, receiver):
    context.settings.delivery_timeout_seconds = 0.2
    webhook_id = queue_deliveries(context, receiver, 1)
    expired_claim = deliveries.claim_delivery(context.database, webhook_id, lease_seconds=0)
    receiver.can_respond.clear()
    drain_destination(context, webhook_id)
    deliveries.record_failure(context.database, expired_claim, "From a suspended process.")
    delivery = load_delivery(context)
    assert (delivery.status, delivery.attempt_count) == ("pending", 2)
    assert delivery.last_error == "There was no response within 0.2 s."
    assert delivery.next_attempt_at - delivery.last_attempt_at > timedelta(seconds=3)


@pytest.mark.parametrize("database_backend", ["sqlite"], indirect=True)
def test_storage_outage_is_recorded_as_cause_of_failure(context, receiver, monkeypatch):
    async def raise_storage_error(*_):
        raise StorageError("The bucket is unreachable.")

    monkeypatch.setattr(Dispatcher, "_send_delivery", raise_storage_error)
    drain_destination(context, queue_deliveries(context, receiver, 1))
    delivery = load_delivery(context)
    assert (delivery.status, delivery.last_error) == ("pending", "The bucket is unreachable.")


def test_retry_schedule_matches_documentation():
    delays = [deliveries.compute_retry_delay(count) for count in range(1, deliveries.MAX_ATTEMPTS)]
    assert delays[0] <= timedelta(seconds=2) < delays[1] and max(delays) <= timedelta(hours=1)
    assert timedelta(days=3) < sum(delays, timedelta()) < timedelta(days=4)
