"""Refinement of junction types from the topology of the vessel trees."""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit, logit

from retina_core.junctions.peaks import Junctions
from retina_core.trees.tree import Tree

SEARCH_RADIUS_PX = 8
MULTIPLE_TREES_LOG_ODDS, BIFURCATION_LOG_ODDS = 1.0, -1.0  # log odds of a crossing


def refine_junction_types(junctions: Junctions, trees: list[Tree]) -> Junctions:
    """Raise the crossing probability where several trees meet, and lower it at a tree's bifurcations."""
    branches = [(tree.id, branch) for tree in trees for branch in tree.parents]
    if not branches:
        return junctions
    tree_ids = np.repeat(
        [tree_id for tree_id, _ in branches], [len(branch.centreline) for _, branch in branches]
    )
    neighbour_indices = KDTree(
        np.concatenate([branch.centreline.points for _, branch in branches]),
        balanced_tree=False,
        compact_nodes=False,
    ).query_ball_point(junctions.points, SEARCH_RADIUS_PX)
    bifurcations = np.array(
        [branch.centreline.points[-1] for _, branch in branches if branch.children]
    ).reshape(-1, 2)
    is_at_bifurcation = (
        np.linalg.norm(junctions.points[:, None] - bifurcations, axis=2).min(axis=1, initial=np.inf)
        < SEARCH_RADIUS_PX
    )
    has_multiple_trees = np.array([len(set(tree_ids[indices])) > 1 for indices in neighbour_indices], bool)
    evidence = MULTIPLE_TREES_LOG_ODDS * has_multiple_trees + BIFURCATION_LOG_ODDS * is_at_bifurcation
    return Junctions(junctions.points, expit(logit(junctions.crossing_probability) + evidence))
