"""The geometry of each bifurcation (Abbasi-Sureshjani's thesis, section 3.3.1)."""

import statistics
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from scipy.optimize import brentq

from retina_core.geometry import curves
from retina_core.geometry.matching import match_by_distance
from retina_core.result import VesselType
from retina_core.trees.tree import Branch, Tree
from retina_core.utils.typing import Array
from retina_core.vessels.centreline import Centreline

MAX_NODE_DISTANCE_PX = 10
ARM_LENGTH_PX = 24
# A wider angle between the daughters indicates a wrongly rooted tree, in which one of them is the parent.
MAX_DAUGHTER_ANGLE_DEGREES = 155


@dataclass(frozen=True)
class BifurcationGeometry:
    """A bifurcation in grid pixels. The daughter angles are in degrees from the parent's direction."""

    point: Array
    vessel_type: VesselType | None
    tree_id: int
    order: int
    d0: float
    d1: float
    d2: float
    theta1: float
    theta2: float

    @property
    def widths(self) -> dict[str, float]:
        """The widths of the parent and of the wider and narrower daughters, by name."""
        return {"d0": self.d0, "d1": self.d1, "d2": self.d2}

    @cached_property
    def shape_metrics(self) -> dict[str, float | None]:
        """The scale-invariant metrics, by name."""
        d0, d1, d2 = self.d0, self.d1, self.d2
        return {
            "theta": self.theta1 + self.theta2,
            "theta1": self.theta1,
            "theta2": self.theta2,
            "lambda": d2 / d1,
            "alpha": (d2 / d1) ** 2,
            "lambda1": d1 / d0,
            "lambda2": d2 / d0,
            "gamma": (d1**2 + d2**2) / d0**2,
            "chi": compute_junction_exponent(d0, d1, d2),
            "rho": float(np.cbrt(d0**3 - d1**3 - d2**3) / d0),
        }


@dataclass(frozen=True)
class _BifurcationArm:
    direction: Array
    width: float


def compute_junction_exponent(d0: float, d1: float, d2: float) -> float | None:
    """Solve d0^χ = d1^χ + d2^χ for χ. Return None unless `d0` is the largest width.

    >>> round(compute_junction_exponent(5, 4, 3), 6)
    2.0
    """
    if max(d1, d2) >= d0:
        return None
    ratio1, ratio2 = d1 / d0, d2 / d0
    # The sum of the powers is 2 at χ = 0, and below 1 once the larger power is below 1/2.
    upper_bound = np.log(0.5) / np.log(max(ratio1, ratio2)) + 1
    return float(brentq(lambda chi: ratio1**chi + ratio2**chi - 1, 0, upper_bound))


def measure_bifurcations(trees: list[Tree], bifurcations: Array) -> list[BifurcationGeometry]:
    """Measure each of the (N, 2) `bifurcations` at which a branch splits into two measurable daughters."""
    parent_branches = [
        (tree, branch) for tree in trees for branch in tree.parents if len(branch.children) == 2
    ]
    if not parent_branches:
        return []
    end_points = np.array([branch.centreline.points[-1] for _, branch in parent_branches])
    end_radii = np.array([branch.centreline.radii[-1] for _, branch in parent_branches])
    distances = np.linalg.norm(bifurcations[:, None] - end_points, axis=2)
    rows, columns = match_by_distance(distances, MAX_NODE_DISTANCE_PX + end_radii)
    geometries = (
        _measure_bifurcation(bifurcations[row], *parent_branches[column])
        for row, column in zip(rows, columns, strict=True)
    )
    return [geometry for geometry in geometries if geometry]


def _measure_bifurcation(point: Array, tree: Tree, branch: Branch) -> BifurcationGeometry | None:
    ancestor = tree.parents[branch]
    upstream = [line[::-1] for line in (branch.centreline, *([ancestor.centreline] if ancestor else []))]
    downstream = (
        [descendant.centreline for descendant in islice(child.iterate_continuation(), 2)]
        for child in branch.children
    )
    arms = [arm for lines in (upstream, *downstream) if (arm := _measure_arm(lines))]
    if len(arms) < 3:
        return None
    parent = arms[0]
    wide, narrow = sorted(arms[1:], key=lambda arm: -arm.width)
    angle1, angle2 = (
        float(np.degrees(curves.compute_signed_angle(-parent.direction, arm.direction)))
        for arm in (wide, narrow)
    )
    if abs(angle1 - angle2) > MAX_DAUGHTER_ANGLE_DEGREES:
        return None
    sign = 1 if angle1 > angle2 else -1
    widths = parent.width, wide.width, narrow.width
    return BifurcationGeometry(
        point, tree.vessel_type, tree.id, tree.orders[branch], *widths, sign * angle1, -sign * angle2
    )


def _measure_arm(lines: list[Centreline]) -> _BifurcationArm | None:
    """Measure the arm along `lines`, which lead away from the node. The second extends a short first line."""
    first_line, joined_line = lines[0], Centreline(np.concatenate([line.table for line in lines]))
    point_count = ARM_LENGTH_PX + 2 * round(first_line.radii[0])
    line = first_line if len(first_line.measured_indices) >= 5 else joined_line
    indices = line.measured_indices[line.measured_indices < 3 * point_count][:point_count]
    if len(indices) < 2:
        return None
    axis = (first_line if len(first_line) > point_count / 2 else joined_line).trim_at_node()[:point_count]
    return _BifurcationArm(
        curves.fit_direction(axis.points), statistics.median(line.widths[indices].tolist())
    )
