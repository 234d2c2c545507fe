"""Prometheus metrics. No label identifies a clinic, a key, a patient or a file."""

from collections.abc import Iterator
from itertools import product
from typing import get_args

from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, SummaryMetricFamily
from prometheus_client.registry import Collector

from retina_core.result import Status
from retina_screening.context import AppContext
from retina_screening.db.models import utc_now
from retina_screening.db.models.events import DestinationType
from retina_screening.enums import Priority
from retina_screening.jobs import queue, statistics
from retina_screening.services import deliveries

# Dashboards and alerts depend on these label values.
_PRIORITY_LABELS = {Priority.INTERACTIVE: "single", Priority.SMALL_BATCH: "few", Priority.BULK: "bulk"}


class ApiMetrics:
    """The metrics registry of one API process."""

    def __init__(self, context: AppContext) -> None:
        self.registry = CollectorRegistry()
        self.registry.register(_ServiceCollector(context))
        ProcessCollector(registry=self.registry)
        self.request_seconds = Histogram(
            "retina_request_seconds",
            "Request duration in this API process.",
            ["method", "route", "status"],
            buckets=(0.01, 0.05, 0.25, 1, 5, 30),
            registry=self.registry,
        )


class _ServiceCollector(Collector):
    """Service-wide metrics. They come from the database, so every API process reports the same values."""

    def __init__(self, context: AppContext) -> None:
        self._context = context

    def collect(self) -> Iterator[Metric]:
        with self._context.database.read_session() as session:
            backlogs = queue.list_backlogs(session)
            outcome_statistics = statistics.read_statistics(session, "outcome")
            stage_statistics = statistics.read_statistics(session, "stage")
        yield from _build_delivery_metrics(deliveries.list_backlogs(self._context.database))

        job_counts = GaugeMetricFamily("retina_jobs", "Unfinished jobs.", labels=["status", "priority"])
        oldest_ages = GaugeMetricFamily(
            "retina_oldest_job_seconds", "Age of the oldest unfinished job.", labels=["status", "priority"]
        )
        for backlog in backlogs:
            labels = [backlog.status, _PRIORITY_LABELS[backlog.priority]]
            created_at = backlog.oldest_created_at
            job_counts.add_metric(labels, backlog.job_count)
            oldest_ages.add_metric(labels, (utc_now() - created_at).total_seconds() if created_at else 0)

        job_durations = SummaryMetricFamily(
            "retina_job_seconds", "Time from the request of a job to its outcome.", labels=["outcome"]
        )
        for outcome in (*get_args(Status), "failed"):
            if statistic := outcome_statistics.get(outcome):
                job_durations.add_metric([outcome], statistic.count, statistic.seconds)
            else:
                job_durations.add_metric([outcome], 0, 0)

        stage_durations = SummaryMetricFamily(
            "retina_stage_seconds", "Duration of each stage of a job.", labels=["stage"]
        )
        for stage, stage_statistic in stage_statistics.items():
            stage_durations.add_metric([stage], stage_statistic.count, stage_statistic.seconds)

        yield from (job_counts, oldest_ages, job_durations, stage_durations)
        if (free_bytes := self._context.files.storage.get_free_bytes()) is not None:
            yield GaugeMetricFamily("retina_free_bytes", "Free space in the data directory.", free_bytes)


def _build_delivery_metrics(backlogs: list[deliveries.DeliveryBacklog]) -> Iterator[Metric]:
    label_names = ["destination", "status"]
    counts = GaugeMetricFamily("retina_deliveries", "Pending and failed deliveries.", labels=label_names)
    oldest_ages = GaugeMetricFamily(
        "retina_oldest_delivery_seconds", "Age of the oldest such delivery.", labels=label_names
    )
    backlogs_by_labels = {(backlog.destination_type, backlog.status): backlog for backlog in backlogs}
    for labels in product(get_args(DestinationType), ("pending", "failed")):
        backlog = backlogs_by_labels.get(labels)
        counts.add_metric(labels, backlog.delivery_count if backlog else 0)
        age_seconds = (utc_now() - backlog.oldest_created_at).total_seconds() if backlog else 0
        oldest_ages.add_metric(labels, age_seconds)
    yield from (counts, oldest_ages)
