"""Scheduling of the database reads of requests that wait for an analysis."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from uuid import UUID

import anyio
from fastapi.concurrency import run_in_threadpool

from retina_screening.db.database import Database
from retina_screening.jobs import completions

# Without notifications. An idle service finishes an analysis within the initial polls.
INITIAL_POLL_COUNT = 80
INITIAL_POLL_INTERVAL_SECONDS = 0.025
POLL_INTERVAL_SECONDS = 0.25
# With notifications, polls only detect erasures and disconnected clients.
NOTIFIED_POLL_INTERVAL_SECONDS = 2.0
RECONNECT_DELAY_SECONDS = 5.0

logger = logging.getLogger(__name__)


class CompletionMonitor:
    """Wakes the requests that wait for an image when its job finishes. Not thread-safe."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._image_ids: dict[anyio.Event, UUID] = {}
        self._is_listening = False

    @contextmanager
    def subscribe(self, image_id: UUID) -> Iterator[anyio.Event]:
        """Yield an event that is set when the image should be read again. Subscribe before each read."""
        event = anyio.Event()
        self._image_ids[event] = image_id
        try:
            yield event
        finally:
            del self._image_ids[event]

    def get_poll_interval(self, poll_index: int) -> float:
        """Return the seconds after which a request reads its image again, if its event is not set."""
        if self._is_listening:
            return NOTIFIED_POLL_INTERVAL_SECONDS
        return INITIAL_POLL_INTERVAL_SECONDS if poll_index < INITIAL_POLL_COUNT else POLL_INTERVAL_SECONDS

    async def run_forever(self) -> None:
        """Listen, and reconnect after errors, until the task is cancelled. On SQLite, return immediately."""
        while completions.supports_notifications(self._database):
            try:
                await self._dispatch_notifications()
            except Exception:
                logger.warning("Job notifications are interrupted. Waiting requests poll the database.")
            self._set_listening(False)
            await anyio.sleep(RECONNECT_DELAY_SECONDS)

    async def _dispatch_notifications(self) -> None:
        with closing(await run_in_threadpool(completions.CompletionListener, self._database)) as listener:
            self._set_listening(True)
            while True:
                finished_ids = listener.read_image_ids()
                for event, image_id in self._image_ids.items():
                    if image_id in finished_ids:
                        event.set()
                await anyio.wait_readable(listener.fileno())

    def _set_listening(self, is_listening: bool) -> None:
        """Wake every request, because it may have missed a notification or need another interval."""
        self._is_listening = is_listening
        for event in self._image_ids:
            event.set()
