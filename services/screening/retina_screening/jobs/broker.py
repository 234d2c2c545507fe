"""Worker notifications through Celery. A message has no payload: the jobs are in the database."""

import logging

from celery import Celery
from kombu.exceptions import OperationalError
from sqlalchemy.exc import SQLAlchemyError

from retina_screening.db.database import Database, is_transient_error
from retina_screening.jobs import queue

TASK_NAME = "retina.run_next_job"
QUEUE_NAME = "retina"
# Each worker refills the broker's queue periodically, so a longer queue would gain nothing.
MAX_PENDING_NOTIFICATIONS = 200

logger = logging.getLogger(__name__)


def create_celery_app(broker_url: str) -> Celery:
    """Return a Celery application that publishes without retries and consumes one message at a time."""
    app = Celery("retina", broker=broker_url)
    app.conf.update(
        task_default_queue=QUEUE_NAME,
        task_ignore_result=True,
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={"socket_timeout": 5, "socket_connect_timeout": 2},
    )
    return app


def notify_workers(app: Celery, database: Database) -> None:
    """Publish messages until there is one for each claimable job. An outage is logged, not raised."""
    try:
        job_count = queue.count_claimable_jobs(database, MAX_PENDING_NOTIFICATIONS)
    except SQLAlchemyError as error:
        if not is_transient_error(error):
            raise
        logger.warning("The database is unreachable. The next queue sweep notifies the workers.")
        return
    if not job_count:
        return
    with app.connection_for_write() as connection:
        try:
            connection.ensure_connection(max_retries=0)
            # A passive declaration would fail on Redis whenever the queue is empty.
            message_count = connection.default_channel.queue_declare(QUEUE_NAME).message_count
            for _ in range(job_count - message_count):
                app.send_task(TASK_NAME, connection=connection)
        except (OperationalError, *connection.connection_errors):
            logger.warning("The broker is unreachable. Jobs stay queued in the database.")
