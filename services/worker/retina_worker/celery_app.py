"""The Celery worker: a process pool that runs jobs, and a periodic sweep of the job queue."""

import functools
import logging
import os
import secrets
import socket
from pathlib import Path
from typing import Any

from celery import bootsteps, signals

from retina_screening.config import read_settings
from retina_screening.context import AppContext
from retina_screening.db.database import Database
from retina_screening.jobs import broker, queue
from retina_worker.runner import prepare_process, run_next_job

SWEEP_INTERVAL_SECONDS = 2.0
STARTUP_TIMEOUT_SECONDS = 300.0
# Inherited by the pool's processes. It has a random part because containers can share host names and PIDs.
_WORKER_ID_PREFIX = f"{socket.gethostname()}:{secrets.token_hex(4)}:"

logger = logging.getLogger(__name__)

# Called in each pool process, because connections, threads and inference sessions must not cross a fork.
_get_process_context = functools.cache(prepare_process)


def _run_job_task() -> None:
    run_next_job(_get_process_context(), f"{_WORKER_ID_PREFIX}{os.getpid()}")


def _requeue_orphaned_jobs(database: Database, pool: Any) -> None:
    """Requeue the jobs of pool processes that have exited, without waiting for their leases to expire."""
    busy_ids = {
        worker_id
        for worker_id in queue.list_busy_workers(database)
        if worker_id.startswith(_WORKER_ID_PREFIX)
    }
    live_ids = {f"{_WORKER_ID_PREFIX}{process_id}" for process_id in pool.info["processes"]}
    for worker_id in busy_ids - live_ids:
        logger.warning("A worker process exited unexpectedly. Requeueing its job.")
        queue.requeue_jobs(database, worker_id)


class QueueSweeper(bootsteps.StartStopStep):  # type: ignore[misc]
    """Publishes notifications for expired leases, due retries and messages that the broker lost."""

    timer: Any = None

    def __init__(self, consumer: Any, **options: Any) -> None:
        super().__init__(consumer, **options)
        self._database = AppContext(read_settings()).database
        # The pool forks this process, and a child must inherit no connection. The next sweep reconnects.
        os.register_at_fork(before=self._database.engine.dispose)

    def start(self, consumer: Any) -> None:
        """Schedule the sweep on the consumer's timer."""
        self.timer = consumer.timer.call_repeatedly(SWEEP_INTERVAL_SECONDS, self._sweep_queue, (consumer,))

    def _sweep_queue(self, consumer: Any) -> None:
        try:
            _requeue_orphaned_jobs(self._database, consumer.pool)
            broker.notify_workers(consumer.app, self._database)
            if heartbeat_path := consumer.app.conf.retina_heartbeat_path:
                heartbeat_path.touch()
        except Exception:
            logger.exception("The queue sweep failed.")

    def stop(self, consumer: Any) -> None:
        """Cancel the sweep."""
        if self.timer:
            self.timer.cancel()


def _log_shutdown(**_: object) -> None:
    logger.info("Shutting down. Waiting for running jobs.")


def run_worker(broker_url: str, process_count: int, heartbeat_path: Path | None) -> int:
    """Run a Celery worker until it is signalled to stop, and return its exit status."""
    app = broker.create_celery_app(broker_url)
    app.conf.retina_heartbeat_path = heartbeat_path
    app.task(name=broker.TASK_NAME)(_run_job_task)
    app.steps["consumer"].add(QueueSweeper)
    # Celery does not reconfigure logging if this signal has a receiver.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    # The pool sends a process no task until this receiver has returned.
    signals.worker_process_init.connect(lambda **_: _get_process_context(), weak=False)
    app.conf.worker_proc_alive_timeout = STARTUP_TIMEOUT_SECONDS
    signals.worker_shutting_down.connect(_log_shutdown)
    worker = app.Worker(
        concurrency=process_count,
        quiet=True,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
    )
    logger.info("Starting %d worker processes.", process_count)
    worker.start()
    return int(worker.exitcode or 0)
