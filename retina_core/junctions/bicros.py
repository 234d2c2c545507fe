"""BICROS: junctions from orientation scores, fused with those of a skeleton (thesis 3.2)."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from scipy.cluster.hierarchy import fclusterdata
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import expit

from retina_core.junctions.bicros_features import FEATURE_COUNT, JunctionScore
from retina_core.junctions.non_max_suppression import suppress_non_maxima
from retina_core.junctions.peaks import Junctions
from retina_core.junctions.templates import TEMPLATE_COLUMN_COUNT, Skeleton
from retina_core.lifting.resampling import ResampledImage, microns_to_pixels
from retina_core.models.registry import Model
from retina_core.utils.typing import Array
from retina_core.vessels.skeleton import clean_mask, trace_paths

# Larger when fused, to merge the two branch points that skeletonization produces at a crossing.
SUPPRESSION_RADIUS_MICRONS = {"alone": 150, "fused": 225}
MERGE_MICRONS = 200
CONSENSUS_MICRONS = 100
TYPE_VOTE_SIGMA_MICRONS = 100
TEMPLATE_MICRONS = (125, 225, 350)
INPUT_COUNT = FEATURE_COUNT + TEMPLATE_COLUMN_COUNT * len(TEMPLATE_MICRONS)

Branches = Literal["alone", "fused"]


@dataclass(frozen=True)
class JunctionCandidates:
    """The thesis's A ∪ C: score candidates and skeleton branch points, in resampled pixels."""

    points: Array
    features: Array
    """Score features, then skeleton templates (zero without a skeleton) for the junction type only."""
    on_skeleton: Array
    is_consensus: Array
    """A ∩ C: whether each point is a branch point within `CONSENSUS_MICRONS` of a score candidate."""

    @classmethod
    def from_image(cls, resampled: ResampledImage, vessel_probability: Array | None) -> JunctionCandidates:
        """Find the candidates and their features; without `vessel_probability`, those of the score only."""
        junction_score = JunctionScore.from_image(resampled)
        points = score_points = junction_score.find_candidates()
        templates = [np.zeros((len(points), INPUT_COUNT - FEATURE_COUNT))]
        if vessel_probability is not None:
            points = np.vstack(
                [
                    score_points,
                    _merge_nearby_points(resampled.points_from_grid(_find_branch_points(vessel_probability))),
                ]
            )
            skeleton = Skeleton.from_probability(resampled, vessel_probability)
            templates = [skeleton.compute_template(points, microns) for microns in TEMPLATE_MICRONS]
        on_skeleton = np.arange(len(points)) >= len(score_points)
        is_near_score_point = KDTree(score_points).query(points)[0] <= microns_to_pixels(CONSENSUS_MICRONS)
        features = np.hstack([junction_score.compute_features(points), *templates], dtype=np.float32)
        return cls(points, features, on_skeleton, on_skeleton & is_near_score_point)

    def select_indices(self, probability: Array, threshold: float, branches: Branches) -> Array:
        """Return the accepted candidates' indices: of A if "alone", else of A ∪ C plus A ∩ C (3.2.4)."""
        scores = probability + self.is_consensus if branches == "fused" else probability * ~self.on_skeleton
        return suppress_non_maxima(
            self.points, scores, microns_to_pixels(SUPPRESSION_RADIUS_MICRONS[branches]), threshold
        )


def find_bicros(
    resampled: ResampledImage, model: Model, vessel_probability: Array | None = None
) -> Junctions:
    """Detect junctions; without the grid's `vessel_probability`, run only the orientation-score branch."""
    candidates = JunctionCandidates.from_image(resampled, vessel_probability)
    logits = model.run(candidates.features)
    junction_probability, crossing_probability = (
        expit(logits[name][:, 0].astype(float)) for name in ("junction", "crossing")
    )
    branches: Branches = "alone" if vessel_probability is None else "fused"
    selected = candidates.select_indices(
        junction_probability, model.card.settings[f"threshold_{branches}"], branches
    )
    points = candidates.points[selected]
    # The junction type is a vote of nearby candidates, weighted by probability and distance.
    vote_weights = junction_probability * np.exp(
        -cdist(points, candidates.points, "sqeuclidean")
        / (2 * microns_to_pixels(TYPE_VOTE_SIGMA_MICRONS) ** 2)
    )
    return Junctions(
        resampled.points_to_grid(points),
        vote_weights @ crossing_probability / (vote_weights.sum(axis=1) + 1e-12),
    )


def _find_branch_points(vessel_probability: Array) -> Array:
    """Return the (x, y) of the skeleton nodes of degree three or more (thesis 3.2.3)."""
    mask = clean_mask(vessel_probability > 0.5)
    radius_map = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    end_pixels_by_node = defaultdict(list)
    for path in trace_paths(mask, radius_map, crossings=np.empty((0, 2))):
        end_pixels_by_node[path.start_node].append(path.pixels[0])
        end_pixels_by_node[path.end_node].append(path.pixels[-1])
    return np.array(
        [np.mean(end_pixels, axis=0) for end_pixels in end_pixels_by_node.values() if len(end_pixels) > 2]
    ).reshape(-1, 2)


def _merge_nearby_points(points: Array) -> Array:
    """Replace each cluster of points within `MERGE_MICRONS` of each other by its centroid."""
    if len(points) < 2:
        return points
    cluster_labels = fclusterdata(points, microns_to_pixels(MERGE_MICRONS), "distance", method="complete")
    return np.array([points[cluster_labels == label].mean(axis=0) for label in np.unique(cluster_labels)])
