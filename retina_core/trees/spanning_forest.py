"""Selection of the links that form a constrained minimum spanning forest."""

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from retina_core.anatomy.disc import OpticDisc
from retina_core.trees.links import Link, Links
from retina_core.utils.typing import Array
from retina_core.vessels.graph import VesselGraph

MAX_OVERLAP_COST = 2.6
UNCERTAINTY_COST = 2.0
# In disc diameters from its centre. Trunks divide on the disc and at its margin.
ON_DISC_DIAMETERS, NEAR_DISC_DIAMETERS = 0.5, 0.7


def compute_disc_distances(disc: OpticDisc | None, graph: VesselGraph) -> Array:
    """Return each end's distance from the disc centre in disc diameters; a constant if `disc` is None."""
    return (
        np.hypot(*(graph.end_points - disc.centre).T) / disc.diameter
        if disc
        else np.full(len(graph.nodes), 9.0)
    )


class TreeDisjointSet:
    """A disjoint set of segments that enforces the anatomical constraints on a tree."""

    def __init__(self, graph: VesselGraph, is_artery: Array, disc: OpticDisc | None) -> None:
        self._is_artery = is_artery
        self._sets = DisjointSet(range(len(graph.segments)))
        self._distances = compute_disc_distances(disc, graph)
        self._starts_at_disc = np.minimum(self._distances[::2], self._distances[1::2]) < ON_DISC_DIAMETERS

    @classmethod
    def from_forest(cls, forest: VesselGraph, disc: OpticDisc | None) -> TreeDisjointSet:
        """Create the sets from the connected components of `forest`."""
        tree_sets = cls(forest, forest.artery_scores > 0, disc)
        for first_end, *adjacent_ends in forest.ends_by_node.values():
            for end in adjacent_ends:
                tree_sets._merge_sets(first_end // 2, end // 2)
        return tree_sets

    def try_merge(self, end: int, segment: int) -> bool:
        """Merge the trees of `end` and `segment`, and return whether they were merged.

        A merge is rejected if the vessel types differ, if it would create a cycle, or if both trees start
        at the disc and `end` is more than `NEAR_DISC_DIAMETERS` from its centre.
        """
        end_segment = end // 2
        if self._is_artery[end_segment] != self._is_artery[segment] or self._sets.connected(
            end_segment, segment
        ):
            return False
        if (
            self.starts_at_disc(end_segment)
            and self.starts_at_disc(segment)
            and self._distances[end] > NEAR_DISC_DIAMETERS
        ):
            return False
        self._merge_sets(end_segment, segment)
        return True

    def starts_at_disc(self, segment: int) -> bool:
        """Return whether the tree of `segment` has an end on the optic disc."""
        return bool(self._starts_at_disc[self._sets[segment]])

    def list_components(self) -> list[list[int]]:
        """Return the sorted segment indices of each tree."""
        return [sorted(component) for component in self._sets.subsets()]

    def _merge_sets(self, first_segment: int, second_segment: int) -> None:
        starts_at_disc = self.starts_at_disc(first_segment) or self.starts_at_disc(second_segment)
        self._sets.merge(first_segment, second_segment)
        self._starts_at_disc[self._sets[first_segment]] = starts_at_disc


def prune_to_forest(graph: VesselGraph, links: Links, logits: Array, disc: OpticDisc | None) -> VesselGraph:
    """Accept links by ascending cost (Kruskal's algorithm), and assign `logits` to the segments."""
    tree_sets, node_sets = TreeDisjointSet(graph, logits > 0, disc), DisjointSet(range(len(graph.nodes)))
    uncertainty_costs = UNCERTAINTY_COST / (1 + np.abs(logits))

    def compute_priority(link: Link) -> float:
        return float(
            link.cost + max(uncertainty_costs[link.first_end // 2], uncertainty_costs[link.second_end // 2])
        )

    for link in sorted(links.direct, key=compute_priority):
        if tree_sets.try_merge(link.first_end, link.second_end // 2):
            node_sets.merge(link.first_end, link.second_end)
    segments = [
        segment.with_artery_logit(logit) for segment, logit in zip(graph.segments, logits, strict=True)
    ]
    shared_ends = []
    for link in sorted(links.overlapping, key=compute_priority):
        has_free_end = min(node_sets.subset_size(link.first_end), node_sets.subset_size(link.second_end)) == 1
        if (
            link.shared_end is not None
            and has_free_end
            and link.cost < MAX_OVERLAP_COST
            and tree_sets.try_merge(link.first_end, link.second_end // 2)
        ):
            # Duplicate the shared segment for this vessel; its measured widths belong to the other vessel.
            shared_segment = graph.get_outgoing_centreline(link.shared_end).with_artery_logit(
                logits[link.first_end // 2]
            )
            segments.append(
                shared_segment.without_widths(links.endpoints.radii[[link.first_end, link.second_end]].min())
            )
            shared_ends += [link.first_end, link.second_end]
    return VesselGraph(segments, [node_sets[end] for end in (*range(len(graph.nodes)), *shared_ends)])
