"""Tests of the equivalent calibres on phantoms."""

import numpy as np
import pytest
from scipy.special import ndtr

from retina_core.anatomy.disc import OpticDisc
from retina_core.biomarkers.calibre import compute_equivalent_calibre, measure_zone
from retina_core.biomarkers.catalogue import ZONES
from retina_core.vessels.graph import build_graph
from tests.support.vessel_phantoms import make_ray, trace_strokes

DIRECTIONS = {"temporal": np.array([1.0, 0.0])}


def test_equivalent_calibre_pairs_widest_with_narrowest():
    outer, middle, inner = (0.88 * np.hypot(*pair) for pair in ((110, 60), (100, 70), (90, 80)))
    assert compute_equivalent_calibre([90, 60, 110, 80, 70, 100], 0.88) == pytest.approx(
        0.88 * np.hypot(0.88 * np.hypot(outer, inner), middle)
    )


def trace_radial_vessels(arteries, veins, heading=0):
    centre = np.array([300.0, 300.0])
    angles = heading + np.arange(14) * 360 / 14
    lines = [make_ray(make_ray(centre, angle, 50)[1], angle, 235) for angle in angles]
    trees = trace_strokes(
        600, list(zip(lines[::2], arteries, strict=False)), list(zip(lines[1::2], veins, strict=False))
    )
    return trees, OpticDisc(centre, 110, np.zeros((0, 2)), None, 1)


@pytest.mark.parametrize("heading", [0, 37])
@pytest.mark.parametrize("zone", ZONES[:2], ids=lambda zone: zone.title)
def test_measure_zone_is_within_2_percent(zone, heading):
    arteries, veins = [9, 5.5, 8, 7, 3, 6, 8.5], [12, 7, 4, 11, 9, 8, 10]
    trees, disc = trace_radial_vessels(arteries, veins, heading)
    values = measure_zone(trees, disc, zone, DIRECTIONS, np.ones((600, 600), bool))
    crae, crve = (
        compute_equivalent_calibre(sorted(arteries)[1:], 0.88),
        compute_equivalent_calibre(sorted(veins)[1:], 0.95),
    )
    assert [values[name + zone.suffix] for name in ("crae", "crve", "avr")] == pytest.approx(
        [crae, crve, crae / crve], rel=0.02
    )
    assert values[f"crae{zone.suffix}_vessels"] == 7


def test_measure_zone_requires_enough_vessels_and_visibility():
    trees, disc = trace_radial_vessels([8, 7, 6], [9] * 7)
    fov_mask = np.ones((600, 600), bool)
    values = measure_zone(trees, disc, ZONES[0], DIRECTIONS, fov_mask)
    assert "Fewer than 4 artery" in values["crae"].reason
    assert values["avr"] == values["crae"]
    assert values["crve"] > 0
    fov_mask[:, 280:] = False
    values = measure_zone(trees, disc, ZONES[0], DIRECTIONS, fov_mask)
    assert "Less than 50%" in values["crve"].reason
    assert values["zone_seen"] == pytest.approx(0.45, abs=0.02)


def test_measure_zone_extrapolates_to_six_vessels():
    widths = 9 * 0.93 ** np.arange(6)
    trees, disc = trace_radial_vessels(widths[:4], [9] * 7)
    values = measure_zone(trees, disc, ZONES[0], DIRECTIONS, np.ones((600, 600), bool))
    assert values["crae_vessels"] == 4
    assert values["crae"] == pytest.approx(compute_equivalent_calibre(widths, 0.88), rel=0.02)


def test_measure_zone_compensates_for_hidden_sector():
    veins = [13, 9, 6, 7, 8, 10, 12]
    trees, disc = trace_radial_vessels([], veins)
    visible_trees = [tree for tree in trees if tree.root.centreline.points[:, 0].min() > 175]
    fov_mask = np.ones((600, 600), bool)
    uncompensated = measure_zone(visible_trees, disc, ZONES[0], DIRECTIONS, fov_mask)["crve"]
    fov_mask[:, :240] = False
    compensated = measure_zone(visible_trees, disc, ZONES[0], DIRECTIONS, fov_mask)
    assert compensated["crve_vessels"] < 6
    assert compensated["crve"] == pytest.approx(
        uncompensated * np.exp(0.33 * (1 - compensated["zone_seen"])), rel=0.005
    )


@pytest.mark.parametrize(
    ("hidden_pixels", "directions"),
    [
        (np.s_[:200], DIRECTIONS),
        (np.s_[400:], DIRECTIONS),
        (np.s_[:, 400:], DIRECTIONS),
        (np.s_[:, :200], {}),
    ],
    ids=["superior", "inferior", "temporal", "unknown_side"],
)
def test_measure_zone_does_not_compensate_for_hidden_temporal_vessels(hidden_pixels, directions):
    disc = OpticDisc(np.array([300.0, 300.0]), 110, np.zeros((0, 2)), None, 1)
    fov_mask = np.ones((600, 600), bool)
    fov_mask[hidden_pixels] = False
    values = measure_zone([], disc, ZONES[0], directions, fov_mask)
    assert values["zone_seen"] > 0.7
    assert all("temporal side" in values[name].reason for name in ("crae", "crve", "avr"))


def test_width_of_blurred_vessel_scales_with_magnification():
    def measure_width(magnification):
        offsets = (np.arange(120) - 60) / magnification
        profile = ndtr((offsets + 4) / 2) - ndtr((offsets - 4) / 2)
        brightness = np.tile(120 - 40 * profile, (120, 1)).astype(np.float32)
        mask = np.tile(np.abs(offsets) < 3.5, (120, 1))
        graph = build_graph(brightness, mask, np.ones_like(brightness), np.zeros((0, 2)), magnification)
        return np.nanmedian(np.concatenate([segment.widths for segment in graph.segments])) / magnification

    # The masks are exactly 11 and 7 pixels wide.
    assert measure_width(11 / 7) == pytest.approx(measure_width(1.0), rel=0.01)
