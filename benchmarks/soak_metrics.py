"""The measurements of `benchmarks.soak`, from which a deployment can be sized."""

import statistics
import time
from collections import Counter
from contextlib import suppress

from sqlalchemy import func, select, text
from sqlalchemy.exc import DBAPIError

from benchmarks.process_usage import UsageMonitor, sum_analysis_cpu_seconds
from retina_screening.db.models import Analysis, Base

IDLE_SECONDS = 20
SAMPLE_INTERVAL_SECONDS = 1


class SoakMetrics:
    """Measures the startup and the idle deployment first, so that both can be subtracted."""

    def __init__(self, deployment):
        self._deployment, self._monitor, self._queue_depths = deployment, UsageMonitor(), []
        startup_totals = self._monitor.sample_cpu_seconds()
        self._initial_start_counts = self._monitor.count_starts()
        self._restart_seconds = {
            name: startup_totals[name] / self._initial_start_counts[name] for name in ("API", "Worker")
        }
        time.sleep(IDLE_SECONDS)
        self._initial_totals, self._start_time = self._monitor.sample_cpu_seconds(), time.monotonic()
        self._idle_cores = {
            name: (seconds - startup_totals[name]) / IDLE_SECONDS
            for name, seconds in self._initial_totals.items()
        }
        self._initial_table_bytes = self._measure_table_bytes()

    def sample_until_stopped(self, stop_event):
        """Sample the processes, so that killed ones count, and the length of the job queue."""
        query = select(func.count()).select_from(Analysis).filter_by(status="queued")
        while not stop_event.wait(SAMPLE_INTERVAL_SECONDS):
            self._monitor.sample_cpu_seconds()
            with suppress(DBAPIError), self._deployment.database.read_session() as session:
                self._queue_depths.append(session.scalar(query))

    def print_report(self, image_count):
        """Print every measurement."""
        self._print_cpu_times(image_count)
        self._print_queue_statistics()
        self._print_storage_sizes(image_count)

    def _print_cpu_times(self, image_count):
        duration_seconds = time.monotonic() - self._start_time
        totals = {
            name: seconds - self._initial_totals[name]
            for name, seconds in self._monitor.sample_cpu_seconds().items()
        }
        print(f"Mean load: {sum(totals.values()) / duration_seconds:.2f} cores for {duration_seconds:.0f} s.")
        analysis_seconds = sum_analysis_cpu_seconds(self._deployment.service)
        print(f"Analysis: {analysis_seconds / image_count:.3f} CPU s per image.")
        totals["Worker"] -= analysis_seconds
        restart_counts = self._monitor.count_starts() - self._initial_start_counts
        print("Other CPU s per image, in total and without the idle load and the API and worker restarts:")
        for name, seconds in sorted(totals.items()):
            idle_seconds = self._idle_cores[name] * duration_seconds
            net_seconds = seconds - idle_seconds - restart_counts[name] * self._restart_seconds.get(name, 0)
            print(
                f"  {name}: {seconds / image_count:.3f}, {net_seconds / image_count:.3f} "
                f"(idle: {self._idle_cores[name]:.3f} cores; "
                f"largest process: {self._monitor.peak_bytes[name] / 1e6:.0f} MB)"
            )

    def _print_queue_statistics(self):
        with self._deployment.database.read_session() as session:
            jobs = session.scalars(select(Analysis).where(Analysis.finished_at.is_not(None))).all()
        latencies = [(job.finished_at - job.created_at).total_seconds() for job in jobs]
        percentiles = statistics.quantiles(latencies, n=100, method="inclusive")
        queue_depths = self._queue_depths
        print(f"Queued jobs: mean {statistics.fmean(queue_depths):.1f}, maximum {max(queue_depths)}.")
        print(
            f"Seconds from upload to result: median {percentiles[49]:.1f}, "
            f"95th percentile {percentiles[94]:.1f}, maximum {max(latencies):.1f}."
        )
        print(f"Jobs by status: {dict(Counter(job.status for job in jobs))}.")
        print(f"Jobs by number of attempts: {dict(sorted(Counter(job.attempts for job in jobs).items()))}.")

    def _print_storage_sizes(self, image_count):
        s3_server, byte_counts, file_counts = self._deployment.s3_server, Counter(), Counter()
        for page in s3_server.client.get_paginator("list_objects_v2").paginate(Bucket=s3_server.BUCKET):
            for entry in page.get("Contents", []):
                prefix = entry["Key"].partition("/")[0]
                byte_counts[prefix] += entry["Size"]
                file_counts[prefix] += 1
        for prefix in ("originals", "pictures"):
            kilobytes, file_count = (
                byte_counts[prefix] / 1000 / image_count,
                file_counts[prefix] / image_count,
            )
            print(f"Files in {prefix}/, per image: {kilobytes:.0f} kB in {file_count:.1f} objects.")
        growth = self._measure_table_bytes() - self._initial_table_bytes
        print(
            f"Database, per image, with indexes and dead rows: {growth.total() / 1000 / image_count:.1f} kB."
        )
        with self._deployment.database.read_session() as session:
            for name, byte_count in growth.most_common():
                row_count = session.scalar(select(func.count()).select_from(Base.metadata.tables[name]))
                print(
                    f"  {name}: {byte_count / 1000 / image_count:.1f} kB, {row_count / image_count:.2f} rows"
                )

    def _measure_table_bytes(self):
        with self._deployment.database.read_session() as session:
            query = text("SELECT pg_total_relation_size(CAST(:name AS regclass))")
            return Counter({name: session.scalar(query, {"name": name}) for name in Base.metadata.tables})
