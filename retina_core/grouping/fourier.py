"""The direction process solved by Fourier series, and its fit to a learned kernel (thesis 5.2.2, 5.3.3)."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from retina_core.grouping.kernel import Kernel
from retina_core.utils.typing import Array

GRADED_STEPS = 24
FREQUENCY_BATCH_SIZE = 16
DECAY_RANGE, DIFFUSION_RANGE = (1e-5, 1.0), (1e-4, 0.1)
# The blur, in pixels, that models the histogram's 1 px bins.
FIT_BLUR = 0.5


def compute_resolvent(
    decay: float, diffusion: float, radius: int, orientation_count: int, blur: float = 1
) -> Kernel:
    """Solve (α + cos θ ∂x + sin θ ∂y − D₃₃ ∂θ²) R = α δ, and project it onto ℝ² × P¹ (eq. 5.2 and 5.5).

    α is `decay`, and `diffusion` D₃₃ is σ² / 2. R is averaged over the bins of a table that
    extends ±`radius` pixels, and blurred by `blur` pixels.

    Examples
    --------
    >>> kernel = compute_resolvent(0.05, 0.002, radius=20, orientation_count=16)
    >>> collinear, lateral = kernel.table[0, 20, 30, 0], kernel.table[0, 30, 20, 0]
    >>> bool(collinear > 1000 * abs(lateral))
    True
    """
    if decay <= 0 or diffusion <= 0:
        raise ValueError(f"decay and diffusion must be positive, got {decay} and {diffusion}.")
    frequencies, weights = _compute_quadrature(decay, radius)
    # Diffusion dominates transport above the mode (|ω| / D)^⅓.
    max_mode = 2 * max(orientation_count, int(1.5 * (np.pi / diffusion) ** (1 / 3)))
    # Adding the solution rotated by π cancels the odd modes.
    modes, step = np.arange(-max_mode, max_mode + 1, 2)[:, None], np.pi / orientation_count
    modes_to_bins = np.exp(1j * modes * step * np.arange(orientation_count)) * np.sinc(
        modes * step / (2 * np.pi)
    )
    # Adding the backward process cancels the imaginary part.
    positive_frequencies = frequencies[len(frequencies) // 2 :]
    spectrum = np.concatenate(
        [
            (_solve_even_modes(positive_frequencies, wy, decay, diffusion, max_mode) @ modes_to_bins).real
            for wy in np.array_split(frequencies[:, None], len(frequencies) // FREQUENCY_BATCH_SIZE + 1)
        ]
    )
    weights = weights * np.sinc(frequencies / (2 * np.pi)) * np.exp(-((blur * frequencies) ** 2) / 2)
    fourier_basis = weights * np.exp(1j * np.outer(np.arange(-radius, radius + 1), frequencies))
    table = np.einsum(
        "yv,xu,vut->yxt",
        fourier_basis,
        fourier_basis[:, -len(positive_frequencies) :],
        spectrum,
        optimize=True,
    ).real
    return Kernel(np.asarray(table[None] / table.sum(), np.float32))


def _compute_quadrature(decay: float, radius: int) -> tuple[Array, Array]:
    """Return frequencies in (−π, π) and their quadrature weights for the inverse transform.

    Uniform steps would make the plane periodic, and the mean path length 1/α far exceeds the table.
    The far field is smooth, so only the low frequencies need fine steps.
    """
    coarse_step = 2 * np.pi / (4 * radius + 16)
    step_reduction = coarse_step - min(coarse_step, decay / 2)
    index = np.arange(np.pi / coarse_step + GRADED_STEPS) + 0.5
    grading = np.tanh(index / GRADED_STEPS)
    frequencies, steps = (
        coarse_step * index - step_reduction * GRADED_STEPS * grading,
        coarse_step - step_reduction * (1 - grading**2),
    )
    frequencies, steps = frequencies[frequencies < np.pi], steps[frequencies < np.pi]
    return np.r_[-frequencies[::-1], frequencies], np.r_[steps[::-1], steps]


def _solve_even_modes(wx: Array, wy: Array, decay: float, diffusion: float, max_mode: int) -> Array:
    """Solve the tridiagonal system of angular modes by the Thomas algorithm, and return the even modes.

    (α + D l²) R_l + (i/2) [(ωx − i ωy) R_l−1 + (ωx + i ωy) R_l+1] = α / 2π
    """
    mode_count = 2 * max_mode + 1
    lower, upper = 0.5j * (wx - 1j * wy), 0.5j * (wx + 1j * wy)
    coupling = (wx**2 + wy**2) / 4  # −lower × upper is real and positive, and so is every pivot
    inverse_pivots = np.zeros((mode_count + 1, *coupling.shape))
    solution = np.zeros((mode_count + 2, *coupling.shape), np.complex128)
    for row in range(1, mode_count + 1):
        diagonal = decay + diffusion * (row - 1 - max_mode) ** 2
        inverse_pivots[row] = 1 / (diagonal + coupling * inverse_pivots[row - 1])
        solution[row] = (decay / (2 * np.pi) - lower * solution[row - 1]) * inverse_pivots[row]
    for row in range(mode_count, 0, -1):
        solution[row] -= upper * inverse_pivots[row] * solution[row + 1]
    return np.moveaxis(solution[1:-1:2], 0, -1)


@dataclass(frozen=True)
class ResolventFit:
    """Fitted α, D₃₃ and background fraction, with the relative l2 errors of the fit and a uniform kernel."""

    decay: float
    diffusion: float
    background: float
    error: float
    uniform_error: float


def fit_resolvent(learned_kernel: Kernel, *, background: bool = False) -> ResolventFit:
    """Fit the Fokker–Planck kernel K that minimizes ‖K − K_learned‖₂ / ‖K_learned‖₂; each sums to 1.

    Most counted pairs lie on different vessels, which the process does not model. With `background`,
    a fitted fraction of K is uniform over the disc of counted pairs.
    """
    _, table_width, _, orientation_count = learned_kernel.table.shape
    radius, target = table_width // 2, learned_kernel.table.astype(float) / learned_kernel.table.sum()
    disc = np.hypot(*np.mgrid[-radius : radius + 1, -radius : radius + 1])[..., None] <= radius
    uniform = np.broadcast_to(disc / (disc.sum() * orientation_count), target.shape)

    def compute_mixture(log_parameters: Array) -> tuple[Array, float]:
        decay, diffusion = np.exp(log_parameters)
        resolvent_table = compute_resolvent(decay, diffusion, radius, orientation_count, FIT_BLUR).table
        fraction = (
            np.vdot(uniform - resolvent_table, target - resolvent_table)
            / np.vdot(uniform - resolvent_table, uniform - resolvent_table)
            if background
            else 0
        )
        fraction = float(np.clip(fraction, 0, 1))
        return resolvent_table + fraction * (uniform - resolvent_table), fraction

    def compute_residuals(table: Array) -> Array:
        return np.asarray((table - target).ravel() / np.linalg.norm(target))

    bounds = np.log([DECAY_RANGE, DIFFUSION_RANGE]).T
    solution = optimize.least_squares(
        lambda log_parameters: compute_residuals(compute_mixture(log_parameters)[0]),
        bounds.mean(axis=0),
        bounds=bounds,
        diff_step=1e-3,
        ftol=1e-4,
    )
    decay, diffusion = np.exp(solution.x).tolist()
    error, uniform_error = (
        float(np.linalg.norm(errors)) for errors in (solution.fun, compute_residuals(uniform))
    )
    return ResolventFit(decay, diffusion, compute_mixture(solution.x)[1], error, uniform_error)
