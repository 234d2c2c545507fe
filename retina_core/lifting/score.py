"""The orientation score transform, its inverse, and pointwise operations on scores."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from retina_core.lifting.wavelets import CakeWavelets, compute_correlation_filters, compute_layer_angles
from retina_core.utils.typing import Array

DEFAULT_WAVELETS = CakeWavelets()


@dataclass(frozen=True, eq=False)
class OrientationScore:
    """An image lifted to positions and orientations.

    Attributes
    ----------
    values : (orientation, H, W) float32 or complex64 array
    full_circle : bool
        Whether the evenly spaced orientations span [0, 2π) rather than [0, π).
    """

    values: Array
    full_circle: bool = False

    @property
    def angles(self) -> Array:
        """The orientation of each layer, in radians."""
        return compute_layer_angles(len(self.values), self.full_circle)

    def inverse(self) -> Array:
        """Reconstruct the (H, W) image as f = Σ_θ Re U(·, θ) (eq. 2.2)."""
        return np.asarray(self.values.real.sum(axis=0))

    def enhanced(self, gamma: float = 1.5) -> OrientationScore:
        """Return the score sign(Re U) |U|^γ; `gamma` > 1 amplifies lines relative to noise (thesis 2.3.1)."""
        values = np.abs(self.values)
        return replace(
            self, values=np.copysign(np.power(values, gamma, out=values), self.values.real, out=values)
        )

    def peaks(
        self, count: int, *, min_separation: float = 0, threshold: float = -np.inf
    ) -> tuple[Array, Array]:
        """Find the dominant orientations of each pixel (eq. 3.1).

        Parameters
        ----------
        count : int
            Maximum number of peaks per pixel.
        min_separation : float
            A peak is the maximum within this angle in radians, and at least within one layer.
        threshold : float
            Exclusive lower bound on the score of a peak.

        Returns
        -------
        layers : (count, H, W) int16 array
            Layer indices by descending score, padded with −1.
        heights : (count, H, W) float32 array
            The corresponding scores, padded with 0.
        """
        half_window = max(1, round(min_separation / self.angles[1]))
        values = np.asarray(self.values.real, np.float32)
        layers = np.full((count, *values.shape[1:]), -1, np.int16)
        heights = np.full(layers.shape, -np.inf, np.float32)
        for layer, layer_values in enumerate(values):
            is_peak = layer_values > threshold
            for step in range(1, half_window + 1):
                # The comparison is strict on one side only, so that a plateau counts once.
                is_peak &= layer_values > values[(layer - step) % len(values)]
                is_peak &= layer_values >= values[(layer + step) % len(values)]
            indices = np.flatnonzero(is_peak)
            _insert_peaks(layers, heights, indices, layer, layer_values.take(indices))
        heights[layers < 0] = 0
        return layers, heights


def lift(image: Array, wavelets: CakeWavelets = DEFAULT_WAVELETS, *, edges: bool = False) -> OrientationScore:
    """Compute the orientation score U(·, θ) = R_θ ψ ⋆ f (thesis eq. 2.1).

    Parameters
    ----------
    image : (H, W) array
        Finite greyscale values. Borders are padded by reflection.
    wavelets : CakeWavelets
    edges : bool
        Whether to compute the imaginary part (the edge response) too, at twice the cost.

    Returns
    -------
    OrientationScore
        complex64 with `edges`; otherwise the float32 real part, which suffices for the inverse.
    """
    if np.ndim(image) != 2 or not np.size(image) or not np.isfinite(image).all():
        raise ValueError(f"image must be non-empty, two-dimensional and finite, got shape {np.shape(image)}.")
    padded = np.pad(np.asarray(image, np.float32), wavelets.radius, "symmetric")
    height, width = padded.shape
    shape = fft.next_fast_len(height, real=True), fft.next_fast_len(width, real=True)
    spectrum = fft.rfft2(padded, shape)
    valid = np.s_[2 * wavelets.radius : height, 2 * wavelets.radius : width]
    values = np.empty((wavelets.orientations, *np.shape(image)), np.complex64 if edges else np.float32)
    for imaginary, component in enumerate((values.real, values.imag) if edges else (values,)):
        for layer, response in zip(
            component, compute_correlation_filters(wavelets, shape, bool(imaginary)), strict=True
        ):
            layer[:] = fft.irfft2(spectrum * response, shape, overwrite_x=True)[valid]
    return OrientationScore(values, wavelets.single_sided)


def _insert_peaks(layers: Array, heights: Array, indices: Array, layer: int, new_heights: Array) -> None:
    """Insert a peak at each of the flat pixel `indices`, keeping the rankings in descending order."""
    for rank in reversed(range(len(layers))):
        is_higher = new_heights > heights[rank].take(indices)
        indices, new_heights = indices[is_higher], new_heights[is_higher]
        for ranking, new_values in ((layers, layer), (heights, new_heights)):
            if rank + 1 < len(ranking):
                ranking[rank + 1].put(indices, ranking[rank].take(indices))
            ranking[rank].put(indices, new_values)
