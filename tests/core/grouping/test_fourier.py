"""Tests of fitting the Fokker–Planck kernel."""

import numpy as np
import pytest

from retina_core.grouping.fourier import FIT_BLUR, compute_resolvent, fit_resolvent
from retina_core.grouping.kernel import Kernel


@pytest.mark.parametrize("background_fraction", [0, 0.6])
def test_fit_resolvent_recovers_known_parameters(background_fraction):
    disc = (np.hypot(*np.mgrid[-24:25, -24:25]) <= 24)[..., None]
    table = (1 - background_fraction) * compute_resolvent(
        0.04, 0.003, 24, 16, FIT_BLUR
    ).table + background_fraction * disc / disc.sum() / 16
    fit = fit_resolvent(Kernel(table), background=background_fraction > 0)
    assert (fit.decay, fit.diffusion, fit.background) == pytest.approx(
        (0.04, 0.003, background_fraction), rel=0.02
    )
    assert fit.error < 0.01
