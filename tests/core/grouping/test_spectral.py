"""Tests of spectral clustering on block matrices."""

import numpy as np
import pytest
from scipy import linalg

from retina_core.grouping.spectral import cluster_by_threshold, cluster_self_tuning

parametrize_algorithms = pytest.mark.parametrize("cluster", [cluster_by_threshold, cluster_self_tuning])


def make_block_affinity(sizes, noise_level=0.0):
    rng = np.random.default_rng(0)
    matrix = linalg.block_diag(*(rng.uniform(0.5, 1, (size, size)) for size in sizes))
    matrix += noise_level * rng.random(matrix.shape)
    return matrix + matrix.T, np.repeat(np.arange(len(sizes)), sizes)


@parametrize_algorithms
@pytest.mark.parametrize("sizes", [(40,), (30, 20), (30, 25, 20, 15, 10)])
@pytest.mark.parametrize("noise_level", [0, 1e-5])
def test_clustering_recovers_blocks_under_permutation(cluster, sizes, noise_level):
    """Without noise the eigenvalue 1 is repeated, and its eigenvectors are any basis of their span."""
    matrix, true_labels = make_block_affinity(sizes, noise_level)
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(len(true_labels))
        clustering = cluster(matrix[np.ix_(order, order)], min_cluster_size=5)
        assert clustering.labels.tolist() == true_labels[order].tolist()
        assert clustering.quality == pytest.approx(1, abs=1e-4)


@parametrize_algorithms
def test_clustering_leaves_small_clusters_and_isolated_points_unlabelled(cluster):
    matrix = linalg.block_diag(make_block_affinity((30, 3))[0], 0)
    assert cluster(matrix, min_cluster_size=5).labels.tolist() == [0] * 30 + [-1] * 4
    assert (
        cluster(np.zeros((3, 3)), min_cluster_size=1).count
        == cluster(np.zeros((0, 0)), min_cluster_size=1).count
        == 0
    )


@parametrize_algorithms
def test_clustering_rejects_invalid_affinity_matrix(cluster):
    for matrix in (np.triu(np.ones((3, 3))), -np.ones((3, 3)), np.ones((2, 3)), np.full((2, 2), np.nan)):
        with pytest.raises(ValueError, match="symmetric"):
            cluster(matrix, min_cluster_size=1)


def test_clustering_quality_decreases_for_overlapping_clusters():
    chain = np.exp(-np.abs(np.subtract.outer(np.arange(40), np.arange(40))))
    halves = cluster_by_threshold(chain, min_cluster_size=1, epsilon=0.01, tau=1)
    assert halves.count == 2
    assert 0.85 < halves.quality < 0.95
    assert cluster_self_tuning(chain, min_cluster_size=1).count == 1
