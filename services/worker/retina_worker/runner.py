"""Execution of one job from the queue, shared by the embedded worker and the Celery task."""

import gc
import logging
import time

from sqlalchemy.orm import configure_mappers
from tenacity import retry, retry_if_exception, wait_fixed

from retina_core.analysis import examine, warm_up
from retina_core.exceptions import ModelLoadError
from retina_core.options import AnalysisParameters
from retina_core.utils.threads import set_thread_count
from retina_core.visualization.artifacts import render_artifacts
from retina_core.visualization.viewer import render_viewer_artifacts
from retina_screening.config import read_settings
from retina_screening.context import AppContext
from retina_screening.db.database import is_transient_error
from retina_screening.db.models import Analysis
from retina_screening.jobs import queue
from retina_screening.services import analyses, images
from retina_screening.storage.base import StorageError
from retina_worker.lease import hold_lease

OUTAGE_RETRY_SECONDS = 1.0
READY_MESSAGE = "The worker process is ready for jobs."

logger = logging.getLogger(__name__)

# Retrying preserves a finished analysis across a database restart. The watchdog of `hold_lease` bounds it.
retry_on_transient_error = retry(
    retry=retry_if_exception(is_transient_error),
    wait=wait_fixed(OUTAGE_RETRY_SECONDS),
    before_sleep=lambda _state: logger.warning("The database is unreachable. Retrying."),
)


def prepare_process() -> AppContext:
    """Load the models and return the context of this process, so that the first job is as fast as any."""
    set_thread_count(1)
    context = AppContext(read_settings())
    try:
        warm_up(context.settings.get_analysis_options())
    except ModelLoadError:  # exiting would restart the process endlessly, and leave the jobs queued
        logger.exception("A model cannot be loaded. The jobs that need it will fail.")
    configure_mappers()
    gc.freeze()  # later collections skip the objects that exist now
    logger.info(READY_MESSAGE)
    return context


def run_next_job(context: AppContext, worker_id: str) -> bool:
    """Claim and run one job, and return whether there was one. Errors are logged, never raised."""
    try:
        job = analyses.claim_job(context.database, worker_id, context.settings.lease_seconds)
        if job is not None:
            with hold_lease(context, job):
                _run_attempt(context, job)
    except Exception:
        logger.exception("The database or the storage could not be reached.")
        time.sleep(OUTAGE_RETRY_SECONDS)
        return False
    return job is not None


def _run_attempt(context: AppContext, job: Analysis) -> None:
    log_fields = {"image_id": job.image_id, "attempt": job.attempts}
    has_passed_probe = False
    try:
        context.files.storage.check_writable()  # an analysis is wasted if its artifacts cannot be stored
        has_passed_probe = True
        if _analyze_and_store(context, job):
            return
        logger.warning(
            "Image %s was erased or its lease was lost. The result is discarded.",
            job.image_id,
            extra=log_fields,
        )
    except Exception as error:
        logger.exception("Attempt %d for image %s failed.", job.attempts, job.image_id, extra=log_fields)
        # A storage error counts as an attempt only if the storage works and this job's files alone fail.
        is_transient = isinstance(error, StorageError) and not (has_passed_probe and _is_writable(context))
        retry_on_transient_error(analyses.record_failed_attempt)(
            context.database, job, is_transient=is_transient
        )
    # A concurrent erasure cannot have removed the artifacts that were written after it.
    if not retry_on_transient_error(images.has_image)(context.database, job.image_id):
        context.files.remove_artifacts(job.image)


def _analyze_and_store(context: AppContext, job: Analysis) -> bool:
    """Run the pipeline and store its output. Return False if the lease was lost."""
    database, settings = context.database, context.settings
    started_at = time.perf_counter()
    content = context.files.get_original(job.image).read_bytes()
    fetched_at, initial_cpu_seconds = time.perf_counter(), time.process_time()
    state = examine(content, _build_parameters(job), settings.get_analysis_options(), job.image.frame)
    analysed_at, analysis_cpu_seconds = time.perf_counter(), time.process_time() - initial_cpu_seconds
    artifacts = render_artifacts(state, full_size=False) | render_viewer_artifacts(state, content)
    rendered_at = time.perf_counter()
    if artifacts and not retry_on_transient_error(queue.renew_lease)(database, job, settings.lease_seconds):
        return False
    artifact_digests = context.files.put_artifacts(job.image, artifacts)
    stage_seconds = {
        "fetch": fetched_at - started_at,
        **state.stage_seconds,
        "draw": rendered_at - analysed_at,
        "store": time.perf_counter() - rendered_at,
    }
    complete_job = retry_on_transient_error(analyses.complete_job)
    if not complete_job(database, job, state.result, artifact_digests, stage_seconds):
        return False
    log_fields = {
        "image_id": job.image_id,
        "attempt": job.attempts,
        "status": state.result.status,
        "seconds": round(time.perf_counter() - started_at, 3),
        "analysis_cpu_seconds": round(analysis_cpu_seconds, 3),
        "stages": {stage: round(seconds, 3) for stage, seconds in stage_seconds.items()},
    }
    logger.info("Image %(image_id)s: %(status)s in %(seconds).1f s.", log_fields, extra=log_fields)
    return True


def _build_parameters(job: Analysis) -> AnalysisParameters:
    patient = job.image.patient
    return AnalysisParameters(
        **job.parameters, age=job.image.patient_age, sex=patient.sex if patient else None
    )


def _is_writable(context: AppContext) -> bool:
    try:
        context.files.storage.check_writable()
    except StorageError:
        return False
    return True
