import io
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from uuid import uuid4

import anyio
import pytest
from sqlalchemy import select, text

from retina_api import long_polling
from retina_core.metadata.fields import ImageMetadata
from retina_screening.db.models import Analysis
from retina_screening.enums import Priority
from retina_screening.jobs import queue
from retina_screening.services import analyses
from retina_screening.services.api_keys import create_key, find_key
from retina_screening.services.batches import MAX_SMALL_BATCH_FILES, BatchOptions, ingest_batch
from retina_screening.services.ingestion import IngestRequest, ingest_file
from tests.support.api_calls import make_jpeg
from tests.support.jobs import make_rejected_result
from tests.support.servers import TIMEOUT_SECONDS

LONG_LEASE_SECONDS, EXPIRED_LEASE_SECONDS = 3600, -1
TERMINATE_LISTENER = text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    "WHERE datname = current_database() AND query LIKE 'LISTEN%'"
)


@pytest.fixture
def api_key(context):
    return find_key(context.database, create_key(context.database, "Clinic", "upload"))


def add_job(context, api_key):
    request = IngestRequest("single", io.BytesIO(make_jpeg()), None, ImageMetadata(), Priority.INTERACTIVE)
    return ingest_file(context, api_key, request).images[0].latest_analysis.id


def list_job_states(context):
    with context.database.read_session() as session:
        return [
            (job.status, job.status_message)
            for job in session.scalars(select(Analysis).order_by(Analysis.id))
        ]


def test_claim_job_gives_concurrent_workers_distinct_jobs(context, api_key):
    job_ids = [add_job(context, api_key) for _ in range(20)]
    with ThreadPoolExecutor(8) as pool:
        claimed_jobs = list(
            pool.map(
                lambda name: analyses.claim_job(context.database, name, LONG_LEASE_SECONDS),
                map(str, range(30)),
            )
        )
    assert sorted(job.id for job in claimed_jobs if job) == job_ids


def test_claim_job_orders_by_priority(context, api_key):
    for name, file_count, bulk in (("large", 12, False), ("bulk", 1, True), ("small", 2, False)):
        parts = [(name, io.BytesIO(make_jpeg())) for _ in range(file_count)]
        ingest_batch(context, api_key, parts, BatchOptions(bulk=bulk))
    add_job(context, api_key)
    claim_order = [
        analyses.claim_job(context.database, "w", LONG_LEASE_SECONDS).image.file_name for _ in range(16)
    ]
    assert claim_order == ["single", "small", "small", *["large"] * 12, "bulk"]


def test_complete_job_rejects_stale_lease(context, api_key):
    add_job(context, api_key)
    stale_job = analyses.claim_job(context.database, "slow", EXPIRED_LEASE_SECONDS)
    assert queue.count_claimable_jobs(context.database, max_count=9) == 1
    current_job = analyses.claim_job(context.database, "fresh", LONG_LEASE_SECONDS)
    assert queue.count_claimable_jobs(context.database, max_count=9) == 0
    assert not analyses.complete_job(context.database, stale_job, make_rejected_result("stale"), {})
    assert analyses.complete_job(context.database, current_job, make_rejected_result("fresh"), {})
    assert not analyses.complete_job(context.database, current_job, make_rejected_result("again"), {})
    analyses.record_failed_attempt(context.database, stale_job)
    assert list_job_states(context) == [("rejected", "fresh")]


def test_claim_job_fails_job_after_max_attempts(context, api_key):
    crashing_id, next_id = add_job(context, api_key), add_job(context, api_key)
    assert [analyses.claim_job(context.database, "w", EXPIRED_LEASE_SECONDS).id for _ in range(4)] == [
        crashing_id
    ] * 3 + [next_id]
    assert list_job_states(context)[0] == ("failed", queue.FAILURE_MESSAGE)


def test_record_failed_attempt_delays_retry(context, api_key, monkeypatch):
    monkeypatch.setattr(queue, "RETRY_DELAY", timedelta(hours=1))
    add_job(context, api_key)
    analyses.record_failed_attempt(
        context.database, analyses.claim_job(context.database, "w", LONG_LEASE_SECONDS)
    )
    assert list_job_states(context) == [("queued", None)]
    assert analyses.claim_job(context.database, "w", LONG_LEASE_SECONDS) is None


def test_requeue_jobs_affects_only_given_worker(context, api_key):
    for worker in ("dead", "alive"):
        add_job(context, api_key)
        analyses.claim_job(context.database, worker, LONG_LEASE_SECONDS)
    queue.requeue_jobs(context.database, "dead")
    assert list_job_states(context) == [("queued", None), ("running", None)]


def test_large_batch_notifies_workers_before_its_last_file(context, api_key):
    job_counts = []

    def record_job_count():
        job_counts.append(queue.count_claimable_jobs(context.database, max_count=100))

    parts = [(f"{index}.jpg", io.BytesIO(make_jpeg())) for index in range(MAX_SMALL_BATCH_FILES + 1)]
    ingest_batch(context, api_key, parts, BatchOptions(), record_job_count)
    assert job_counts == [MAX_SMALL_BATCH_FILES]


@pytest.mark.parametrize("database_backend", ["postgresql"], indirect=True)
def test_completion_monitor_wakes_subscriber_of_finished_job_across_reconnection(
    context, api_key, monkeypatch
):
    monkeypatch.setattr(long_polling, "RECONNECT_DELAY_SECONDS", 0)
    monitor = long_polling.CompletionMonitor(context.database)

    async def check_notification():
        while monitor.get_poll_interval(0) != long_polling.NOTIFIED_POLL_INTERVAL_SECONDS:
            await anyio.sleep(0.01)
        add_job(context, api_key)
        job = analyses.claim_job(context.database, "worker", LONG_LEASE_SECONDS)
        with monitor.subscribe(job.image_id) as completion, monitor.subscribe(uuid4()) as other_completion:
            analyses.complete_job(context.database, job, make_rejected_result("Unreadable."), {})
            await completion.wait()
            assert not other_completion.is_set()

    async def check_reconnection():
        with anyio.fail_after(TIMEOUT_SECONDS):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(monitor.run_forever)
                await check_notification()
                with monitor.subscribe(uuid4()) as completion, context.database.read_session() as session:
                    session.execute(TERMINATE_LISTENER)
                    await completion.wait()  # a notification could have been lost
                await check_notification()
                tasks.cancel_scope.cancel()

    anyio.run(check_reconnection)
