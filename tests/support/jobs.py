"""Helpers that inspect or block running jobs."""

import hashlib
import os
from contextlib import contextmanager

import psutil
from sqlalchemy import select

from retina_core.result import Result, Versions
from retina_screening.db.models import Analysis, Clinic, Image


def make_rejected_result(reason):
    return Result(status="rejected", reason=reason, versions=Versions(pipeline="test"))


def list_running_jobs(service):
    """Return each running job with its worker process."""
    with service.context.database.read_session() as session:
        jobs = session.scalars(select(Analysis).filter_by(status="running")).all()
    return [(job, psutil.Process(int(job.worker.rpartition(":")[2]))) for job in jobs]


@contextmanager
def block_worker(service, clinic_name, content):
    """Block the worker that reads `content`, with a FIFO at its path. Yield a function that unblocks it."""
    with service.context.database.read_session() as session:
        clinic_id = session.scalars(select(Clinic.id).filter_by(name=clinic_name)).one()
    original = service.context.files.get_original(
        Image(clinic_id=clinic_id, sha256=hashlib.sha256(content).hexdigest())
    )
    path = service.context.data_directory / original.name
    path.parent.mkdir(parents=True, exist_ok=True)
    os.mkfifo(path)
    try:
        yield lambda: path.write_bytes(content)
    finally:
        path.unlink()
        path.write_bytes(content)
