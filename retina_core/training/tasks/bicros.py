"""Training of the two BICROS classifiers: junction or background, and crossing or bifurcation."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
from scipy.special import expit
from torch import Tensor, nn

from retina_core.datasets.manifest import Sample
from retina_core.datasets.views import JunctionAnnotations, iterate_zoomed_views
from retina_core.evaluation.junction_metrics import compute_junction_f1
from retina_core.exceptions import InputError
from retina_core.geometry.curves import sample_nearest
from retina_core.junctions.bicros import INPUT_COUNT, Branches, JunctionCandidates
from retina_core.junctions.bicros_features import FEATURE_COUNT
from retina_core.models.card import ModelDescription
from retina_core.models.registry import load_model
from retina_core.training.losses import compute_masked_cross_entropy
from retina_core.training.networks.mlp import Perceptron, Standardize, predict_features
from retina_core.training.tasks.base import TrainingTask
from retina_core.utils.typing import Array
from retina_core.vessels.segmentation import predict_vessel_maps

HIDDEN_FEATURES = 66
CANDIDATES_PER_EXAMPLE = 512
# Without dropout, the network overfits the few thousand annotated junctions.
DROPOUT_PROBABILITY = 0.15
# Zeroing the skeleton features trains the type classifier for the orientation-score branch alone.
SKELETON_DROPOUT_PROBABILITY = 0.25


class BicrosNetwork(nn.Module):
    """Two perceptrons, whose input is standardized by the statistics of the training `features`."""

    def __init__(self, features: Array) -> None:
        super().__init__()
        self.preprocess = nn.Sequential(Standardize(features), nn.Dropout(DROPOUT_PROBABILITY))
        self.junction = Perceptron(FEATURE_COUNT, HIDDEN_FEATURES, 1)
        self.crossing = Perceptron(INPUT_COUNT, HIDDEN_FEATURES, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the junction and crossing logits."""
        standardized = self.preprocess(features)
        return self.junction(standardized[..., :FEATURE_COUNT]), self.crossing(standardized)


class BicrosTask(TrainingTask):
    """Trains `BicrosNetwork` on the junction candidates of each image, at several scales."""

    description = ModelDescription(
        purpose="Detects and classifies junctions from the orientation score at candidate points (BICROS).",
        inputs={
            "features": f"(candidates, {INPUT_COUNT}): {FEATURE_COUNT} of the single-sided score, "
            "then the skeleton's"
        },
        outputs={
            "junction": "logit that a candidate is a junction",
            "crossing": "logit that a junction is a crossing",
        },
        limits="Misses branches too faint for the score's threshold, and calls such crossings bifurcations.",
    )
    learning_rate = 3e-3
    batch_size = 1
    input_shape = (None, INPUT_COUNT)

    def __init__(self, samples: Sequence[Sample], models_directory: Path) -> None:
        # The unzoomed view of each image, on which the thresholds are selected.
        self.candidates: list[JunctionCandidates] = []
        self.annotations: list[JunctionAnnotations] = []
        tables = []
        for sample in samples:
            grid_image = sample.load_grid_image()
            vessel_probability = predict_vessel_maps(
                grid_image, load_model("vessels", models_directory)
            ).vessel
            for view in iterate_zoomed_views(sample, grid_image):
                candidates = JunctionCandidates.from_image(view.resampled, vessel_probability)
                tables.append(_label_candidates(candidates, view.junctions))
                if view.zoom == 1:
                    self.candidates.append(candidates)
                    self.annotations.append(view.junctions)
        self.table = np.vstack(tables)
        if not self.table[:, -2].any():
            raise InputError("No candidate lies near an annotated junction. Check x and y in points.csv.")
        self.network = BicrosNetwork(self.table[:, :INPUT_COUNT])

    @staticmethod
    def has_labels(sample: Sample) -> bool:
        """Return whether `sample` has annotated bifurcations and crossings."""
        return sample.has_junctions

    def sample_example(self, rng: np.random.Generator) -> dict[str, Array]:
        """Return the features and targets of `CANDIDATES_PER_EXAMPLE` random candidates."""
        rows = self.table[rng.integers(len(self.table), size=CANDIDATES_PER_EXAMPLE)]
        rows[rng.random(len(rows)) < SKELETON_DROPOUT_PROBABILITY, FEATURE_COUNT:INPUT_COUNT] = 0
        return {"input": rows[:, :INPUT_COUNT], "junction": rows[:, -2:-1], "crossing": rows[:, -1:]}

    def compute_loss(self, outputs: Sequence[Tensor], batch: dict[str, Tensor]) -> Tensor:
        """Return the detection loss plus the type loss of the true junctions."""
        junction, crossing = outputs
        detection_loss = nn.functional.binary_cross_entropy_with_logits(junction, batch["junction"])
        return detection_loss + compute_masked_cross_entropy(crossing, batch["crossing"], batch["junction"])

    def get_settings(self, network: nn.Module) -> dict[str, float]:
        """Return the probability threshold that maximizes F1 for each value of `Branches`."""
        probabilities = [
            expit(predict_features(network, candidates.features)[0][:, 0]) for candidates in self.candidates
        ]

        def compute_f1(branches: Branches, threshold: float) -> float:
            detections = [
                candidates.points[candidates.select_indices(probability, threshold, branches)]
                for candidates, probability in zip(self.candidates, probabilities, strict=True)
            ]
            return compute_junction_f1(self.annotations, detections)

        thresholds = [step / 20 for step in range(2, 19)]
        return {
            f"threshold_{branches}": max(thresholds, key=partial(compute_f1, branches))
            for branches in get_args(Branches)
        }


def _label_candidates(candidates: JunctionCandidates, annotations: JunctionAnnotations) -> Array:
    """Return a row for each candidate in the labelled region: its features, is junction, is crossing."""
    labels = np.zeros((len(candidates.points), 2), np.float32)
    # The two branches are matched separately, since each may detect the same junction.
    for branch_indices in (np.flatnonzero(candidates.on_skeleton), np.flatnonzero(~candidates.on_skeleton)):
        detected_indices, true_indices = annotations.match_detections(candidates.points[branch_indices])
        labels[branch_indices[detected_indices], 0] = 1
        labels[branch_indices[detected_indices], 1] = annotations.is_crossing[true_indices]
    is_labelled = sample_nearest(annotations.labelled_mask, candidates.points)
    return np.asarray(np.hstack([candidates.features, labels])[is_labelled])
