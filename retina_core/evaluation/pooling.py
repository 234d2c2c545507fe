"""Metrics that are pooled over the images of a set."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from retina_core.evaluation.metrics import compute_auc, compute_ratio
from retina_core.utils.typing import Array


@dataclass(frozen=True)
class MetricCounts:
    """One image's counts for a metric. `compute` takes their sum over all images."""

    name: str
    compute: Callable[[Array], float]
    counts: Array


@dataclass(frozen=True)
class MetricRows:
    """One image's observations for a metric. `compute` takes the concatenated rows of all images."""

    name: str
    compute: Callable[[Array], float]
    rows: Array


type PartialMetric = MetricCounts | MetricRows


def create_ratio(name: str, numerator: float, denominator: float = 1) -> MetricCounts:
    """Return one term of a metric that is the sum of the numerators over the sum of the denominators."""
    return MetricCounts(name, _divide_counts, np.array([numerator, denominator], float))


def create_auc(name: str, y_true: Array | Sequence[bool], y_score: Array | Sequence[float]) -> MetricRows:
    """Return observations for an area under the ROC curve."""
    return MetricRows(name, _compute_row_auc, np.column_stack([y_true, y_score]))


def create_median(name: str, values: Array) -> MetricRows:
    """Return observations for a median."""
    return MetricRows(name, _compute_median, values)


def pool_metrics(partial_metrics: Iterable[PartialMetric]) -> dict[str, float]:
    """Combine the partial metrics that have the same name, and compute each metric."""
    counts, rows = defaultdict(list), defaultdict(list)
    functions = {}
    for metric in partial_metrics:
        functions[metric.name] = metric.compute
        if isinstance(metric, MetricCounts):
            counts[metric.name].append(metric.counts)
        else:
            rows[metric.name].append(metric.rows)
    pooled = {name: np.sum(arrays, axis=0) for name, arrays in counts.items()}
    pooled |= {name: np.concatenate(arrays) for name, arrays in rows.items()}
    return {name: functions[name](array) for name, array in pooled.items()}


def _divide_counts(counts: Array) -> float:
    return compute_ratio(*counts)


def _compute_row_auc(rows: Array) -> float:
    return compute_auc(*rows.T)


def _compute_median(values: Array) -> float:
    return float(np.median(values)) if len(values) else np.nan
