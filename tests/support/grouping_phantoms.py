"""Seeded phantoms of the thesis's categories (6.3.1): thin curves of known orientation and curvature.

A curve is a table of x, y, angle and curvature at 1 px intervals. A vessel is a list of curves, and a
phantom is a list of vessels, about 200 px across.
"""

import numpy as np
from scipy.spatial import KDTree

from retina_core.evaluation.patch_grouping import is_grouped
from retina_core.grouping.elements import Elements


def integrate_curve(curvatures, anchor_pose=(0, 0, 0), anchor_index=0):
    """Integrate `curvatures` into a curve whose row `anchor_index` has `anchor_pose` (x, y, angle)."""
    angle_increments = (curvatures[1:] + curvatures[:-1]) / 2
    angles = np.r_[0, angle_increments.cumsum()]
    angles += anchor_pose[2] - angles[anchor_index]
    positions = np.r_[0, np.exp(1j * (angles[:-1] + angle_increments / 2)).cumsum()]
    positions += complex(*anchor_pose[:2]) - positions[anchor_index]
    return np.column_stack([positions.real, positions.imag, angles, curvatures])


def sample_sine_curvatures(rng, length, max_curvature, period=(90, 140)):
    """Sample sinusoidal curvatures with a random period and phase."""
    return max_curvature * np.sin(2 * np.pi * (np.arange(length) / rng.uniform(*period) + rng.random()))


def make_trunk(rng, max_curvature, degrees=0, centre=(0, 0)):
    return integrate_curve(
        sample_sine_curvatures(rng, 181, max_curvature), (*centre, np.radians(degrees)), anchor_index=90
    )


def make_branch(rng, parent, row, side, degrees, length):
    """Return a child that leaves `parent` tangentially and rotates by `degrees` within 20 px."""
    steps = np.arange(length)
    departure_curvatures = np.radians(degrees) / 10 * np.sin(np.pi * np.minimum(steps / 20, 1)) ** 2
    return integrate_curve(
        side * departure_curvatures + parent[row, 3] * np.exp(-steps / 20), parent[row, :3]
    )[1:]


def add_gaps(rng, curve):
    """Remove 5 to 8 px from `curve` every 25 to 35 px."""
    period, gap = rng.integers(25, 36), rng.integers(5, 9)
    return curve[(np.arange(len(curve)) + rng.integers(10)) % period < period - gap]


def offset_curve(curve, offset):
    x, y, angle, curvature = curve.T
    return np.column_stack(
        [x - offset * np.sin(angle), y + offset * np.cos(angle), angle, curvature / (1 - offset * curvature)]
    )


def make_crossing(rng):
    return [[make_trunk(rng, 0.008)], [make_trunk(rng, 0.008, rng.uniform(50, 130))]]


def make_narrow_crossing(rng):
    return [[make_trunk(rng, 0.002)], [make_trunk(rng, 0.002, 15)]]


def make_curved_dashed_crossing(rng):
    return [[add_gaps(rng, make_trunk(rng, 0.035, degrees))] for degrees in (0, rng.uniform(70, 110))]


def make_circles(rng):
    """Return three mutually intersecting circles."""
    rings = []
    for index, radius in enumerate(rng.uniform((25, 35, 45), (35, 45, 55))):
        centre = 0.6 * radius * np.exp(2j * np.pi * index / 3)
        rings.append(
            [
                integrate_curve(
                    np.full(round(2 * np.pi * radius), 1 / radius), (centre.real, centre.imag - radius, 0)
                )
            ]
        )
    return rings


def make_euler_spiral(rng):
    """Return a dashed Euler spiral with a crossing at its midpoint."""
    spiral = integrate_curve(np.linspace(-1, 1, 281) * rng.uniform(0.06, 0.08), anchor_index=140)
    return [[add_gaps(rng, spiral)], [make_trunk(rng, 0.004, rng.uniform(100, 130))]]


def make_bifurcation(rng, max_curvature=0.008, degrees=(25, 45)):
    parent = make_trunk(rng, max_curvature)
    return [
        [
            parent,
            make_branch(rng, parent, rng.integers(70, 100), rng.choice([-1, 1]), rng.uniform(*degrees), 80),
        ]
    ]


def make_wide_dashed_bifurcation(rng):
    [[parent, daughter]] = make_bifurcation(rng, 0.025, (60, 90))
    return [[add_gaps(rng, parent[:60]), parent[60:], add_gaps(rng, daughter)]]


def make_parallel(rng):
    curve = make_trunk(rng, 0.008)
    return [[curve], [offset_curve(curve, rng.uniform(10, 15))]]


def make_curved_dashed_parallel(rng):
    curve = make_trunk(rng, 0.03)
    return [[add_gaps(rng, offset_curve(curve, offset))] for offset in rng.uniform(7, 10) * np.arange(-1, 2)]


def make_bifurcation_and_crossing(rng, max_curvature=0.008, degrees=(25, 45)):
    [[parent, daughter]] = make_bifurcation(rng, max_curvature, degrees)
    x, y, angle, _ = parent[rng.integers(105, 120)]
    bisector = (angle + daughter[30, 2]) / 2
    return [
        [parent, daughter],
        [make_trunk(rng, max_curvature, np.degrees(bisector) + rng.uniform(80, 100), (x, y))],
    ]


def make_curved_bifurcation_and_crossing(rng):
    tree, [crossing_curve] = make_bifurcation_and_crossing(rng, 0.02, (45, 70))
    return [tree, [add_gaps(rng, crossing_curve)]]


def make_side_branches(rng, max_curvature=0.008, degrees=(25, 45), rows=(40, 85, 130)):
    parent = make_trunk(rng, max_curvature)
    branch_rows = enumerate(np.add(rows, rng.integers(-8, 9, len(rows))))
    return [
        [
            parent,
            *(
                make_branch(rng, parent, row, (-1) ** index, rng.uniform(*degrees), 35)
                for index, row in branch_rows
            ),
        ]
    ]


def make_curved_side_branches(rng):
    return make_side_branches(rng, 0.03, (50, 80), rows=(25, 55, 85, 115, 145))


PHANTOM_FACTORIES = {
    "A crossing": make_crossing,
    "A1 15° crossing": make_narrow_crossing,
    "A1 curved, dashed": make_curved_dashed_crossing,
    "A1 circles": make_circles,
    "A1 Euler spiral": make_euler_spiral,
    "B bifurcation": make_bifurcation,
    "B1 wide, dashed": make_wide_dashed_bifurcation,
    "C parallel": make_parallel,
    "C1 curved, dashed": make_curved_dashed_parallel,
    "D bifurcation and crossing": make_bifurcation_and_crossing,
    "D1 curved, dashed": make_curved_bifurcation_and_crossing,
    "E side branches": make_side_branches,
    "E1 curved branches": make_curved_side_branches,
}


def make_phantom(category, seed):
    """Return randomly rotated, constant-intensity elements on integer pixels, and their vessel labels."""
    rng = np.random.default_rng(seed)
    vessels = [np.vstack(curves) for curves in PHANTOM_FACTORIES[category](rng)]
    x, y, angles, curvatures = np.vstack(vessels).T
    rotation = rng.uniform(0, 2 * np.pi)
    positions = (x + 1j * y) * np.exp(1j * rotation)
    # Reduce the angles modulo π: an orientation score gives no direction of travel.
    half_turns, angles = np.divmod(angles + rotation, np.pi)
    points = np.rint([positions.real, positions.imag]).T
    true_labels = np.repeat(np.arange(len(vessels)), [len(vessel) for vessel in vessels])
    return Elements(points, angles, curvatures * (-1) ** half_turns, np.ones(len(x))), true_labels


def is_correctly_grouped(labels, true_labels):
    """Return whether each vessel has 95% of its elements in a cluster that no other vessel has."""
    return is_grouped([labels[true_labels == vessel] for vessel in np.unique(true_labels)], 0.95)


def render_points(points, size, width=0.8):
    """Render bright lines with a Gaussian profile through the (x, y) `points`."""
    pixels = np.indices((size, size))[::-1].reshape(2, -1).T
    distances, _ = KDTree(points).query(pixels, distance_upper_bound=5 * width)
    return np.exp(-((distances / width) ** 2) / 2).reshape(size, size).astype(np.float32)
