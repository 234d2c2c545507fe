"""Closed-form fitting of the kNN regressor and the linear discriminant of junction location regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import KDTree
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from retina_core.datasets.manifest import Sample
from retina_core.datasets.views import ZOOM_FACTORS, JunctionAnnotations, iterate_zoomed_views
from retina_core.evaluation.junction_metrics import compute_junction_f1
from retina_core.exceptions import InputError
from retina_core.geometry.curves import sample_nearest
from retina_core.junctions.regression import JUNCTION_TYPE_RADIUS_MICRONS, find_local_minima
from retina_core.junctions.regression_features import (
    FEATURE_COUNT,
    INPUT_COUNT,
    TEMPLATE_FEATURE_COUNT,
    CentrelinePixels,
)
from retina_core.lifting.resampling import MICRONS_PER_PIXEL
from retina_core.models.card import ModelDescription
from retina_core.models.registry import load_model
from retina_core.training.networks.mlp import Standardize, predict_features
from retina_core.training.tasks.base import Estimator
from retina_core.utils.typing import Array
from retina_core.vessels.segmentation import predict_vessel_maps

NEIGHBOUR_COUNT = 25
MAX_DISTANCE_MICRONS = 150
RANDOM_PIXELS_PER_IMAGE = 200
# The query time and the file size are both proportional to this.
MAX_STORED_ROWS = 12_000
DISCRIMINANT_RADIUS_MICRONS = 75


def expand_type_features(inputs: Tensor) -> Tensor:
    """Append the pairwise products of the arm features, since "four collinear arms" is not linear in them."""
    arms = torch.cat([inputs[:, :TEMPLATE_FEATURE_COUNT], inputs[:, FEATURE_COUNT:]], dim=1)
    return torch.cat([inputs, (arms[:, :, None] * arms[:, None, :]).flatten(1)], dim=1)


class JunctionRegressor(nn.Module):
    """A graph that stores the kNN's training rows and the discriminant's `weights` and `bias` in ONNX.

    Each of `rows` holds a pixel's features, then its distance to the nearest junction.
    """

    def __init__(self, rows: Array, weights: Array, bias: float) -> None:
        super().__init__()
        self.standardize = Standardize(rows[:, :FEATURE_COUNT])
        self.stored_features = nn.Buffer(
            self.standardize(torch.tensor(rows[:, :FEATURE_COUNT], dtype=torch.float32))
        )
        self.distances = nn.Buffer(torch.tensor(rows[:, -1], dtype=torch.float32))
        self.weights = nn.Buffer(torch.tensor(weights, dtype=torch.float32))
        self.bias = bias

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the distances to the nearest junction, and the crossing logits."""
        # |q − s|² = |q|² − 2 q·s + |s|², and the first term does not change the order.
        queries = self.standardize(inputs[:, :FEATURE_COUNT])
        similarities = nn.functional.linear(
            queries, self.stored_features, -self.stored_features.square().sum(dim=1) / 2
        )
        neighbour_indices = similarities.topk(NEIGHBOUR_COUNT, sorted=False).indices
        crossing_logits = (expand_type_features(inputs) * self.weights).sum(dim=1) + self.bias
        return self.distances[neighbour_indices].mean(dim=1), crossing_logits


@dataclass(frozen=True)
class _AnnotatedCentrelines:
    patient_key: str
    pixels: CentrelinePixels
    annotations: JunctionAnnotations

    def find_nearest_junctions(self) -> tuple[Array, Array]:
        """Return each pixel's distance to the nearest annotated junction in micrometres, and its index."""
        distances_px, junction_indices = KDTree(self.annotations.points).query(self.pixels.points)
        return distances_px * MICRONS_PER_PIXEL, junction_indices


class RegressionEstimator(Estimator):
    """Fits `JunctionRegressor` to the centreline pixels of each image, at several scales."""

    description = ModelDescription(
        purpose="Estimates a centreline pixel's distance to a junction by kNN, and the junction type by LDA.",
        inputs={
            "features": f"(pixels, {INPUT_COUNT}): {FEATURE_COUNT} features, then summaries for the type"
        },
        outputs={
            "distance": f"micrometres to the nearest junction, at most {MAX_DISTANCE_MICRONS}",
            "crossing": "logit that a junction here is a crossing",
        },
        limits="Works only on the segmentation. A crossing that has lost an arm is called a bifurcation.",
    )
    input_shape = (None, INPUT_COUNT)

    def __init__(self, samples: Sequence[Sample], models_directory: Path) -> None:
        images = []
        for sample in samples:
            grid_image = sample.load_grid_image()
            vessel_probability = predict_vessel_maps(
                grid_image, load_model("vessels", models_directory)
            ).vessel
            for view in iterate_zoomed_views(sample, grid_image):
                pixels = CentrelinePixels.from_image(view.resampled, vessel_probability)
                images.append(_AnnotatedCentrelines(sample.patient_key, pixels, view.junctions))
        self.rng = np.random.default_rng(torch.initial_seed())
        self.discriminant = _fit_discriminant(images)
        self.tables = [(image.patient_key, _sample_distance_rows(self.rng, image)) for image in images]
        self.unzoomed_images = images[:: len(ZOOM_FACTORS)]
        self.network = self._build_regressor()

    @staticmethod
    def has_labels(sample: Sample) -> bool:
        """Return whether `sample` has annotated bifurcations and crossings."""
        return sample.has_junctions

    def get_settings(self, network: nn.Module) -> dict[str, float]:
        """Return the distance threshold that maximizes the leave-one-patient-out F1."""
        predicted_distances = []
        for image in self.unzoomed_images:
            regressor = self._build_regressor(excluded_patient_key=image.patient_key)
            batches = [predict_features(regressor, batch)[0] for batch in image.pixels.iterate_batches()]
            predicted_distances.append(np.concatenate(batches))

        def compute_f1(threshold: int) -> float:
            detections = [
                image.pixels.points[find_local_minima(image.pixels, distances, threshold)]
                for image, distances in zip(self.unzoomed_images, predicted_distances, strict=True)
            ]
            return compute_junction_f1([image.annotations for image in self.unzoomed_images], detections)

        return {"threshold_microns": max(range(60, 125, 5), key=compute_f1)}

    def _build_regressor(self, excluded_patient_key: str | None = None) -> JunctionRegressor:
        """Build a regressor from a random subset of the rows. The only patient is never excluded."""
        tables = [table for patient_key, table in self.tables if patient_key != excluded_patient_key]
        rows = np.vstack(tables or [table for _, table in self.tables])
        return JunctionRegressor(rows[self.rng.permutation(len(rows))[:MAX_STORED_ROWS]], *self.discriminant)


def _sample_distance_rows(rng: np.random.Generator, image: _AnnotatedCentrelines) -> Array:
    """Return kNN rows for every pixel near a junction and for some random pixels, as in the paper."""
    distances, _ = image.find_nearest_junctions()
    is_selected = distances <= MAX_DISTANCE_MICRONS
    is_selected[rng.permutation(len(is_selected))[:RANDOM_PIXELS_PER_IMAGE]] = True
    is_selected &= sample_nearest(image.annotations.labelled_mask, image.pixels.points)
    targets = distances[is_selected].clip(max=MAX_DISTANCE_MICRONS)
    return np.column_stack([image.pixels.features[is_selected, :FEATURE_COUNT], targets])


def _fit_discriminant(images: Sequence[_AnnotatedCentrelines]) -> tuple[Array, float]:
    """Return the weights and bias, fitted to local feature means because inference averages likewise."""
    tables, labels = [], []
    for image in images:
        distances, junction_indices = image.find_nearest_junctions()
        pixel_indices = np.flatnonzero(distances < DISCRIMINANT_RADIUS_MICRONS)[::3]
        features = expand_type_features(torch.from_numpy(image.pixels.features)).numpy()
        points = image.pixels.points[pixel_indices]
        local_means = image.pixels.pool_neighbourhood(features, points, JUNCTION_TYPE_RADIUS_MICRONS)
        tables.append(local_means.astype(np.float32))
        labels.append(image.annotations.is_crossing[junction_indices[pixel_indices]])
    table, is_crossing = np.vstack(tables), np.concatenate(labels)
    bifurcation_count, crossing_count = np.bincount(is_crossing, minlength=2)
    if min(bifurcation_count, crossing_count) < NEIGHBOUR_COUNT:
        raise InputError(
            f"The annotated bifurcations and crossings give {bifurcation_count} and {crossing_count} "
            f"centreline pixels, but each needs {NEIGHBOUR_COUNT}. Check points.csv."
        )
    scaler = StandardScaler().fit(table)
    discriminant = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=1e-3)
    discriminant.fit(scaler.transform(table), is_crossing)
    weights = discriminant.coef_[0] / scaler.scale_
    return weights, float(discriminant.intercept_[0] - weights @ scaler.mean_)
