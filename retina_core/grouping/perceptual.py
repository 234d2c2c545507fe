"""The thesis's three ways to group line elements into vessels: a kernel, then spectral clustering.

| Method        | Chapter | Kernel                            | Clustering  |
|---------------|---------|-----------------------------------|-------------|
| `4d`          | 4       | the direction process             | Algorithm 1 |
| `statistical` | 5       | co-occurrences per vessel type    | self-tuning |
| `5d`          | 6       | paths with diffusing curvature    | self-tuning |
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from retina_core.grouping.affinity import KernelName
from retina_core.grouping.cooccurrence import load_learned_kernel
from retina_core.grouping.elements import Elements
from retina_core.grouping.kernel import Kernel
from retina_core.grouping.monte_carlo import RandomWalk, simulate_kernel
from retina_core.grouping.spectral import Clustering, cluster_by_threshold, cluster_self_tuning
from retina_core.models.registry import ModelLoader, load_model

ACROSS_RADIUS_PX, ORIENTATION_COUNT = 10, 72


@dataclass(frozen=True)
class GroupingMethod:
    """A kernel and its clustering parameters, in the thesis's pixels.

    `steps` is the path length H, or the radius of the learned kernel. `noise` is σ for 4D and σ₀
    for 5D. `blur` (pixels, radians) and `initial_angle_noise` model measurement error in the elements.
    `tau` is a parameter of Algorithm 1, and `tolerance` of self-tuning clustering.
    """

    kernel: KernelName
    steps: int
    blur: tuple[float, float]
    noise: float = 0
    initial_angle_noise: float = 0
    intensity_sigma: float = 0.3
    curvature_sigma: float = np.inf
    tau: float = 150
    tolerance: float = 1e-3
    min_cluster_size: int = 6

    def group(self, elements: Elements, model_loader: ModelLoader = load_model) -> Clustering:
        """Cluster `elements` into vessels. `model_loader` returns a model by name.

        Examples
        --------
        >>> line, zeros = np.arange(-20.0, 21), np.zeros(41)
        >>> points = np.vstack([np.column_stack([line, zeros]), np.column_stack([zeros, line])])
        >>> cross = Elements(points, np.repeat([0, np.pi / 2], 41), np.zeros(82), np.ones(82))
        >>> np.bincount(FOR_PICTURES["5d"].group(cross).labels).tolist()
        [41, 41]
        """
        if self.kernel == "statistical":
            kernel = load_learned_kernel(model_loader("cooccurrence"), radius=self.steps, blur=self.blur)
        else:
            kernel = _get_simulated_kernel(self)
        affinity = kernel.compute_affinity_matrix(elements, self.intensity_sigma, self.curvature_sigma)
        if self.kernel == "4d":
            return cluster_by_threshold(affinity, self.min_cluster_size, tau=self.tau)
        return cluster_self_tuning(affinity, self.min_cluster_size, self.tolerance)


FOR_PICTURES: dict[KernelName, GroupingMethod] = {
    "4d": GroupingMethod("4d", 17, (1, 0.05), noise=0.06, tau=600),
    "statistical": GroupingMethod("statistical", 8, (1, 0), intensity_sigma=0.1, tolerance=3e-3),
    "5d": GroupingMethod(
        "5d",
        17,
        (2, 0.2),
        0.003,
        initial_angle_noise=0.12,
        intensity_sigma=0.15,
        curvature_sigma=0.05,
        tolerance=3e-3,
    ),
}
"""For elements measured in a `Patch`. Tuned on DRIVE's training images."""

FOR_DRAWINGS: dict[KernelName, GroupingMethod] = {
    "4d": GroupingMethod("4d", 20, (0.7, 0.04), noise=0.06, tau=2000),
    "5d": GroupingMethod("5d", 20, (0.7, 0.04), noise=0.002, curvature_sigma=1),
}
"""For thin curves whose orientation and curvature are known, as in the thesis's phantoms."""


@cache
def _get_simulated_kernel(method: GroupingMethod) -> Kernel:
    angle_noise, curvature_noise = (method.noise, 0.0) if method.kernel == "4d" else (0.0, method.noise)
    walk = RandomWalk(method.steps, angle_noise, curvature_noise, method.initial_angle_noise)
    return simulate_kernel(walk, method.steps, ACROSS_RADIUS_PX, ORIENTATION_COUNT).apply_blur(*method.blur)
