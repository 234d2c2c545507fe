"""Spectral clustering of an affinity matrix: by a threshold (thesis Algorithm 1), or self-tuning (6.2.5)."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from retina_core.utils.typing import Array

MAX_CLUSTER_COUNT = 12
MAX_DESCENT_STEPS = 30


@dataclass(frozen=True, eq=False)
class Clustering:
    """A partition of elements into clusters.

    Attributes
    ----------
    labels : (N,) int array
        Cluster indices from 0 by descending size; −1 for clusters below the minimum size.
    quality : float
        The thesis's Q_clust = 1 − (J/n − 1)/K, which is 1 if each element loads on a single eigenvector.
    """

    labels: Array
    quality: float

    @property
    def count(self) -> int:
        """The number of clusters."""
        return int(self.labels.max(initial=-1)) + 1


def cluster_by_threshold(
    affinity: Array, min_cluster_size: int, epsilon: float = 0.1, tau: float = 150
) -> Clustering:
    """Cluster with one cluster per eigenvalue of P = D⁻¹A with λ^τ > 1 − ε (thesis Algorithm 1).

    Each element is assigned to its largest eigenvector entry, after the signs and basis are fixed.

    Examples
    --------
    >>> affinity = linalg.block_diag(np.ones((2, 2)), np.ones((3, 3)))
    >>> cluster_by_threshold(affinity, min_cluster_size=2).labels.tolist()
    [1, 1, 0, 0, 0]
    """
    is_connected, normalized = _normalize_affinity(affinity)
    if not is_connected.any():
        return Clustering(np.full(len(affinity), -1), 1)
    _, eigenvectors = linalg.eigh(normalized, subset_by_value=((1 - epsilon) ** (1 / tau), np.inf))
    return _assign_clusters(_rotate_to_pivots(eigenvectors), is_connected, min_cluster_size)


def cluster_self_tuning(affinity: Array, min_cluster_size: int, tolerance: float = 1e-3) -> Clustering:
    """Cluster by Zelnik-Manor and Perona's method, with the largest K of quality ≥ 1 − `tolerance`.

    For each K the top K eigenvectors of D^−½ A D^−½ are rotated into the Z that minimizes
    J = Σ_ij Z_ij² / max_j Z_ij². K = 1, whose quality is always 1, is a candidate too, so that a
    bifurcation can remain one cluster.

    Examples
    --------
    >>> cluster_self_tuning(linalg.block_diag(np.ones((4, 4)), np.ones((3, 3))), min_cluster_size=2).count
    2
    """
    is_connected, normalized = _normalize_affinity(affinity)
    if not (size := len(normalized)):
        return Clustering(np.full(len(affinity), -1), 1)
    max_count = min(MAX_CLUSTER_COUNT, max(1, size // max(min_cluster_size, 2)))
    eigenvectors = linalg.eigh(normalized, subset_by_index=(size - max_count, size - 1))[1][:, ::-1]
    for cluster_count in range(max_count, 0, -1):
        aligned = _align_eigenvectors(eigenvectors[:, :cluster_count], tolerance)
        if _compute_quality(aligned) >= 1 - tolerance:
            break
    return _assign_clusters(aligned, is_connected, min_cluster_size)


def _normalize_affinity(affinity: Array) -> tuple[Array, Array]:
    """Return the mask of elements with non-zero degree, and their symmetric matrix D^−½ A D^−½.

    It has the eigenvalues of D⁻¹A, and its eigenvectors up to a row scaling that preserves each argmax.
    """
    if np.ndim(affinity) != 2 or not np.array_equal(affinity, affinity.T) or (affinity < 0).any():
        raise ValueError(
            f"affinity must be square, symmetric and non-negative, got shape {np.shape(affinity)}."
        )
    degrees = affinity.sum(axis=1)
    is_connected = degrees > 1e-9 * degrees.max(initial=0)
    scale = degrees[is_connected] ** -0.5
    return is_connected, affinity[np.ix_(is_connected, is_connected)] * np.outer(scale, scale)


def _rotate_to_pivots(eigenvectors: Array) -> Array:
    """Rotate the eigenvectors towards the K most independent rows, found by column-pivoted QR."""
    pivots = linalg.qr(eigenvectors.T, mode="r", pivoting=True)[1][: eigenvectors.shape[1]]
    return np.asarray(eigenvectors @ linalg.polar(eigenvectors[pivots].T)[0])


def _align_eigenvectors(eigenvectors: Array, tolerance: float) -> Array:
    """Minimize J over rotations by gradient descent, until the gain is negligible relative to `tolerance`."""
    aligned = _rotate_to_pivots(eigenvectors)
    rows, identity, step_size = np.arange(len(aligned)), np.eye(aligned.shape[1]), 0.4
    quality = _compute_quality(aligned)
    for _ in range(MAX_DESCENT_STEPS):
        assignments = np.abs(aligned).argmax(axis=1)
        ratios = aligned / (aligned[rows, assignments] + 1e-150)[:, None]
        # A rotation keeps each row's length, so it changes J only through the row's largest entry.
        gradient = (ratios * (ratios**2).sum(axis=1, keepdims=True)).T @ identity[assignments]
        sizes = np.bincount(assignments, minlength=len(identity)) + 1
        skew = step_size * (gradient - gradient.T) / (sizes + sizes[:, None])
        rotated = aligned @ np.linalg.solve(identity - skew, identity + skew)
        gain = _compute_quality(rotated) - quality
        if gain > 0:
            aligned, quality = rotated, quality + gain
        else:
            step_size /= 2
        if abs(gain) < max(tolerance, 1 - quality - tolerance) / MAX_DESCENT_STEPS:
            break
    return aligned


def _compute_quality(aligned: Array) -> float:
    squares = aligned**2 + 1e-300
    cost = (squares.sum(axis=1) / squares.max(axis=1)).mean()
    return float(1 - (cost - 1) / aligned.shape[1])


def _assign_clusters(aligned: Array, is_connected: Array, min_cluster_size: int) -> Clustering:
    assignments = np.abs(aligned).argmax(axis=1)
    sizes = np.bincount(assignments)
    ranks = np.argsort(np.argsort(-sizes, kind="stable"))
    labels = np.full(len(is_connected), -1)
    labels[is_connected] = np.where(sizes >= min_cluster_size, ranks, -1)[assignments]
    return Clustering(labels, _compute_quality(aligned))
