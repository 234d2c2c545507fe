"""Segmentation metrics, on the pixels of the input image."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy import ndimage

from retina_core.datasets.manifest import MASK_NAMES, Sample
from retina_core.evaluation import metrics
from retina_core.evaluation.pooling import MetricCounts, PartialMetric, create_ratio
from retina_core.utils.typing import Array

AV_CHANNELS = {"artery": 0, "vein": 2}
UNKNOWN_CHANNEL = 1
# An exudate is matched if the other mask covers more than this fraction of it (thesis 7.3).
EXUDATE_OVERLAP_THRESHOLD = 0.2


def score_masks(
    sample: Sample, predicted_masks: Mapping[str, Array], shape: tuple[int, int]
) -> Iterator[PartialMetric]:
    """Yield the metrics of each labelled mask. A mask that is not in `predicted_masks` counts as empty."""
    labelled_mask = sample.get_labelled_mask(shape)
    for name in filter(sample.has_mask, MASK_NAMES):
        y_true = sample.load_mask(name)
        y_pred = predicted_masks[name] > 0 if name in predicted_masks else np.zeros_like(y_true)
        if name == "av":
            yield from _score_artery_vein(y_true[labelled_mask], y_pred[labelled_mask])
        else:
            yield _create_dice(f"{name}_dice", y_true[labelled_mask], y_pred[labelled_mask])
        if name == "exudates":
            yield _score_exudate_components(y_true, y_pred)


def score_vessel_probability(sample: Sample, probability: Array, fov_mask: Array) -> Iterator[PartialMetric]:
    """Yield the MCC and AUC of the (H, W) vessel `probability` inside `fov_mask`."""
    scored_mask = fov_mask & sample.get_labelled_mask(fov_mask.shape)
    y_true, y_score = sample.load_mask("vessels")[scored_mask], probability[scored_mask]
    yield MetricCounts("vessels_mcc", metrics.compute_mcc, metrics.compute_confusion(y_true, y_score > 0.5))
    histograms = metrics.compute_score_histograms(y_true, y_score)
    yield MetricCounts("vessels_auc", metrics.compute_histogram_auc, histograms)


def _create_dice(name: str, y_true: Array, y_pred: Array) -> MetricCounts:
    return MetricCounts(name, metrics.compute_dice, metrics.compute_confusion(y_true, y_pred))


def _score_artery_vein(y_true: Array, y_pred: Array) -> Iterator[PartialMetric]:
    """Score (N, 3) pixels. A prediction on a vessel of unknown type is no false positive."""
    is_known = ~y_true[:, UNKNOWN_CHANNEL]
    dice_metrics = [
        _create_dice(f"{vessel_type}_dice", y_true[:, channel], y_pred[:, channel] & is_known)
        for vessel_type, channel in AV_CHANNELS.items()
    ]
    yield from dice_metrics
    yield MetricCounts("av_dice", _compute_mean_dice, np.array([metric.counts for metric in dice_metrics]))
    artery, vein = AV_CHANNELS.values()
    has_one_type = (y_true[:, artery] != y_true[:, vein]) & (y_pred[:, artery] != y_pred[:, vein])
    is_correct = y_true[has_one_type, artery] == y_pred[has_one_type, artery]
    yield create_ratio("av_accuracy", is_correct.sum(), len(is_correct))


def _compute_mean_dice(confusions: Array) -> float:
    return float(np.mean([metrics.compute_dice(confusion) for confusion in confusions]))


def _score_exudate_components(y_true: Array, y_pred: Array) -> MetricCounts:
    """Return the exudate-level F1, in which every pixel of a matched component is a true positive."""
    true_positives = y_true & y_pred
    true_positives |= _select_matched_components(y_true, y_pred) | _select_matched_components(y_pred, y_true)
    return _create_dice("exudate_f1", y_true | true_positives, y_pred | true_positives)


def _select_matched_components(mask: Array, reference_mask: Array) -> Array:
    components, component_count = ndimage.label(mask, np.ones((3, 3)))
    areas = np.bincount(components[mask], minlength=component_count + 1)
    overlaps = np.bincount(components[mask & reference_mask], minlength=component_count + 1)
    return np.asarray((overlaps / np.maximum(areas, 1) > EXUDATE_OVERLAP_THRESHOLD)[components])
