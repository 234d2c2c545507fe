"""Tests of window placement around junctions."""

import numpy as np

from retina_core.grouping.windows import MAX_SIDE_PX, junction_windows


def test_junction_windows_cover_all_junctions_within_max_side():
    junctions = np.random.default_rng(0).uniform(0, 200, (60, 2))
    windows = junction_windows(junctions, smallest=31)
    assert len(windows) < 45
    assert max(window.side for window in windows) <= MAX_SIDE_PX
    assert all(
        any(np.abs(point - (window.x, window.y)).max() <= window.side / 2 for window in windows)
        for point in junctions
    )
    assert junction_windows(np.zeros((0, 2))) == []
