"""Cake wavelets: a partition of unity of the Fourier plane into overlapping wedges."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft, special
from scipy.interpolate import BSpline

from retina_core.utils.typing import Array

RADIAL_ORDER = 60
# Inflection point of the radial window, as a fraction of the Nyquist frequency.
INFLECTION = 0.8


def compute_layer_angles(layer_count: int, full_circle: bool) -> Array:
    """Return `layer_count` evenly spaced angles in [0, 2π) if `full_circle`, else in [0, π)."""
    return np.arange(layer_count) * (2 * np.pi if full_circle else np.pi) / layer_count


@dataclass(frozen=True)
class CakeWavelets:
    """A family of wavelets, one per orientation (thesis 2.2.1).

    Parameters
    ----------
    orientations : int
        Number of orientations; even if `single_sided`.
    single_sided : bool
        Double-sided wavelets respond to a line through a point and span [0, π). Single-sided wavelets,
        ψ⁺ = ψ (1 + erf ξ) / 2, respond to a half-line from the point and span [0, 2π).
    taper : float
        Standard deviation of the Gaussian window in pixels. Larger is more selective and less local.
    """

    orientations: int = 18
    single_sided: bool = False
    taper: float = 8.0

    def __post_init__(self) -> None:
        if self.single_sided and self.orientations % 2:
            raise ValueError(f"orientations must be even if single_sided is set, got {self.orientations}.")
        if self.orientations < (4 if self.single_sided else 2) or self.taper <= 0:
            raise ValueError(
                f"orientations must span at least two axes and taper must be positive, got {self}."
            )

    @property
    def angles(self) -> Array:
        """The orientation of each wavelet, in radians."""
        return compute_layer_angles(self.orientations, self.single_sided)

    @property
    def radius(self) -> int:
        """The kernel radius, in pixels."""
        return int(np.ceil(3 * self.taper))

    def compute_kernels(self) -> Array:
        """Return complex64 (orientation, y, x) kernels: real for ridges, imaginary for edges.

        In the Fourier domain each is a cubic B-spline in angle times the radial window
        M(r) = exp(−r²/t) Σ_{k≤N} (r²/t)^k / k!, with t = 2 (0.8 × Nyquist)² / (1 + 2N).
        """
        # Sample on a grid larger than the kernel, so that its tails do not wrap around.
        size = 8 * self.radius + 1
        fy, fx = np.meshgrid(fft.fftfreq(size), fft.fftfreq(size), indexing="ij")
        radial_scale = 2 * (INFLECTION / 2) ** 2 / (1 + 2 * RADIAL_ORDER)
        window = special.gammaincc(RADIAL_ORDER + 1, (fx**2 + fy**2) / radial_scale)
        angles, step = self.angles[:, None, None], self.angles[1]
        # A line's spectrum lies at right angles to the line.
        angle_offsets = (np.arctan2(fy, fx) - angles + np.pi / 2) % (2 * np.pi) - np.pi
        spline = BSpline.basis_element(np.arange(-2, 3), extrapolate=False)
        wedges = 2 * np.nan_to_num(spline(angle_offsets / step)) * window
        wedges[:, 0, 0] = step / np.pi
        y, x = np.mgrid[-self.radius : self.radius + 1, -self.radius : self.radius + 1]
        kernels = fft.ifft2(wedges)[:, y, x] * np.exp(-(x**2 + y**2) / (2 * self.taper**2))
        if self.single_sided:
            kernels *= (1 + special.erf(x * np.cos(angles) + y * np.sin(angles))) / 2
        return np.asarray(kernels, np.complex64)


@lru_cache(maxsize=8)
def compute_correlation_filters(wavelets: CakeWavelets, shape: tuple[int, int], imaginary: bool) -> Array:
    """Return the `rfft2` filters of the real or imaginary score, offset by the kernel radius."""
    flipped = wavelets.compute_kernels().conj()[:, ::-1, ::-1]
    filters = np.asarray(fft.rfft2(flipped.imag if imaginary else flipped.real, shape))
    filters.flags.writeable = False
    return filters
