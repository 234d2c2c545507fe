"""Agreement metrics. Each is NaN where it is undefined for the data."""

from collections.abc import Sequence

import numpy as np

from retina_core.utils.typing import Array

__all__ = [
    "compute_auc",
    "compute_confusion",
    "compute_dice",
    "compute_histogram_auc",
    "compute_icc",
    "compute_kappa",
    "compute_mcc",
    "compute_ratio",
    "compute_score_histograms",
]


def compute_ratio(numerator: float, denominator: float) -> float:
    """Divide two numbers.

    Parameters
    ----------
    numerator, denominator : float

    Returns
    -------
    float
        NaN if `denominator` is 0.
    """
    return float(numerator / denominator) if denominator else np.nan


def compute_confusion(y_true: Array, y_pred: Array) -> Array:
    """Count the cells of a binary confusion matrix.

    Parameters
    ----------
    y_true, y_pred : bool arrays of the same shape

    Returns
    -------
    (4,) float array
        True negatives, false positives, false negatives and true positives.
    """
    tp, positive_count, predicted_count = map(np.count_nonzero, (y_true & y_pred, y_true, y_pred))
    fp, fn = predicted_count - tp, positive_count - tp
    return np.array([y_true.size - fp - fn - tp, fp, fn, tp], float)


def compute_dice(confusion: Array) -> float:
    """Compute the Dice coefficient, 2 TP / (2 TP + FP + FN), which equals the F1 score.

    Parameters
    ----------
    confusion : (4,) array
        From `compute_confusion`.

    Returns
    -------
    float
    """
    _, fp, fn, tp = confusion
    return compute_ratio(2 * tp, 2 * tp + fp + fn)


def compute_mcc(confusion: Array) -> float:
    """Compute the Matthews correlation coefficient (Matthews 1975).

    Parameters
    ----------
    confusion : (4,) array
        From `compute_confusion`.

    Returns
    -------
    float
    """
    tn, fp, fn, tp = confusion
    return compute_ratio(tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)))


def compute_kappa(confusion: Array) -> float:
    """Compute Cohen's κ (Cohen 1960).

    Parameters
    ----------
    confusion : (4,) array
        From `compute_confusion`.

    Returns
    -------
    float

    Examples
    --------
    >>> compute_kappa(np.array([15, 10, 5, 20]))
    0.4
    """
    tn, fp, fn, tp = confusion
    return compute_ratio(2 * (tp * tn - fp * fn), (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn))


def compute_score_histograms(y_true: Array, y_score: Array, bin_count: int = 4096) -> Array:
    """Bin the scores of each class, so that a pixel-level AUC can be pooled over images in constant memory.

    Parameters
    ----------
    y_true : (N,) bool array
    y_score : (N,) float array
        From 0 to 1.
    bin_count : int, optional

    Returns
    -------
    (2, bin_count) float array
        The histograms of the negatives and of the positives.
    """
    return _count_by_class(y_true, np.minimum(y_score * bin_count, bin_count - 1).astype(np.intp), bin_count)


def compute_histogram_auc(histograms: Array) -> float:
    """Compute the area under the ROC curve as the normalized Mann-Whitney U. Scores in one bin are ties.

    Parameters
    ----------
    histograms : (2, B) array
        From `compute_score_histograms`.

    Returns
    -------
    float
    """
    negatives, positives = histograms
    u_statistic = positives @ (np.cumsum(negatives) - negatives / 2)
    return compute_ratio(u_statistic, positives.sum() * negatives.sum())


def compute_auc(y_true: Array, y_score: Array) -> float:
    """Compute the area under the ROC curve, with one bin for each distinct score.

    Parameters
    ----------
    y_true : (N,) array
        Nonzero for a positive.
    y_score : (N,) float array

    Returns
    -------
    float
        NaN if `y_true` has only one class.

    Examples
    --------
    >>> compute_auc(np.array([0, 0, 1, 1]), np.array([0.1, 0.5, 0.4, 0.9]))
    0.75
    """
    distinct_scores, bin_indices = np.unique(y_score, return_inverse=True)
    return compute_histogram_auc(_count_by_class(y_true != 0, bin_indices, len(distinct_scores)))


def compute_icc(measurements: Sequence[Sequence[float]]) -> float:
    """Compute the one-way intraclass correlation, ICC(1,1) of Shrout and Fleiss (1979).

    Parameters
    ----------
    measurements : sequence of sequences of float
        The repeated measurements of each subject. A subject with fewer than two is excluded.

    Returns
    -------
    float

    Examples
    --------
    >>> round(compute_icc([[1, 2], [5, 6], [9, 10]]), 2)
    0.97
    """
    groups = [np.array(group) for group in measurements if len(group) > 1]
    if len(groups) < 2:
        return np.nan
    values = np.concatenate(groups)
    between_sum_of_squares = sum(len(group) * (group.mean() - values.mean()) ** 2 for group in groups)
    within_sum_of_squares = sum(len(group) * group.var() for group in groups)
    between_mean_square = between_sum_of_squares / (len(groups) - 1)
    within_mean_square = within_sum_of_squares / (len(values) - len(groups))
    mean_group_size = len(values) / len(groups)
    return compute_ratio(
        between_mean_square - within_mean_square,
        between_mean_square + (mean_group_size - 1) * within_mean_square,
    )


def _count_by_class(y_true: Array, bin_indices: Array, bin_count: int) -> Array:
    return np.array(
        [np.bincount(bin_indices[mask], minlength=bin_count) for mask in (~y_true, y_true)], float
    )
