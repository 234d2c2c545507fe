"""The loop that sends due deliveries. Every API process runs one, and leases divide the work between them."""

import logging
from functools import partial
from uuid import UUID

import anyio
from anyio import to_thread

from retina_api.delivery.errors import DeliveryError, SupersededReportError
from retina_api.delivery.webhook_sender import send_event
from retina_screening.context import AppContext
from retina_screening.db.models import Delivery, PacsDestination, Webhook
from retina_screening.services import deliveries
from retina_screening.storage.base import StorageError

POLL_INTERVAL_SECONDS = 1
MAX_CONCURRENT_REPORTS = 16

logger = logging.getLogger(__name__)


class Dispatcher:
    """Runs one task for each destination with due deliveries, so a slow destination delays no other."""

    def __init__(self, context: AppContext) -> None:
        self._context = context
        self._database = context.database
        self._lease_seconds = context.settings.lease_seconds
        self._active_destination_ids: set[UUID] = set()
        # With its own limiter, a slow PACS occupies none of the threads that serve requests.
        self._report_limiter = anyio.CapacityLimiter(MAX_CONCURRENT_REPORTS)

    async def run_forever(self) -> None:
        """Poll for due deliveries until the task is cancelled."""
        async with anyio.create_task_group() as tasks:
            while True:
                try:
                    due_ids = await to_thread.run_sync(deliveries.list_due_destination_ids, self._database)
                except Exception:
                    logger.exception("The delivery queue cannot be read. The query will be retried.")
                    await anyio.sleep(self._lease_seconds)
                    continue
                for destination_id in set(due_ids) - self._active_destination_ids:
                    self._active_destination_ids.add(destination_id)
                    tasks.start_soon(self.drain_destination, destination_id)
                await anyio.sleep(POLL_INTERVAL_SECONDS)

    async def drain_destination(self, destination_id: UUID) -> None:
        """Attempt the destination's deliveries one at a time, until none is due."""
        try:
            while delivery := await to_thread.run_sync(
                deliveries.claim_delivery, self._database, destination_id, self._lease_seconds
            ):
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._renew_lease_periodically, delivery)
                    await self._attempt_delivery(delivery)
                    tasks.cancel_scope.cancel()
        except Exception:
            logger.exception("A delivery's state cannot be stored. It is retried when its lease expires.")
        finally:
            self._active_destination_ids.discard(destination_id)

    async def _attempt_delivery(self, delivery: Delivery) -> None:
        record_result = deliveries.record_success
        log_fields = {"delivery_id": delivery.id, "attempt": delivery.attempt_count}
        try:
            await self._send_delivery(delivery)
        except SupersededReportError:
            record_result = deliveries.record_superseded
        except (DeliveryError, StorageError) as error:
            message = str(error.strerror if isinstance(error, StorageError) else error)
            logger.warning("A delivery failed. %s", message, extra=log_fields)
            record_result = partial(deliveries.record_failure, error_message=message)
        except Exception:
            logger.exception("A delivery failed unexpectedly.", extra=log_fields)
            message = "An internal error occurred. The log has it under the id of this delivery."
            record_result = partial(deliveries.record_failure, error_message=message)
        await to_thread.run_sync(record_result, self._database, delivery)

    async def _send_delivery(self, delivery: Delivery) -> None:
        settings, destination = self._context.settings, delivery.destination
        if isinstance(destination, PacsDestination):
            send = partial(self._send_report, destination, delivery)
            await to_thread.run_sync(send, abandon_on_cancel=True, limiter=self._report_limiter)
            return
        assert isinstance(destination, Webhook)
        timeout_seconds = settings.delivery_timeout_seconds
        try:
            with anyio.fail_after(timeout_seconds):
                await send_event(destination, delivery.event, settings.webhook_networks)
        except TimeoutError:
            raise DeliveryError(f"There was no response within {timeout_seconds:g} s.") from None

    def _send_report(self, pacs: PacsDestination, delivery: Delivery) -> None:
        from retina_api.delivery.pacs_sender import send_report  # pydicom is slow to import

        send_report(self._context, pacs, delivery)

    async def _renew_lease_periodically(self, delivery: Delivery) -> None:
        while True:
            await anyio.sleep(self._lease_seconds / 3)
            await to_thread.run_sync(deliveries.renew_lease, self._database, delivery, self._lease_seconds)
