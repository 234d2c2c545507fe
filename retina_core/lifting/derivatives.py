"""Left-invariant Gaussian derivatives of an orientation score (thesis 2.2.2).

The frame rotates with the layer: ∂ξ = cos θ ∂x + sin θ ∂y is tangent to a line, ∂η = −sin θ ∂x + cos θ ∂y
is normal to it, and ∂θ is along the orientation axis. Names are in operator order, so "theta xi" is
∂θ ∂ξ U: ξ is applied first. The order matters, since [∂θ, ∂ξ] = ∂η and [∂θ, ∂η] = −∂ξ (eq. 2.9).
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
from scipy import fft, linalg

from retina_core.lifting.gaussian import compute_gaussian_derivative
from retina_core.lifting.score import OrientationScore
from retina_core.utils.typing import Array

SECOND_ORDER_JET = (
    *("xi", "eta", "theta"),
    *("xi xi", "eta eta", "theta theta", "xi eta"),
    *("theta xi", "xi theta", "theta eta", "eta theta"),
)
"""The eleven distinct derivatives of first and second order."""


def derivative(score: OrientationScore, name: str, sigma: float, angular_sigma: float = 0) -> Array:
    """Compute a left-invariant Gaussian derivative of the real part of `score` (thesis 2.2.2).

    Parameters
    ----------
    score : OrientationScore
    name : str
        Space-separated axes from "xi", "eta" and "theta", in operator order.
    sigma : float
        Spatial standard deviation in pixels, at least 0.5.
    angular_sigma : float
        Angular standard deviation in radians.

    Returns
    -------
    (orientation, H, W) float32 array

    Examples
    --------
    >>> ramp = OrientationScore(np.tile(np.arange(21, dtype=np.float32), (4, 21, 1)), full_circle=True)
    >>> [round(float(slope)) for slope in derivative(ramp, "xi", sigma=1)[:, 10, 10]]
    [1, 0, -1, 0]
    """
    return np.concatenate(list(iterate_derivative_layers(score, [name], sigma, angular_sigma)))


def iterate_derivative_layers(
    score: OrientationScore, names: Sequence[str], sigma: float, angular_sigma: float = 0
) -> Iterator[Array]:
    """Compute several derivatives layer by layer, sharing their partial derivatives.

    Parameters
    ----------
    score : OrientationScore
    names : sequence of str
        Derivative names, as for `derivative`.
    sigma, angular_sigma : float
        Standard deviations, in pixels and radians.

    Yields
    ------
    (len(names), H, W) float32 array
        The derivatives at one orientation, in the order of `score.angles`.
    """
    layer_count, height, width = score.values.shape
    expansions = [[_expand_in_fixed_frame(name, angle) for name in names] for angle in score.angles]
    partials = sorted({orders for expansion in expansions[0] for orders in expansion})
    flat_values = np.ascontiguousarray(score.values.real, np.float32).reshape(layer_count, -1)
    angular_derivatives = {
        order: (_build_angular_filter(score, order, angular_sigma) @ flat_values).reshape(
            layer_count, height, width
        )
        for order in {order for _, _, order in partials}
    }
    filtered = np.empty((len(partials), height, width), np.float32)
    for layer, expansion in enumerate(expansions):
        for output, (x, y, order) in zip(filtered, partials, strict=True):
            compute_gaussian_derivative(angular_derivatives[order][layer], sigma, x, y, output)
        weights = np.array([[terms.get(orders, 0) for orders in partials] for terms in expansion], np.float32)
        yield (weights @ filtered.reshape(len(partials), -1)).reshape(-1, height, width)


def _build_angular_filter(score: OrientationScore, order: int, sigma: float) -> Array:
    """Return the circulant matrix of a periodic Gaussian derivative in θ."""
    layer_count = len(score.values)
    frequencies = 2 * np.pi * fft.fftfreq(layer_count, score.angles[1])
    response = (1j * frequencies) ** order * np.exp(-((sigma * frequencies) ** 2) / 2)
    return np.asarray(linalg.circulant(fft.ifft(response).real), np.float32)


def _expand_in_fixed_frame(name: str, angle: float) -> dict[tuple[int, int, int], float]:
    """Expand derivative `name` into weights of ∂x^a ∂y^b ∂θ^c, keyed by (a, b, c)."""
    cos, sin = np.cos(angle), np.sin(angle)
    terms: dict[tuple[int, int, int], float] = {}
    for (xi, eta, theta), weight in _commute_theta(name).items():
        factors = [np.array([cos, sin])] * xi + [np.array([-sin, cos])] * eta
        for y, coefficient in enumerate(reduce(np.convolve, factors, np.ones(1))):
            orders = xi + eta - y, y, theta
            terms[orders] = terms.get(orders, 0) + weight * coefficient
    return terms


def _commute_theta(name: str) -> Counter[tuple[int, int, int]]:
    """Expand derivative `name` by the product rule into weights of ∂ξ^a ∂η^b ∂θ^c, keyed by (a, b, c)."""
    terms = Counter({(0, 0, 0): 1})
    for direction in reversed(name.split()):
        if direction not in ("xi", "eta", "theta"):
            raise ValueError(f"name={name!r}: each axis must be xi, eta or theta, got {direction!r}.")
        previous_terms, terms = terms, Counter()
        for (xi, eta, theta), weight in previous_terms.items():
            terms[xi + (direction == "xi"), eta + (direction == "eta"), theta + (direction == "theta")] += (
                weight
            )
            if direction == "theta" and xi:
                terms[xi - 1, eta + 1, theta] += xi * weight
            if direction == "theta" and eta:
                terms[xi + 1, eta - 1, theta] -= eta * weight
    return terms
