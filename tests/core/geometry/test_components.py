import cv2
import numpy as np
import pytest

from retina_core.geometry.components import remove_short_components, remove_small_components


@pytest.mark.parametrize("density", [0, 0.1, 0.4, 0.6, 1])
def test_component_filters_match_opencv_statistics(density):
    mask = np.random.default_rng(0).random((60, 45)) < density
    for connectivity in (4, 8):
        _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=connectivity)
        expected = mask & (stats[labels, cv2.CC_STAT_AREA] >= 4)
        assert np.array_equal(remove_small_components(mask, 4, connectivity), expected)
    extents = np.hypot(stats[labels, cv2.CC_STAT_WIDTH], stats[labels, cv2.CC_STAT_HEIGHT])
    assert np.array_equal(remove_short_components(mask, 5), mask & (extents > 5))
