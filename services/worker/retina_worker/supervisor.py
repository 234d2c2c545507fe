"""Start, restart and stop the worker processes of the embedded service."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from retina_screening.context import AppContext
from retina_screening.db.database import Database
from retina_screening.jobs import queue

MONITOR_INTERVAL_SECONDS = 1.0
SHUTDOWN_TIMEOUT_SECONDS = 30.0

type WorkerProcess = subprocess.Popen[bytes]

logger = logging.getLogger(__name__)


@contextmanager
def supervise_workers(context: AppContext) -> Iterator[Callable[[], None]]:
    """Run the workers for the duration of the block, and yield a function that notifies them of new jobs."""
    with context.lock_data_directory():
        # The lock proves that no earlier worker is alive, so their leases can be released immediately.
        queue.requeue_jobs(context.database)
        workers = [_start_worker() for _ in range(context.settings.workers)]
        stop_requested = threading.Event()
        monitor = threading.Thread(
            target=_restart_exited_workers, args=(context.database, workers, stop_requested), daemon=True
        )
        monitor.start()
        try:
            yield lambda: _notify_workers(workers)
        finally:
            stop_requested.set()
            monitor.join()
            _stop_workers(workers)


def _start_worker() -> WorkerProcess:
    # In a new session the worker receives no SIGINT from the terminal, so it can finish its running job.
    command = [sys.executable, "-P", "-m", "retina_worker.embedded"]
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
    assert worker.stdin
    os.set_blocking(worker.stdin.fileno(), False)  # a suspended worker must not block the API
    return worker


def _notify_workers(workers: list[WorkerProcess]) -> None:
    for pipe in filter(None, (worker.stdin for worker in workers)):
        with suppress(BrokenPipeError):
            pipe.write(b".")


def _restart_exited_workers(
    database: Database, workers: list[WorkerProcess], stop_requested: threading.Event
) -> None:
    while not stop_requested.wait(MONITOR_INTERVAL_SECONDS):
        for index, worker in enumerate(workers):
            if worker.poll() is None:
                continue
            logger.warning("A worker process exited with status %d. Restarting it.", worker.returncode)
            try:
                queue.requeue_jobs(database, str(worker.pid))
                workers[index] = _start_worker()
            except Exception:
                logger.exception("Restarting the worker process failed. Retrying.")


def _stop_workers(workers: list[WorkerProcess]) -> None:
    for worker in workers:
        worker.terminate()
    logger.info("Shutting down. Waiting for running jobs.")
    deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
    for worker in workers:
        with suppress(subprocess.TimeoutExpired):
            worker.wait(max(0, deadline - time.monotonic()))
        worker.kill()
        worker.wait()
