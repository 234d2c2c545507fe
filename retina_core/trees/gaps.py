"""Bridging of the gaps where a faint vessel is missing from the mask."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import count, pairwise

import numpy as np
from scipy.spatial import KDTree

from retina_core.geometry import curves
from retina_core.trees.endpoints import (
    AffinityFunction,
    EndpointFeatures,
    compute_bend_cost,
    compute_width_cost,
)
from retina_core.utils.typing import Array
from retina_core.vessels.centreline import POINT_COLUMNS, Centreline
from retina_core.vessels.graph import VesselGraph

MAX_GAP_PX = 45
SIDE_SPACING_PX = 4
SIDE_COST = 0.9
MAX_BRIDGE_COST = 3.2

# The columns of the attachment table.
_SEGMENT, _POINT_INDEX, _END = range(3)


def bridge_gaps(
    graph: VesselGraph,
    vessel_probability: Array,
    affinity: AffinityFunction | None,
    accept: Callable[[int, int], bool] | None = None,
) -> VesselGraph:
    """Connect each free end to the lowest-cost end or side of a segment ahead of it, if any qualifies.

    Sub-threshold `vessel_probability` along a gap lowers its cost. `accept(free_end, target_segment)`
    is called for each bridge in order of cost, and rejects it by returning False.
    """
    free_ends = np.array([end for end in range(len(graph.nodes)) if not graph.get_adjacent_ends(end)], int)
    if affinity is None or not len(free_ends):
        return graph
    attachments = _list_attachments(graph)
    rows = graph.table[graph.end_rows[2 * attachments[:, _SEGMENT]] + attachments[:, _POINT_INDEX]]
    sources, targets, costs = _find_candidates(
        graph, free_ends, attachments, rows, vessel_probability, affinity
    )
    bridges, used_ends = [], set()
    for candidate in np.argsort(costs)[: np.count_nonzero(costs < MAX_BRIDGE_COST)]:
        source, target = int(sources[candidate]), int(targets[candidate])
        if source in used_ends or attachments[target, _END] in used_ends:
            continue
        if accept is None or accept(source, attachments[target, _SEGMENT]):
            used_ends.add(source)
            if attachments[target, _END] >= 0:
                used_ends.add(attachments[target, _END])
            bridges.append((source, target))
    return _insert_bridges(graph, bridges, attachments, rows)


def _list_attachments(graph: VesselGraph) -> Array:
    """Return (segment, point index, end) rows: every end in order, then side points with end −1."""
    ends = np.arange(len(graph.nodes))
    end_point_indices = ends % 2 * (graph.point_counts[ends // 2] - 1)
    positions = np.arange(2 * SIDE_SPACING_PX, graph.point_counts.max(), SIDE_SPACING_PX)
    segment_indices, position_indices = np.nonzero(
        positions < graph.point_counts[:, None] - 2 * SIDE_SPACING_PX
    )
    sides = np.column_stack([segment_indices, positions[position_indices], np.full(len(segment_indices), -1)])
    return np.vstack([np.column_stack([ends // 2, end_point_indices, ends]), sides])


def _find_candidates(
    graph: VesselGraph,
    free_ends: Array,
    attachments: Array,
    rows: Array,
    vessel_probability: Array,
    affinity: AffinityFunction,
) -> tuple[Array, Array, Array]:
    """Return the source end, the target attachment index and the cost of each feasible bridge."""
    endpoints = EndpointFeatures.from_graph(graph)
    neighbours = KDTree(rows[free_ends, POINT_COLUMNS]).sparse_distance_matrix(
        KDTree(rows[:, POINT_COLUMNS]), MAX_GAP_PX, output_type="ndarray"
    )
    sources, targets, gap_lengths = free_ends[neighbours["i"]], neighbours["j"], neighbours["v"]
    bridge_directions = curves.normalize_vectors(rows[targets, POINT_COLUMNS] - endpoints.points[sources])
    is_forward = (
        (rows[targets, POINT_COLUMNS] - rows[sources, POINT_COLUMNS]) * endpoints.inward_directions[sources]
    ).sum(axis=1) < -0.6 * gap_lengths
    is_type_compatible = (
        graph.artery_scores[sources // 2] * graph.artery_scores[attachments[targets, _SEGMENT]] > -0.6
    )
    is_feasible = is_forward & is_type_compatible & (attachments[targets, _SEGMENT] != sources // 2)
    sources, targets, gap_lengths, bridge_directions = (
        column[is_feasible] for column in (sources, targets, gap_lengths, bridge_directions)
    )

    # A branch may leave a vessel's side at any angle, so only the free end's direction counts there.
    source_features, ends = endpoints[sources], attachments[targets, _END]
    side_features = replace(
        source_features,
        points=rows[targets, POINT_COLUMNS],
        inward_directions=bridge_directions,
        curvatures=0 * gap_lengths,
    )
    shape_costs = compute_bend_cost(source_features, side_features, affinity) + SIDE_COST
    is_end = ends >= 0
    end_pairs = source_features[is_end], endpoints[ends[is_end]]
    end_costs = compute_bend_cost(*end_pairs, affinity) + compute_width_cost(*end_pairs)
    shape_costs[is_end] = np.minimum(end_costs, shape_costs[is_end] + SIDE_COST)

    type_mismatch = np.maximum(
        0, 0.2 - graph.artery_scores[sources // 2] * graph.artery_scores[attachments[targets, _SEGMENT]]
    )
    fractions = np.linspace(0.15, 0.85, 8)[:, None, None]
    gap_probability = curves.sample_nearest(
        vessel_probability,
        rows[sources, POINT_COLUMNS] * (1 - fractions) + rows[targets, POINT_COLUMNS] * fractions,
    )
    unsupported_lengths = gap_lengths * (1 - np.sqrt(gap_probability).mean(axis=0))
    return sources, targets, shape_costs + 2.5 * type_mismatch + unsupported_lengths / 15 + gap_lengths / 100


def _insert_bridges(
    graph: VesselGraph, bridges: list[tuple[int, int]], attachments: Array, rows: Array
) -> VesselGraph:
    """Add a segment per bridge, splitting each target segment at its side attachments."""
    new_node_ids = count(max(graph.nodes) + 1)
    split_nodes: dict[int, dict[int, int]] = defaultdict(lambda: defaultdict(lambda: next(new_node_ids)))
    segments, nodes = [], []
    for source, target in bridges:
        segment_index, point_index, end = attachments[target].tolist()
        segments.append(Centreline.from_gap(rows[source], rows[target]))
        nodes += [
            graph.nodes[source],
            split_nodes[segment_index][point_index] if end < 0 else graph.nodes[end],
        ]
    for segment_index, segment in enumerate(graph.segments):
        boundaries = [
            (0, graph.nodes[2 * segment_index]),
            *sorted(split_nodes[segment_index].items()),
            (len(segment) - 1, graph.nodes[2 * segment_index + 1]),
        ]
        for (start, start_node), (stop, end_node) in pairwise(boundaries):
            segments.append(segment[start : stop + 1])
            nodes += [start_node, end_node]
    return VesselGraph(segments, nodes)
