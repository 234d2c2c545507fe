"""Lease renewal and the timeout watchdog for a running job."""

import faulthandler
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from retina_screening.context import AppContext
from retina_screening.db.models import Analysis
from retina_screening.jobs import queue

STDERR_FILE_DESCRIPTOR = 2  # Celery replaces sys.stderr with an object that has no file descriptor
RENEWALS_PER_LEASE = 3

logger = logging.getLogger(__name__)


@contextmanager
def hold_lease(context: AppContext, job: Analysis) -> Iterator[None]:
    """Renew the lease of `job` while the block runs, and exit the process after `timeout_seconds`.

    A short, renewed lease frees a crashed worker's job quickly without expiring during a slow analysis.
    """
    lease_seconds = context.settings.lease_seconds
    stop_event = threading.Event()

    def renew_until_stopped() -> None:
        while not stop_event.wait(lease_seconds / RENEWALS_PER_LEASE):
            try:
                queue.renew_lease(context.database, job, lease_seconds)
            except Exception:
                logger.warning("The lease could not be renewed.", extra={"image_id": job.image_id})

    renewal_thread = threading.Thread(target=renew_until_stopped, daemon=True)
    renewal_thread.start()
    # Python cannot interrupt a decoder that hangs in C code, but faulthandler's thread can exit the process.
    faulthandler.dump_traceback_later(
        context.settings.timeout_seconds, exit=True, file=STDERR_FILE_DESCRIPTOR
    )
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        stop_event.set()
        renewal_thread.join()
