"""The life cycle of an analysis: claim, completion, failure and reanalysis."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from uuid import UUID

from sqlalchemy import select
from sqlalchemy.orm import undefer

from retina_core.models.card import get_model_versions
from retina_core.options import Options
from retina_core.result import Result, Versions
from retina_screening.db.database import Database
from retina_screening.db.models import Analysis, ApiKey, Image, Patient, utc_now
from retina_screening.db.pagination import iterate_in_batches
from retina_screening.db.queries import get_clinic_record
from retina_screening.db.transactions import ClinicSession, clinic_transaction
from retina_screening.enums import Priority
from retina_screening.jobs import completions, queue, statistics
from retina_screening.services import audit, operating_points, visit_sync
from retina_screening.services.results import load_result_summary, summarize_result

REANALYSIS_BATCH_SIZE = 50  # small, because each batch blocks the clinic's uploads


def claim_job(database: Database, worker: str, lease_seconds: float) -> Analysis | None:
    """Lease the next job to `worker`. Jobs that have reached `MAX_ATTEMPTS` are marked as failed.

    The attempt is committed before the file is opened, so attempts that crash the worker are counted.
    """
    while True:
        with database.write_transaction() as session:
            job = queue.lock_next_job(session)
            if job is None:
                return None
            if job.attempts < queue.MAX_ATTEMPTS:
                queue.start_lease(job, worker, lease_seconds)
                return job
        # This needs a new transaction, because the clinic lock must be acquired before the job's row lock.
        _fail_job(database, job)


def complete_job(
    database: Database,
    job: Analysis,
    result: Result,
    artifact_digests: dict[str, str],
    stage_seconds: Mapping[str, float] | None = None,
) -> bool:
    """Store `result`. Return False if the job was erased or another worker has claimed it."""
    result = operating_points.apply_clinic_thresholds(database, job.image_id, result)
    values = queue.JobUpdate(
        status=result.status,
        status_message=result.reason,
        result_eye=result.eye,
        artifact_digests=artifact_digests,
        result_summary=summarize_result(result),
        result=result.model_dump(mode="json"),
    )
    return _finish_job(database, job, values, stage_seconds or {})


def record_failed_attempt(database: Database, job: Analysis, *, is_transient: bool = False) -> None:
    """Schedule a retry of a job that raised an exception, or fail it after `MAX_ATTEMPTS`.

    A transient failure is not counted as an attempt. Otherwise a long outage would fail every queued job.
    """
    attempt_count = job.attempts - 1 if is_transient else job.attempts
    if attempt_count < queue.MAX_ATTEMPTS:
        queue.schedule_retry(database, job, attempt_count)
    else:
        _fail_job(database, job)


def list_analyses(database: Database, api_key: ApiKey, image_id: UUID) -> list[Analysis]:
    """Return the analyses of an image, newest first, with their results loaded."""
    query = select(Analysis).filter_by(image_id=image_id).options(undefer(Analysis.result))
    with database.read_session() as session:
        get_clinic_record(session, api_key.clinic_id, Image, image_id)
        return list(session.scalars(query.order_by(Analysis.id.desc())))


def queue_reanalysis(database: Database, api_key: ApiKey, image_id: UUID) -> Image:
    """Queue a new analysis of an image, unless one is already queued. Earlier results are kept."""
    with clinic_transaction(database, api_key.clinic_id) as session:
        image = get_clinic_record(session, api_key.clinic_id, Image, image_id)
        _enqueue_images(session, api_key, [image])
    return image


def queue_clinic_reanalysis(database: Database, clinic_id: int, predicate: Callable[[Image], bool]) -> int:
    """Queue a new analysis of each of the clinic's images that satisfies `predicate`. Return the count."""
    job_counts = iterate_in_batches(
        partial(clinic_transaction, database, clinic_id),
        select(Image).filter_by(clinic_id=clinic_id).order_by(Image.created_at, Image.id),
        REANALYSIS_BATCH_SIZE,
        lambda session, images: _enqueue_images(session, None, filter(predicate, images)),
    )
    return sum(job_counts)


def is_outdated(image: Image, options: Options) -> bool:
    """Return whether the latest analysis failed, or used other versions than `options` would."""
    summary = load_result_summary(image.latest_analysis)
    if summary is None:
        return image.latest_analysis.status == "failed"
    stored, current = summary.versions, Versions.from_options(options)
    has_current_models = stored.models.items() <= get_model_versions(options.models).items()
    return not has_current_models or (stored.pipeline, stored.methods) != (current.pipeline, current.methods)


def _enqueue_images(session: ClinicSession, api_key: ApiKey | None, images: Iterable[Image]) -> int:
    """Enqueue the images that are not already queued, and return their count."""
    unqueued_images = [image for image in images if image.latest_analysis.status != "queued"]
    for image in unqueued_images:
        queue.enqueue_job(session, image, Priority.BULK)
        audit.record_change(session, api_key, "image.reanalysed", image)
    visit_sync.refresh_patients(session, (image.patient for image in unqueued_images if image.patient))
    return len(unqueued_images)


def _fail_job(database: Database, job: Analysis) -> None:
    _finish_job(database, job, queue.JobUpdate(status="failed", status_message=queue.FAILURE_MESSAGE), {})


def _finish_job(
    database: Database, job: Analysis, values: queue.JobUpdate, stage_seconds: Mapping[str, float]
) -> bool:
    """Write `values`, the patient's visits and the statistics in one transaction, if the lease is current."""
    with clinic_transaction(database, job.image.clinic_id) as session:
        values["finished_at"] = finished_at = utc_now()
        if not queue.update_leased_job(session, job, **values):
            return False
        # The image may have been moved to another patient since the job was claimed.
        if patient := session.scalar(select(Patient).join(Image).where(Image.id == job.image_id)):
            visit_sync.refresh_patients(session, [patient])
        latency_seconds = (finished_at - job.created_at).total_seconds()
        completions.publish_completion(session, job.image_id)
        statistics.record_durations(
            session, {"outcome": {values["status"]: latency_seconds}, "stage": stage_seconds}
        )
        return True
