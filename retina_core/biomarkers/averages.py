"""Weighted averages that are robust to tracing errors."""

import numpy as np
from scipy.special import betainc

from retina_core.utils.typing import Array

TRIM_FRACTION = 0.1


def compute_trimmed_mean(sorted_values: Array, weights: Array) -> float:
    """Return the weighted mean of ascending `sorted_values`, less `TRIM_FRACTION` of the weight at each end.

    >>> round(compute_trimmed_mean(np.array([0, 5, 100]), np.array([1, 8, 1])), 6)
    5.0
    """
    boundaries = _compute_cumulative_fractions(weights).clip(TRIM_FRACTION, 1 - TRIM_FRACTION)
    return float(np.average(sorted_values, weights=np.diff(boundaries)))


def estimate_median(values: Array, weights: Array) -> float:
    """Return the weighted Harrell-Davis estimate of the median, which changes smoothly with the sample.

    >>> round(estimate_median(np.array([3, 1, 2]), np.ones(3)), 6)
    2.0
    """
    order = np.argsort(values)
    shape = (weights.sum() ** 2 / (weights**2).sum() + 1) / 2
    return float(
        np.diff(betainc(shape, shape, _compute_cumulative_fractions(weights[order]))) @ values[order]
    )


def _compute_cumulative_fractions(weights: Array) -> Array:
    cumulative_weights = np.cumulative_sum(weights, include_initial=True)
    return np.asarray(cumulative_weights / cumulative_weights[-1])
