"""Training of the published methods on synthetic fundus images."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from retina_cli.main import main
from retina_core.datasets.manifest import load_dataset
from retina_core.datasets.views import SampleView
from retina_core.evaluation.junction_metrics import compute_junction_f1
from retina_core.evaluation.metrics import compute_confusion, compute_dice
from retina_core.grouping.cooccurrence import MAX_DISTANCE_PX, load_learned_kernel
from retina_core.junctions.bicros import find_bicros
from retina_core.junctions.regression import find_by_regression
from retina_core.junctions.regression_features import FEATURE_COUNT, INPUT_COUNT
from retina_core.models.registry import load_model
from retina_core.training.networks.mlp import predict_features
from retina_core.training.tasks.regression import NEIGHBOUR_COUNT, JunctionRegressor
from retina_core.vessels.bimso import segment_bimso
from tests.support.datasets import SET_NAME, write_synthetic_dataset


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    return write_synthetic_dataset(tmp_path_factory.mktemp("dataset"))


@pytest.fixture(scope="module")
def held_out_view(dataset_directory):
    [sample] = load_dataset(dataset_directory, "test")
    return SampleView(sample, sample.load_grid_image())


def train_model(model_name, dataset_directory, output_directory):
    arguments = ["--data", str(dataset_directory), "--out", str(output_directory), "--steps", "150"]
    assert main(["train", model_name, *arguments]) == 0
    model = load_model(model_name, output_directory)
    assert model.card.trained_on == {SET_NAME: 1}
    return model


def test_bimso_segments_camera_absent_from_training(dataset_directory, held_out_view, tmp_path):
    model = train_model("bimso", dataset_directory, tmp_path)
    probability = segment_bimso(held_out_view.resampled, "slo", model)
    y_pred = held_out_view.grid_image.grid.image_to_input(probability) > 0.5
    assert compute_dice(compute_confusion(held_out_view.sample.load_mask("vessels"), y_pred)) > 0.85


@pytest.mark.parametrize(
    ("model_name", "detect_junctions"), [("bicros", find_bicros), ("regression", find_by_regression)]
)
def test_junction_model_detects_and_classifies_junctions(
    model_name, detect_junctions, dataset_directory, held_out_view, tmp_path
):
    model = train_model(model_name, dataset_directory, tmp_path)
    vessel_mask = held_out_view.sample.load_mask("vessels").astype(np.float32)
    vessel_probability = held_out_view.grid_image.grid.image_from_input(vessel_mask)
    detections = detect_junctions(held_out_view.resampled, model, vessel_probability)
    points, annotations = held_out_view.resampled.points_from_grid(detections.points), held_out_view.junctions
    assert compute_junction_f1([annotations], [points]) > 0.9
    detected_indices, true_indices = annotations.match_detections(points)
    y_pred = detections.crossing_probability[detected_indices] > 0.5
    assert np.mean(y_pred == annotations.is_crossing[true_indices]) > 0.9


def test_cooccurrence_kernel_favours_collinear_pairs(dataset_directory, tmp_path):
    model = train_model("cooccurrence", dataset_directory, tmp_path)
    [table] = load_learned_kernel(model).table
    assert table.sum() == pytest.approx(1, abs=1e-3)
    collinear = table[MAX_DISTANCE_PX, MAX_DISTANCE_PX + 10, 0]
    parallel = table[MAX_DISTANCE_PX + 10, MAX_DISTANCE_PX, 0]
    assert collinear > 10 * parallel
    assert model.card.settings["by_kind_error"] < model.card.settings["by_kind_uniform_error"]


def test_junction_regressor_matches_scikit_learn():
    rng = np.random.default_rng(0)
    rows = rng.normal(3, np.arange(1, FEATURE_COUNT + 2), (300, FEATURE_COUNT + 1))
    queries = rng.normal(3, 9, (40, INPUT_COUNT))
    reference = make_pipeline(StandardScaler(), KNeighborsRegressor(NEIGHBOUR_COUNT))
    reference.fit(rows[:, :-1], rows[:, -1])
    distances, _ = predict_features(JunctionRegressor(rows, np.zeros(1), 0.0), queries)
    assert distances == pytest.approx(reference.predict(queries[:, :FEATURE_COUNT]), abs=1e-3)
