"""Grouping metrics on a constructed crossing."""

import numpy as np
import pytest

from retina_core.datasets.manifest import PointAnnotation
from retina_core.evaluation.patch_grouping import find_central_vessels, score_trees
from retina_core.evaluation.pooling import pool_metrics
from tests.support.datasets import make_sample, write_mask


@pytest.fixture
def crossing_sample(tmp_path):
    av_mask = np.zeros((101, 101, 3), bool)
    av_mask[50, :, 0] = av_mask[:, 50, 2] = True
    mask_paths = {"av": write_mask(tmp_path / "av.png", av_mask)}
    return make_sample(mask_paths=mask_paths, annotations=[PointAnnotation("crossing", 50, 50)])


@pytest.mark.parametrize(
    ("upper_vein_id", "lower_vein_id", "expected"),
    [
        pytest.param(2, 2, {"grouping_judged": 1, "grouping_crossings": 1}, id="separate"),
        pytest.param(1, 1, {"grouping_judged": 1, "grouping_crossings": 0}, id="merged"),
        pytest.param(2, 3, {"grouping_judged": 1, "grouping_crossings": 0}, id="split"),
        pytest.param(0, 0, {"grouping_judged": 0}, id="unsegmented"),
    ],
)
def test_score_trees_requires_one_tree_per_vessel(crossing_sample, upper_vein_id, lower_vein_id, expected):
    tree_ids = np.zeros((101, 101), np.uint16)
    tree_ids[:50, 50], tree_ids[50:, 50], tree_ids[50] = upper_vein_id, lower_vein_id, 1
    assert pool_metrics(score_trees(crossing_sample, tree_ids)) == expected | {"trees_connected": 1}


@pytest.mark.parametrize(("gap_px", "expected"), [(16, 1), (17, 0.75)])
def test_score_trees_bridges_gaps_up_to_limit(crossing_sample, gap_px, expected):
    tree_ids = np.zeros((101, 101), np.uint16)
    tree_ids[50, :30] = tree_ids[50, 30 + gap_px : 40 + gap_px] = 1
    assert pool_metrics(score_trees(crossing_sample, tree_ids))["trees_connected"] == expected


def test_find_central_vessels_excludes_peripheral_vessels():
    type_masks = np.zeros((2, 51, 51), bool)
    type_masks[0, 25] = type_masks[0, 5] = type_masks[1, 40] = True
    [vessel] = find_central_vessels(type_masks, type_masks)
    assert np.unique(np.argwhere(vessel)[:, 0]).tolist() == [25]
