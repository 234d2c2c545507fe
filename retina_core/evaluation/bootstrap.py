"""95% confidence intervals for model cards, by a cluster bootstrap over patients."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from retina_core.datasets.manifest import Sample
from retina_core.models.card import MetricIntervals
from retina_core.utils.typing import Array

__all__ = ["bootstrap_metric", "bootstrap_metric_by_group"]

RESAMPLE_COUNT = 500
AGE_CUTOFF_YEARS = 60


def bootstrap_metric(
    name: str, metric: Callable[..., float], patient_keys: Sequence[str], *columns: Array
) -> MetricIntervals:
    """Compute a metric and its percentile interval, resampling patients with a fixed seed.

    Parameters
    ----------
    name : str
        The key of the result.
    metric : callable
        Takes `columns` as positional arguments.
    patient_keys : (N,) sequence of str
        The patient of each row.
    *columns : (N, ...) arrays

    Returns
    -------
    dict
        ``{name: (estimate, lower, upper)}``, rounded to 3 decimals. Empty if the metric is undefined.
    """
    if not len(patient_keys) or not np.isfinite(estimate := metric(*columns)):
        return {}
    unique_keys, patient_indices = np.unique(patient_keys, return_inverse=True)
    patient_count = len(unique_keys)
    probabilities = np.full(patient_count, 1 / patient_count)
    estimates = [estimate]
    for draw_counts in np.random.default_rng(0).multinomial(patient_count, probabilities, RESAMPLE_COUNT):
        row_indices = np.repeat(np.arange(len(patient_indices)), draw_counts[patient_indices])
        estimates.append(metric(*(column[row_indices] for column in columns)))
    lower, upper = np.nanpercentile(estimates, (2.5, 97.5)).round(3).tolist()
    return {name: (round(float(estimate), 3), lower, upper)}


def bootstrap_metric_by_group(
    name: str, metric: Callable[..., float], samples: Sequence[Sample], *columns: Array
) -> MetricIntervals:
    """Apply `bootstrap_metric` to all samples, and to each set, sex and age group.

    Parameters
    ----------
    name : str
    metric : callable
        Takes `columns` as positional arguments.
    samples : (N,) sequence of Sample
    *columns : (N, ...) arrays

    Returns
    -------
    dict
        The intervals under `name`, and under ``"<name>, <group>"`` for each subgroup.
    """
    patient_keys = np.array([sample.patient_key for sample in samples])
    intervals = bootstrap_metric(name, metric, patient_keys.tolist(), *columns)
    for group_name, is_member in _iterate_subgroups(samples):
        group_columns = (column[is_member] for column in columns)
        intervals |= bootstrap_metric(
            f"{name}, {group_name}", metric, patient_keys[is_member].tolist(), *group_columns
        )
    return intervals


def _iterate_subgroups(samples: Sequence[Sample]) -> Iterator[tuple[str, Array]]:
    """Yield the name and membership mask of each subgroup that is smaller than `samples`."""
    for group_names in (
        [sample.set_name for sample in samples],
        [sample.sex or "" for sample in samples],
        [_get_age_group(sample.age) for sample in samples],
    ):
        if len(set(group_names)) > 1:
            for group_name in sorted(set(group_names) - {""}):
                yield group_name, np.array(group_names) == group_name


def _get_age_group(age: float | None) -> str:
    if age is None:
        return ""
    return f"{'from' if age >= AGE_CUTOFF_YEARS else 'under'} {AGE_CUTOFF_YEARS}"
