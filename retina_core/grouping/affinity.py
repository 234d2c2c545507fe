"""Pairwise affinity of line elements on the working grid, used to build vessel trees."""

from functools import cache
from typing import Literal, get_args

import numpy as np

from retina_core.grouping.cooccurrence import load_learned_kernel
from retina_core.grouping.elements import Elements
from retina_core.grouping.kernel import Kernel
from retina_core.grouping.monte_carlo import RandomWalk, simulate_kernel
from retina_core.models.registry import ModelLoader
from retina_core.utils.typing import Array

__all__ = ["Elements", "KernelName", "compute_pair_affinity"]

KernelName = Literal["5d", "4d", "statistical"]

# Kernels are in the thesis's 25 µm pixels, about twice the size of a working-grid pixel.
GRID_TO_KERNEL_SCALE = 0.5
ALONG_RADIUS_PX, ACROSS_RADIUS_PX, ORIENTATION_COUNT = 40, 24, 24
# Few paths suffice: the blur that models measurement error also smooths the sampling noise.
WALKS = {
    "4d": RandomWalk(ALONG_RADIUS_PX + 4, angle_noise=0.06, initial_angle_noise=0.15, path_count=2_000),
    "5d": RandomWalk(
        ALONG_RADIUS_PX + 4,
        angle_noise=0.04,
        curvature_noise=0.003,
        initial_angle_noise=0.15,
        path_count=2_000,
    ),
}
POSITION_SIGMA, ANGLE_SIGMA = 1.2, 0.15
INTENSITY_SIGMA, CURVATURE_SIGMA = 0.3, 0.15
# A heavy tail ranks the pairs outside the kernel's support: its weight, and its width in radians.
TAIL_WEIGHT, TAIL_WIDTH = 0.02, 0.6


def compute_pair_affinity(
    kernel: KernelName, first_elements: Elements, second_elements: Elements, model: ModelLoader
) -> Array:
    """Compute the symmetric affinity of `first_elements[i]` and `second_elements[i]`.

    Parameters
    ----------
    kernel : {"5d", "4d", "statistical"}
    first_elements, second_elements : Elements
        N elements each, in working-grid pixels. The elements of a pair are at most 70 px apart.
    model : callable
        Returns a model by name.

    Returns
    -------
    (N,) float64 array
        Affinity relative to a collinear pair at the same distance: about 1 for an ideal continuation,
        decreasing smoothly with misalignment, and always positive.

    Examples
    --------
    >>> from retina_core.models.registry import load_model
    >>> start = Elements(np.zeros((2, 2)), *np.zeros((3, 2)))
    >>> ends = Elements(np.array([[20, 0], [20, 0]]), np.radians([0, 60]), *np.zeros((2, 2)))
    >>> compute_pair_affinity("5d", start, ends, load_model).round(1).tolist()
    [1.0, 0.0]
    """
    if kernel not in get_args(KernelName):
        raise ValueError(f"kernel must be one of {', '.join(get_args(KernelName))}, got {kernel!r}.")
    if kernel == "statistical":
        connectivity = load_learned_kernel(
            model("cooccurrence"), radius=ALONG_RADIUS_PX + 4, blur=(POSITION_SIGMA, ANGLE_SIGMA)
        )
    else:
        connectivity = _get_simulated_kernel(kernel)
    first_elements, second_elements = (
        first_elements.scale_coordinates(GRID_TO_KERNEL_SCALE),
        second_elements.scale_coordinates(GRID_TO_KERNEL_SCALE),
    )
    affinity = connectivity.compute_affinity(
        first_elements, second_elements, INTENSITY_SIGMA, CURVATURE_SIGMA
    )
    dx, dy = (second_elements.points - first_elements.points).T
    collinear_affinity = connectivity.get_collinear_density(np.minimum(np.hypot(dx, dy), ALONG_RADIUS_PX))
    # Each element's angle to the chord, from −π/2 to π/2.
    chord_angles = (
        np.array([first_elements.angles, second_elements.angles]) - np.arctan2(dy, dx) + np.pi / 2
    ) % np.pi - np.pi / 2
    tail = (1 + (chord_angles**2).sum(axis=0) / TAIL_WIDTH**2) ** -2
    return np.asarray(
        (1 - TAIL_WEIGHT) * affinity / np.maximum(collinear_affinity, 1e-12) + TAIL_WEIGHT * tail
    )


@cache
def _get_simulated_kernel(kernel: KernelName) -> Kernel:
    return simulate_kernel(
        WALKS[kernel], ALONG_RADIUS_PX + 4, ACROSS_RADIUS_PX, ORIENTATION_COUNT
    ).apply_blur(POSITION_SIGMA, ANGLE_SIGMA)
