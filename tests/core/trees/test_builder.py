"""Tests of tree building on synthetic vessels."""

import io

import cv2
import networkx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retina_core.anatomy.disc import OpticDisc
from retina_core.biomarkers.bifurcations import measure_bifurcations
from retina_core.trees.graphml import export_graphml
from retina_core.vessels.graph import build_graph
from retina_core.visualization.masks import WORKING_GRID
from tests.support.vessel_phantoms import build_phantom_trees, make_ray, render_strokes, trace_strokes

KERNELS = ["5d", "4d", "statistical"]
CENTRE = np.array([160.0, 160.0])


def find_tree_at(trees, point):
    def compute_distance(tree):
        return min(np.hypot(*(branch.centreline.points - point).T).min() for branch in tree.parents)

    nearest = min(trees, key=compute_distance)
    assert compute_distance(nearest) < 6
    return nearest


def make_centred_line(degrees):
    return np.array([make_ray(CENTRE, degrees + 180, 140)[1], make_ray(CENTRE, degrees, 140)[1]])


def assert_separate_trees(trees, first_vessel, second_vessel):
    assert len(trees) == 2
    assert find_tree_at(trees, first_vessel[0]) is find_tree_at(trees, first_vessel[-1])
    assert find_tree_at(trees, second_vessel[0]) is find_tree_at(trees, second_vessel[-1])
    assert find_tree_at(trees, first_vessel[0]) is not find_tree_at(trees, second_vessel[0])


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("angle", [20, 35, 60, 90])
def test_build_trees_separates_crossing_arteries(angle, kernel):
    first_vessel, second_vessel = make_centred_line(12), make_centred_line(12 + angle)
    assert_separate_trees(
        trace_strokes(320, [(first_vessel, 7), (second_vessel, 6)], kernel=kernel),
        first_vessel,
        second_vessel,
    )


@pytest.mark.parametrize("kernel", KERNELS)
def test_build_trees_separates_touching_arteries(kernel):
    x = np.linspace(-140, 140, 200)
    first_vessel, second_vessel = (CENTRE + np.column_stack([x, sign * (3 + x**2 / 250)]) for sign in (-1, 1))
    assert_separate_trees(
        trace_strokes(320, [(first_vessel, 9), (second_vessel, 5)], kernel=kernel),
        first_vessel,
        second_vessel,
    )


def test_build_trees_never_merges_two_trees_rooted_at_disc():
    disc = OpticDisc(np.array([30.0, 160.0]), 70, np.zeros((0, 2)), None, 1)
    upper, lower = np.array([[35, 140], [300, 90]]), np.array([[35, 180], [300, 230]])
    connector = np.array([upper.mean(axis=0), lower.mean(axis=0)])
    trees = trace_strokes(320, [(upper, 8), (lower, 8), (connector, 4)], disc=disc)
    assert_separate_trees(trees, upper, lower)
    assert all(tree.from_disc and tree.root.centreline.points[0, 0] < 45 for tree in trees)


@pytest.mark.parametrize("kernel", KERNELS)
def test_build_trees_bridges_gap_but_not_to_parallel_vessel(kernel):
    fragments = [np.array([[20, 100], [150, 100]]), np.array([[172, 100], [300, 100]])]
    neighbour = np.array([[165, 125], [300, 125]])
    trees = trace_strokes(320, [(fragment, 5) for fragment in (*fragments, neighbour)], kernel=kernel)
    assert_separate_trees(trees, np.vstack(fragments), neighbour)


def test_build_trees_attaches_branch_only_to_same_vessel_type():
    trunk, branch = np.array([[20, 100], [300, 100]]), np.array([[160, 114], [220, 220]])
    (tree,) = trace_strokes(320, [(trunk, 9), (branch, 4)])
    assert sorted(tree.orders.values()) == [1, 1, 2]
    assert len(trace_strokes(320, [(trunk, 9)], [(branch, 4)])) == 2


def test_build_trees_propagates_confident_type_and_leaves_uncertain_tree_unlabelled():
    confident, uncertain = np.array([[10, 100], [310, 100]]), np.array([[10, 280], [310, 280]])
    crossing_veins = [np.array([[x, 20], [x, 200]]) for x in (130, 190)]
    coverage = render_strokes(
        320, [(centreline, 7) for centreline in (confident, uncertain, *crossing_veins)]
    )
    logits = np.full_like(coverage, -4)
    logits[90:110], logits[90:110, 130:190], logits[250:] = 4, -0.7, 0.05
    trees = build_phantom_trees(
        build_graph(120 - 40 * coverage, coverage > 0.5, logits, np.zeros((0, 2))), coverage
    )
    assert find_tree_at(trees, (160, 100)) is find_tree_at(trees, (20, 100))
    assert [find_tree_at(trees, point).vessel_type for point in ((160, 100), (130, 30), (160, 280))] == [
        "artery",
        "vein",
        None,
    ]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 10**6), st.floats(0.8, 5), st.booleans())
def test_build_trees_returns_rooted_forest_for_any_mask(seed, noise_sigma, with_disc):
    rng = np.random.default_rng(seed)
    noise, logits = (
        cv2.GaussianBlur(rng.standard_normal((128, 128), np.float32), (0, 0), sigma)
        for sigma in (noise_sigma, 9)
    )
    mask = np.abs(noise) < 0.4 * noise.std()
    disc = OpticDisc(np.array([64.0, 64.0]), 40, np.zeros((0, 2)), None, 1) if with_disc else None
    graph = build_graph(np.float32(120) - np.float32(40) * mask, mask, 100 * logits, np.array([[40.0, 40.0]]))
    trees = build_phantom_trees(graph, mask.astype(np.float32), disc)

    forest = networkx.read_graphml(io.BytesIO(export_graphml(trees, WORKING_GRID)))
    assert networkx.is_branching(forest)
    assert networkx.number_weakly_connected_components(forest) == len(trees)
    for tree in trees:
        assert all(np.isfinite(vessel.points).all() for vessel in tree.vessels)
        for branch in tree.parents:
            assert all(
                np.hypot(*(child.centreline.points[0] - branch.centreline.points[-1])) < 45
                for child in branch.children
            )
    tips = np.array([branch.centreline.points[-1] for tree in trees for branch in tree.parents])
    assert all(bifurcation.d1 >= bifurcation.d2 > 0 for bifurcation in measure_bifurcations(trees, tips))
