"""Candidate continuations of vessels at each node, through a crossing or into a bifurcation's children."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from retina_core.trees.endpoints import (
    AffinityFunction,
    EndpointFeatures,
    compute_bend_cost,
    compute_width_cost,
)
from retina_core.vessels.graph import VesselGraph

MAX_OVERLAP_PX = 90
WIDTH_COST_WEIGHT = 1.5
# Four ends that form two pairs below this cost are a crossing, even if they have one vessel type.
MAX_CROSSING_COST = 2.2


@dataclass(frozen=True)
class Link:
    """Two ends that may belong to one vessel; with `shared_end`, they adjoin the two ends of its segment."""

    first_end: int
    second_end: int
    cost: float
    shared_end: int | None = None


@dataclass(frozen=True)
class Links:
    """The candidate links of a graph, and the features of its ends."""

    direct: list[Link]
    overlapping: list[Link]
    """Links across a short segment that two vessels may share."""
    crossing_pairs: list[tuple[int, int]]
    """Pairs of ends from two vessels that cross or touch."""
    endpoints: EndpointFeatures


def find_links(graph: VesselGraph, affinity: AffinityFunction | None) -> Links:
    """Compute the cost of each candidate link, and exclude the links between crossing vessels."""
    endpoints = EndpointFeatures.from_graph(graph)
    pairs: list[tuple[int, int, int | None]] = [
        (first_end, second_end, None)
        for ends in graph.ends_by_node.values()
        for first_end, second_end in combinations(ends, 2)
    ]
    short_segment_ends = [
        2 * index for index, segment in enumerate(graph.segments) if len(segment) < MAX_OVERLAP_PX
    ]
    pairs += [
        (first_end, second_end, shared_end)
        for shared_end in short_segment_ends
        for first_end in graph.get_adjacent_ends(shared_end)
        for second_end in graph.get_adjacent_ends(shared_end + 1)
    ]
    pairs = [pair for pair in pairs if pair[0] // 2 != pair[1] // 2]
    first_ends, second_ends = (np.array([pair[column] for pair in pairs], int) for column in (0, 1))
    first_features, second_features = endpoints[first_ends], endpoints[second_ends]
    bend_costs = compute_bend_cost(first_features, second_features, affinity)
    costs = bend_costs + WIDTH_COST_WEIGHT * compute_width_cost(first_features, second_features)
    links = [
        Link(first_end, second_end, cost, shared_end)
        for (first_end, second_end, shared_end), cost in zip(pairs, costs.tolist(), strict=True)
    ]
    cost_by_pair = {
        frozenset((link.first_end, link.second_end)): link.cost
        + abs(graph.artery_scores[link.first_end // 2] - graph.artery_scores[link.second_end // 2]) / 2
        for link in links
    }

    degree_four_nodes = [(ends, None) for ends in graph.ends_by_node.values() if len(ends) == 4]
    overlaps = [
        (graph.get_adjacent_ends(shared_end) + graph.get_adjacent_ends(shared_end + 1), shared_end)
        for shared_end in short_segment_ends
        if _is_overlap(graph, endpoints, shared_end)
    ]
    crossing_pairs: list[tuple[int, int]] = []
    excluded_pairs: set[frozenset[int]] = set()
    for ends, shared_end in (*degree_four_nodes, *overlaps):
        if pairing := _find_crossing_pairing(ends, cost_by_pair, across_overlap_only=shared_end is not None):
            wide_pair, narrow_pair = sorted(pairing, key=lambda pair: -endpoints.radii[list(pair)].sum())
            crossing_pairs += product(wide_pair, narrow_pair)
            # The shared segment is assigned to the wider vessel; the narrower keeps an overlapping link.
            wide_ends = [*wide_pair] if shared_end is None else [*wide_pair, shared_end, shared_end + 1]
            excluded_pairs.update(map(frozenset, product(wide_ends, narrow_pair)))
    allowed = [link for link in links if frozenset((link.first_end, link.second_end)) not in excluded_pairs]
    return Links(
        [link for link in allowed if link.shared_end is None],
        [link for link in allowed if link.shared_end is not None],
        crossing_pairs,
        endpoints,
    )


def _is_overlap(graph: VesselGraph, endpoints: EndpointFeatures, shared_end: int) -> bool:
    """Return whether two vessels converge into each end of the segment, which one tree cannot produce."""
    return all(
        len(arms := graph.get_adjacent_ends(end)) == 2
        and bool((endpoints.inward_directions[arms] @ endpoints.inward_directions[end] < -0.4).all())
        for end in (shared_end, shared_end + 1)
    )


def _find_crossing_pairing(
    ends: list[int], cost_by_pair: dict[frozenset[int], float], across_overlap_only: bool
) -> Sequence[tuple[int, int]]:
    """Return the lowest-cost pairing of four ends, or () if a pair costs `MAX_CROSSING_COST` or more."""
    end_a, end_b, end_c, end_d = ends
    pairings = [
        ((end_a, end_c), (end_b, end_d)),
        ((end_a, end_d), (end_b, end_c)),
        ((end_a, end_b), (end_c, end_d)),
    ][: 2 if across_overlap_only else 3]
    costs = np.array(
        [[cost_by_pair.get(frozenset(pair), np.inf) for pair in pairing] for pairing in pairings]
    )
    best_index = costs.sum(axis=1).argmin()
    return pairings[best_index] if costs[best_index].max() < MAX_CROSSING_COST else ()
