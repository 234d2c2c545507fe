"""Export of vessel trees as a directed GraphML graph, in input-image pixels."""

import io

import numpy as np

from retina_core.geometry.curves import compute_arc_lengths
from retina_core.imaging.grid import Grid
from retina_core.trees.tree import Branch, Tree
from retina_core.utils.typing import Array

DECIMAL_PLACES = 2
POINT_STRIDE = 4


def export_graphml(trees: list[Tree], grid: Grid) -> bytes:
    """Serialize `trees` with a node per root, bifurcation and tip, and an edge per branch.

    Edges point away from the root. An attribute whose value is unknown is omitted.
    """
    import networkx as nx  # Deferred: a worker never needs it, and it takes 15 MB.

    graph: nx.DiGraph[str] = nx.DiGraph()
    for tree in trees:
        node_ids = {branch: f"t{tree.id}n{index}" for index, branch in enumerate([None, *tree.parents])}
        graph.add_node(node_ids[None], **_build_node_attributes(tree.root.centreline.points[0], grid))
        for branch, parent in tree.parents.items():
            graph.add_node(node_ids[branch], **_build_node_attributes(branch.centreline.points[-1], grid))
            graph.add_edge(node_ids[parent], node_ids[branch], **_build_edge_attributes(tree, branch, grid))
    buffer = io.BytesIO()
    nx.write_graphml_xml(graph, buffer, prettyprint=False, named_key_ids=True)
    return buffer.getvalue()


def _build_node_attributes(point: Array, grid: Grid) -> dict[str, float]:
    x, y = grid.points_to_input(point).tolist()
    return {"x": round(x, DECIMAL_PLACES), "y": round(y, DECIMAL_PLACES)}


def _build_edge_attributes(tree: Tree, branch: Branch, grid: Grid) -> dict[str, object]:
    centreline = branch.centreline
    points = grid.points_to_input(centreline.points)
    widths = centreline.widths[centreline.measured_indices]
    attributes = {
        # networkx declares int32 as GraphML "int", and a Python int as "long".
        "tree": np.int32(tree.id),
        "vessel": tree.vessel_type,
        "order": np.int32(tree.orders[branch]),
        "length_px": round(float(compute_arc_lengths(points)[-1]), DECIMAL_PLACES),
        "width_px": round(float(np.median(widths) * grid.step), DECIMAL_PLACES) if len(widths) else None,
        "points": " ".join(f"{x:.1f},{y:.1f}" for x, y in [*points[:-1:POINT_STRIDE].tolist(), points[-1]]),
    }
    return {name: value for name, value in attributes.items() if value is not None}
