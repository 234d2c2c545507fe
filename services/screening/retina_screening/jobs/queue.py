"""The job queue. Each analysis is a row that a worker leases and can update only under that lease."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypedDict, Unpack

from sqlalchemy import Select, func, or_, select, update
from sqlalchemy.orm import Session, joinedload

from retina_core.options import Eye
from retina_screening.db.database import Database
from retina_screening.db.models import Analysis, ApiKey, Image, ImageUploader, utc_now
from retina_screening.enums import UNFINISHED_STATUSES, JobStatus, Priority

MAX_ATTEMPTS = 3
RETRY_DELAY = timedelta(seconds=5)
FAILURE_MESSAGE = (
    f"The analysis stopped {MAX_ATTEMPTS} times without a result. The file is kept: "
    "have a person look at it, or ask for a new analysis."
)


class JobUpdate(TypedDict, total=False):
    """The columns of `Analysis` that the lease holder may write."""

    status: JobStatus
    attempts: int
    available_at: datetime
    finished_at: datetime
    status_message: str | None
    result_eye: Eye | None
    artifact_digests: dict[str, str]
    result_summary: dict[str, Any]
    result: dict[str, Any]


@dataclass(frozen=True)
class Backlog:
    """The unfinished jobs of one status and priority."""

    status: JobStatus
    priority: Priority
    job_count: int
    oldest_created_at: datetime | None


def enqueue_job(session: Session, image: Image, priority: Priority) -> None:
    """Add a job for `image` to `session`, so that the job and the image commit together."""
    session.add(Analysis(image=image, parameters=image.job_parameters, priority=priority, status="queued"))


def lock_next_job(session: Session) -> Analysis | None:
    """Lock and return the next claimable job. Jobs with an expired lease precede queued ones."""

    def lock_first_job(status: JobStatus) -> Analysis | None:
        return session.scalar(
            _select_claimable_jobs(status)
            .order_by(Analysis.priority, Analysis.id)
            .limit(1)
            .options(joinedload(Analysis.image, innerjoin=True))
            .with_for_update(skip_locked=True, of=Analysis)
        )

    return lock_first_job("running") or lock_first_job("queued")


def start_lease(job: Analysis, worker: str, lease_seconds: float) -> None:
    """Lease a job from `lock_next_job` to `worker`, and count the attempt."""
    job.status, job.worker = "running", worker
    job.attempts += 1
    job.available_at = utc_now() + timedelta(seconds=lease_seconds)


def renew_lease(database: Database, job: Analysis, lease_seconds: float) -> bool:
    """Extend the lease. Return False if the job was erased or another worker has claimed it."""
    with database.write_transaction() as session:
        return update_leased_job(session, job, available_at=utc_now() + timedelta(seconds=lease_seconds))


def schedule_retry(database: Database, job: Analysis, attempt_count: int) -> None:
    """Requeue a leased job with `attempt_count` attempts, after a delay that grows with each attempt."""
    available_at = utc_now() + RETRY_DELAY * job.attempts
    with database.write_transaction() as session:
        update_leased_job(session, job, status="queued", attempts=attempt_count, available_at=available_at)


def update_leased_job(session: Session, job: Analysis, **values: Unpack[JobUpdate]) -> bool:
    """Write `values` if the lease of `job` is still current, and return whether it was."""
    # Each claim increments `attempts`, so it serves as a fencing token.
    statement = update(Analysis).filter_by(id=job.id, status=job.status, attempts=job.attempts)
    return session.scalar(statement.values(**values).returning(Analysis.id)) is not None


def requeue_jobs(database: Database, worker: str | None = None) -> None:
    """Requeue the running jobs of `worker`, or of all workers, without waiting for their leases to expire."""
    statement = update(Analysis).filter_by(status="running").values(status="queued", available_at=None)
    with database.write_transaction() as session:
        session.execute(statement.filter_by(worker=worker) if worker else statement)


def list_busy_workers(database: Database) -> set[str]:
    """Return the names of the workers that have a running job."""
    with database.read_session() as session:
        return set(filter(None, session.scalars(select(Analysis.worker).filter_by(status="running"))))


def list_backlogs(session: Session) -> list[Backlog]:
    """Return the backlog of each unfinished status and each priority."""

    def get_backlog(status: JobStatus, priority: Priority) -> Backlog:
        query = select(Analysis.created_at).filter_by(status=status, priority=priority)
        job_count = session.scalars(query.with_only_columns(func.count())).one()
        return Backlog(status, priority, job_count, session.scalar(query.order_by(Analysis.id).limit(1)))

    return [get_backlog(status, priority) for status in UNFINISHED_STATUSES for priority in Priority]


def has_queued_jobs(database: Database, api_key: ApiKey, min_count: int) -> bool:
    """Return whether at least `min_count` jobs are queued for the images that `api_key` uploaded."""
    all_jobs = select(Analysis.id).filter_by(status="queued")
    key_jobs = all_jobs.join(ImageUploader, ImageUploader.image_id == Analysis.image_id).where(
        ImageUploader.key_id == api_key.id
    )
    with database.read_session() as session:
        # The first query is an index scan, and usually makes the join unnecessary.
        return all(session.scalar(query.offset(min_count - 1).limit(1)) for query in (all_jobs, key_jobs))


def count_claimable_jobs(database: Database, max_count: int) -> int:
    """Return the number of jobs that a worker could claim now, capped at `max_count`."""
    job_ids = _select_claimable_jobs(*UNFINISHED_STATUSES).with_only_columns(Analysis.id).limit(max_count)
    with database.read_session() as session:
        return session.scalars(select(func.count()).select_from(job_ids.subquery())).one()


def _select_claimable_jobs(*statuses: JobStatus) -> Select[Analysis]:
    is_available = or_(Analysis.available_at.is_(None), Analysis.available_at <= utc_now())
    return select(Analysis).where(Analysis.status.in_(statuses), is_available)
