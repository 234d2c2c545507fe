"""Conversion of an image's centreline graph into rooted trees."""

import numpy as np

from retina_core.anatomy.disc import OpticDisc
from retina_core.result import VesselType
from retina_core.trees.belief_propagation import propagate_artery_logits
from retina_core.trees.endpoints import AffinityFunction, EndpointFeatures
from retina_core.trees.gaps import bridge_gaps
from retina_core.trees.links import find_links
from retina_core.trees.spanning_forest import (
    ON_DISC_DIAMETERS,
    TreeDisjointSet,
    compute_disc_distances,
    prune_to_forest,
)
from retina_core.trees.tree import Branch, Tree
from retina_core.utils.typing import Array
from retina_core.vessels.graph import VesselGraph

# A tree has no vessel type if the magnitude of its length-weighted mean log odds is below this.
MIN_ABS_LOG_ODDS = 0.5
MIN_TREE_LENGTH_PX = 15


def build_trees(
    graph: VesselGraph, vessel_probability: Array, disc: OpticDisc | None, affinity: AffinityFunction | None
) -> list[Tree]:
    """Group the segments of `graph` into rooted artery and vein trees.

    Parameters
    ----------
    graph : VesselGraph
    vessel_probability : (H, W) float array
        The working-grid map from which `graph` was traced.
    disc : OpticDisc or None
    affinity : callable or None
        Pairwise affinity of line elements. With None, no gap is bridged.

    Returns
    -------
    list of Tree
        By descending length, with ids from 1.
    """
    graph = bridge_gaps(graph, vessel_probability, affinity).contract_degree_two_nodes()
    if not graph.segments:
        return []
    links = find_links(graph, affinity)
    forest = prune_to_forest(graph, links, propagate_artery_logits(graph, links), disc)
    # Pruning creates free ends where a branch joins its parent under another vessel, so bridge again.
    forest = bridge_gaps(
        forest, vessel_probability, affinity, TreeDisjointSet.from_forest(forest, disc).try_merge
    ).contract_degree_two_nodes()
    return _build_rooted_trees(forest, disc)


def _build_rooted_trees(forest: VesselGraph, disc: OpticDisc | None) -> list[Tree]:
    tree_sets, endpoints, distances = (
        TreeDisjointSet.from_forest(forest, disc),
        EndpointFeatures.from_graph(forest),
        compute_disc_distances(disc, forest),
    )
    lengths, logits = forest.point_counts, forest.mean_artery_logits
    components = [
        component
        for component in tree_sets.list_components()
        if lengths[component].sum() >= MIN_TREE_LENGTH_PX
    ]
    trees = []
    for tree_id, component in enumerate(
        sorted(components, key=lambda component: -lengths[component].sum()), start=1
    ):
        log_odds = np.average(logits[component], weights=lengths[component])
        vessel_type: VesselType | None = (
            None if abs(log_odds) < MIN_ABS_LOG_ODDS else "artery" if log_odds > 0 else "vein"
        )
        root_end = _select_root_end(forest, component, distances)
        trees.append(
            Tree(
                tree_id,
                vessel_type,
                tree_sets.starts_at_disc(component[0]),
                _build_branches(root_end, forest, endpoints),
            )
        )
    return trees


def _select_root_end(forest: VesselGraph, component: list[int], distances: Array) -> int:
    """Select the free end of `component` that best combines a large radius and proximity to the disc."""
    free_ends = np.array(
        [
            end
            for index in component
            for end in (2 * index, 2 * index + 1)
            if not forest.get_adjacent_ends(end)
        ]
    )
    radii = np.array([forest.get_outgoing_centreline(end).radii[:60].mean() for end in free_ends])
    return int(
        free_ends[
            np.argmax(
                2 * np.log(radii) - distances[free_ends] + 5 * (distances[free_ends] < ON_DISC_DIAMETERS)
            )
        ]
    )


def _build_branches(root_end: int, forest: VesselGraph, endpoints: EndpointFeatures) -> Branch:
    root_branches: list[Branch] = []
    queue = [(root_end, root_branches)]
    for end, siblings in queue:
        siblings.append(Branch(forest.get_outgoing_centreline(end)))
        if child_ends := forest.get_adjacent_ends(end ^ 1):
            # Order the children so that the widest and straightest, which continues the vessel, is first.
            continuation_scores = (
                2 * np.log(endpoints.radii[child_ends])
                - endpoints.inward_directions[child_ends] @ endpoints.inward_directions[end ^ 1]
            )
            queue += [
                (child_ends[index], siblings[-1].children) for index in np.argsort(-continuation_scores)
            ]
    return root_branches[0]
