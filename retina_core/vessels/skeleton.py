"""Tracing of a vessel mask's skeleton into pixel paths between nodes."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import cv2
import numpy as np
from skimage.morphology import skeletonize

from retina_core.geometry.components import remove_small_components
from retina_core.geometry.curves import compute_arc_lengths
from retina_core.utils.typing import Array

MIN_COMPONENT_AREA_PX = 40
MIN_HOLE_AREA_PX = 25
MAX_SPUR_LENGTH_PX = 5
MAX_CROSSING_LENGTH_PX = 40


@dataclass(eq=False)
class SkeletonPath:
    """Ordered (x, y) skeleton pixels from `start_node` to `end_node`."""

    pixels: Array
    start_node: int
    end_node: int

    @cached_property
    def length(self) -> float:
        """The arc length, in pixels."""
        return float(compute_arc_lengths(self.pixels)[-1])

    def orient_from(self, node: int) -> SkeletonPath:
        """Return this path, reversed if necessary so that it starts at `node`."""
        return (
            self
            if self.start_node == node
            else SkeletonPath(self.pixels[::-1], self.end_node, self.start_node)
        )


def clean_mask(mask: Array) -> Array:
    """Remove small components, and fill the small holes caused by the central light reflex."""
    return np.asarray(
        ~remove_small_components(
            ~remove_small_components(mask, MIN_COMPONENT_AREA_PX, 8), MIN_HOLE_AREA_PX, 4
        )
    )


def trace_paths(mask: Array, radius_map: Array, crossings: Array) -> list[SkeletonPath]:
    """Trace the skeleton of `mask` into paths, pruning spurs and merging each crossing into one node.

    `radius_map` is the distance transform of `mask`, and `crossings` the (x, y) of detected crossings.
    """
    paths = _trace_skeleton(skeletonize(mask))
    paths = _contract_degree_two_nodes(_prune_spurs(_contract_degree_two_nodes(paths), radius_map))
    return _contract_degree_two_nodes(_merge_crossing_nodes(paths, radius_map, crossings))


def _trace_skeleton(skeleton: Array) -> list[SkeletonPath]:
    """Trace each chain of degree-2 pixels. A node is a connected group of pixels of any other degree."""
    padded = np.pad(skeleton, 1)
    width = padded.shape[1]
    # Pixels are flat indices into `padded`.
    pixels = np.flatnonzero(padded)
    neighbours = pixels[:, None] + [dy * width + dx for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dy or dx]
    has_neighbour = padded.take(neighbours)
    is_chain = has_neighbour.sum(axis=1) == 2
    node_mask = np.zeros(padded.shape, np.uint8)
    node_mask.put(pixels[~is_chain], 1)
    node_labels = cv2.connectedComponents(node_mask)[1].ravel()
    # The next pixel of a chain is the sum of the current pixel's two neighbours, minus the previous pixel.
    neighbour_sums = (neighbours * has_neighbour).sum(axis=1)
    unvisited = dict(zip(pixels[is_chain].tolist(), neighbour_sums[is_chain].tolist(), strict=True))
    rows, columns = np.nonzero(has_neighbour & ~is_chain[:, None])
    paths = []
    for chain in np.column_stack([pixels[rows], neighbours[rows, columns]]).tolist():
        while chain[-1] in unvisited:
            chain.append(unvisited.pop(chain[-1]) - chain[-2])
        if len(chain) > 2:
            points = np.array(np.divmod(chain, width))[::-1].T - 1
            paths.append(SkeletonPath(points, int(node_labels[chain[0]]), int(node_labels[chain[-1]])))
    return paths


def _group_by_node(paths: list[SkeletonPath]) -> dict[int, list[SkeletonPath]]:
    paths_by_node = defaultdict(list)
    for path in paths:
        paths_by_node[path.start_node].append(path)
        paths_by_node[path.end_node].append(path)
    return paths_by_node


def _get_end_radii(path: SkeletonPath, radius_map: Array) -> Array:
    x, y = path.pixels[[0, -1]].T
    return np.asarray(radius_map[y, x])


def _prune_spurs(paths: list[SkeletonPath], radius_map: Array) -> list[SkeletonPath]:
    """Remove terminal paths and self-loops that exceed the vessel radius by at most `MAX_SPUR_LENGTH_PX`."""
    paths_by_node = _group_by_node(paths)
    return [
        path
        for path in paths
        if (
            path.start_node != path.end_node
            and min(len(paths_by_node[path.start_node]), len(paths_by_node[path.end_node])) > 1
        )
        or path.length > _get_end_radii(path, radius_map).max() + MAX_SPUR_LENGTH_PX
    ]


def _contract_degree_two_nodes(paths: list[SkeletonPath]) -> list[SkeletonPath]:
    """Concatenate the two paths at each degree-2 node."""
    paths_by_node = _group_by_node(paths)
    remaining_paths = dict.fromkeys(paths)
    for node, pair in paths_by_node.items():
        if len(pair) == 2 and pair[0] is not pair[1]:
            first_path, second_path = pair[0].orient_from(node), pair[1].orient_from(node)
            joined = SkeletonPath(
                np.vstack([first_path.pixels[:0:-1], second_path.pixels]),
                first_path.end_node,
                second_path.end_node,
            )
            for replaced_path, far_node in zip(
                pair, (first_path.end_node, second_path.end_node), strict=True
            ):
                paths_by_node[far_node][paths_by_node[far_node].index(replaced_path)] = joined
                del remaining_paths[replaced_path]
            remaining_paths[joined] = None
    return list(remaining_paths)


def _merge_crossing_nodes(
    paths: list[SkeletonPath], radius_map: Array, crossings: Array
) -> list[SkeletonPath]:
    """Contract the short path between the two degree-3 nodes that skeletonization makes of a crossing."""
    paths_by_node = _group_by_node(paths)
    merged_nodes: dict[int, int] = {}
    contracted_paths = set()
    for path in sorted(paths, key=attrgetter("length")):
        path_nodes = path.start_node, path.end_node
        if path.start_node == path.end_node or any(
            len(paths_by_node[node]) != 3 or node in merged_nodes for node in path_nodes
        ):
            continue
        length = path.length
        crossing_distance = np.hypot(*(crossings - path.pixels[len(path.pixels) // 2]).T).min(initial=np.inf)
        if length < _get_end_radii(path, radius_map).mean() or (
            length < MAX_CROSSING_LENGTH_PX and crossing_distance < 5 + length / 4
        ):
            merged_nodes |= dict.fromkeys(path_nodes, path.start_node)
            contracted_paths.add(path)
    return [
        SkeletonPath(
            path.pixels,
            merged_nodes.get(path.start_node, path.start_node),
            merged_nodes.get(path.end_node, path.end_node),
        )
        for path in paths
        if path not in contracted_paths
    ]
