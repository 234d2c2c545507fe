"""Tests of the biomarkers of regions, zones and the disc, on a phantom."""

from dataclasses import replace

import numpy as np
import pytest

from retina_core.anatomy.landmarks import Anatomy
from retina_core.biomarkers.catalogue import CATALOGUE
from retina_core.biomarkers.measure import measure_biomarkers
from retina_core.imaging.grid import Grid, GridImage
from retina_core.junctions.peaks import Junctions
from retina_core.result import NO_DISC, Missing, Scale
from retina_core.trees.vasculature import Vasculature
from tests.support.anatomy import make_disc
from tests.support.vessel_phantoms import make_ray, render_strokes, trace_strokes

SIZE = 800
CENTRE = np.array([400.0, 400.0])
SUPERIOR_WIDTH, INFERIOR_WIDTH = 12, 8
DISC = make_disc(CENTRE, 150)
ANATOMY = Anatomy(replace(DISC, cup=CENTRE + (DISC.outline - CENTRE) * (0.4, 0.6)), np.array([797.0, 400]))


@pytest.fixture(scope="module")
def measure_phantom():
    strokes = [
        (make_ray(make_ray(CENTRE, sign * angle, 60)[1], sign * angle, 330), width)
        for sign, width in ((-1, SUPERIOR_WIDTH), (1, INFERIOR_WIDTH))
        for angle in (30, 70, 110, 150)
    ]
    coverage = render_strokes(SIZE, strokes)
    junctions = Junctions(np.zeros((0, 2)), np.zeros(0))
    vasculature = Vasculature(coverage, coverage > 0.5, junctions, trace_strokes(SIZE, strokes))
    image = GridImage(None, np.ones((SIZE, SIZE), bool), Grid(0, 0, 1024, (1024, 1024)), False)
    scale = Scale(microns_per_pixel=10, source="given")

    def measure(anatomy=ANATOMY, **options):
        return measure_biomarkers(image, anatomy, vasculature, None, "colour", scale, **options).biomarkers

    return measure


@pytest.mark.parametrize(("suffix", "outer_radius"), [("_zone_b", 225), ("_zone_c", 375)])
def test_zone_metrics_match_drawn_geometry(measure_phantom, suffix, outer_radius):
    values = measure_phantom()
    vessel_area = 4 * (SUPERIOR_WIDTH + INFERIOR_WIDTH) * (outer_radius - 150)
    expected_density = vessel_area / (np.pi * (outer_radius**2 - 150**2))
    assert values[f"vessel_density{suffix}"] == pytest.approx(expected_density, rel=0.03)
    assert values[f"artery_vessel_density{suffix}"] == values[f"vessel_density{suffix}"]
    assert values[f"tortuosity{suffix}"] == pytest.approx(1, abs=0.002)
    assert isinstance(values[f"vein_fractal_dimension{suffix}"], Missing)


@pytest.mark.parametrize("is_inverted", [False, True])
@pytest.mark.parametrize("fovea_x", [3.0, 797.0])
def test_halves_follow_orientation_of_eye(measure_phantom, fovea_x, is_inverted):
    values = measure_phantom(replace(ANATOMY, fovea=np.array([fovea_x, 400])), is_inverted=is_inverted)
    expected_ratio = (SUPERIOR_WIDTH / INFERIOR_WIDTH) ** (-1 if is_inverted else 1)
    for name in ("crae", "vessel_density"):
        assert values[f"{name}_superior"] / values[f"{name}_inferior"] == pytest.approx(
            expected_ratio, rel=0.03
        )


def test_disc_and_cup_extents_match_outlines(measure_phantom):
    values = measure_phantom()
    expected = {"disc_height": 1500, "disc_width": 1500, "cup_height": 900, "cup_width": 600}
    expected |= {"cup_to_disc_ratio": 0.6, "cup_to_disc_ratio_horizontal": 0.4}
    assert {name: values[name] for name in expected} == pytest.approx(expected, rel=1e-3)


def test_subregions_are_missing_without_disc(measure_phantom):
    values = measure_phantom(Anatomy(None, None))
    assert list(values) == list(CATALOGUE)
    assert values["vessel_density"] > 0
    assert values["vessel_density_superior"] == values["tortuosity_zone_b"] == NO_DISC
