"""Tests of BICROS candidate selection."""

import numpy as np

from retina_core.junctions.bicros import JunctionCandidates


def test_select_indices_keeps_consensus_candidates_regardless_of_probability():
    points = np.array([[10, 10], [11, 10], [50, 50], [90, 90], [130, 130]])
    on_skeleton, is_consensus = np.array([[0, 1, 0, 1, 1], [0, 1, 0, 0, 0]], bool)
    candidates = JunctionCandidates(points, np.empty((5, 0)), on_skeleton, is_consensus)
    probability = np.array([0.1, 0.1, 0.9, 0.8, 0.1])
    assert candidates.select_indices(probability, 0.5, "fused").tolist() == [1, 2, 3]
    assert candidates.select_indices(probability, 0.5, "alone").tolist() == [2]
