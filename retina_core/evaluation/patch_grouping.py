"""The correct detection rate of vessel grouping, in patches around annotated junctions (thesis 6.3.2)."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage
from skimage.morphology import skeletonize

from retina_core.datasets.manifest import Sample
from retina_core.datasets.views import SampleView
from retina_core.evaluation.mask_metrics import AV_CHANNELS
from retina_core.evaluation.pooling import PartialMetric, create_ratio
from retina_core.grouping.patch import PatchSource
from retina_core.grouping.perceptual import FOR_PICTURES
from retina_core.grouping.windows import Window
from retina_core.models.registry import ModelLoader
from retina_core.utils.typing import Array

PATCH_SIZE_PX = 51
CENTRE_SLICE = slice(PATCH_SIZE_PX // 2 - 3, PATCH_SIZE_PX // 2 + 4)
MIN_CENTRELINE_PIXELS = 10
# A patch with less of a vessel segmented is a segmentation error, and is excluded from the grouping metrics.
MIN_SEGMENTED_FRACTION = 0.5
MIN_GROUPED_FRACTION = 0.8
MAX_TREE_GAP_PX = 16


def score_trees(sample: Sample, tree_ids: Array) -> Iterator[PartialMetric]:
    """Yield the grouping metrics of the (H, W) label image `tree_ids`, in which 0 is background."""
    av_mask = sample.load_mask("av")
    type_masks = np.array([av_mask[..., channel] for channel in AV_CHANNELS.values()])
    for window, junction_type, vessels in _iterate_patches(type_masks, *sample.get_junctions()):
        patch = tree_ids[window.get_slices(tree_ids.shape)]
        is_segmented = _is_segmented(vessels, patch > 0)
        yield create_ratio("grouping_judged", is_segmented)
        if is_segmented:
            is_correct = is_grouped([patch[vessel & (patch > 0)] for vessel in vessels])
            yield create_ratio(f"grouping_{junction_type}s", is_correct)
    yield create_ratio("trees_connected", _count_connected_pixels(tree_ids), int(np.sum(tree_ids > 0)))


def score_spectral_methods(
    view: SampleView, source: PatchSource, load_model: ModelLoader
) -> Iterator[PartialMetric]:
    """Yield the correct detection rates and the mean clustering quality of each spectral method."""
    av_mask = view.sample.load_mask("av")
    type_masks = np.array(
        [view.compute_coverage(av_mask[..., channel]) > 0.3 for channel in AV_CHANNELS.values()]
    )
    junctions = view.junctions
    for window, junction_type, vessels in _iterate_patches(
        type_masks, junctions.points, junctions.is_crossing
    ):
        patch = source.patch(window)
        if not _is_segmented(vessels, patch.mask):
            continue
        for method_name, method in FOR_PICTURES.items():
            groups = method.group(patch.elements, load_model)
            label_image = patch.paint(groups.labels)
            is_correct = is_grouped([label_image[vessel & patch.mask] for vessel in vessels])
            yield create_ratio(f"patches_{method_name}_{junction_type}s", is_correct)
            yield create_ratio(f"patches_{method_name}_all", is_correct)
            yield create_ratio(f"patches_{method_name}_quality", groups.quality)


def find_central_vessels(type_masks: Array, centrelines: Array) -> list[Array]:
    """Return the centreline masks of the artery and the vein at a patch's centre, with their branches.

    Both arguments are (2, H, W) bool arrays. A patch that the image border truncates has no central vessels.
    """
    if type_masks.shape[1:] != (PATCH_SIZE_PX, PATCH_SIZE_PX):
        return []
    vessels = []
    for type_mask, centreline in zip(type_masks, centrelines, strict=True):
        components, _ = ndimage.label(type_mask, np.ones((3, 3)))
        if (central_labels := components[CENTRE_SLICE, CENTRE_SLICE]).any():
            vessels.append(centreline & (components == _get_mode(central_labels[central_labels > 0])))
    return vessels


def is_grouped(vessel_labels: Sequence[Array], min_fraction: float = MIN_GROUPED_FRACTION) -> bool:
    """Return whether each vessel has `min_fraction` of its labels in a distinct group. −1 is no group.

    >>> is_grouped([np.array([0, 0, 0, 0, 1]), np.array([1, 1])]), is_grouped([np.zeros(3, int)] * 2)
    (True, False)
    """
    modes = [_get_mode(labels[labels >= 0]) for labels in vessel_labels]
    return len(set(modes)) == len(modes) and all(
        np.mean(labels == mode) >= min_fraction for labels, mode in zip(vessel_labels, modes, strict=True)
    )


def _iterate_patches(
    type_masks: Array, points: Array, is_crossing: Array
) -> Iterator[tuple[Window, str, list[Array]]]:
    """Yield the window, type and central vessels of each junction that agrees with `type_masks`."""
    centrelines = np.array([skeletonize(type_mask) for type_mask in type_masks]) & ~type_masks[::-1]
    for (x, y), has_two_vessels in zip(points, is_crossing, strict=True):
        window = Window(x, y, PATCH_SIZE_PX)
        rows, columns = window.get_slices(type_masks.shape[1:])
        vessels = find_central_vessels(type_masks[:, rows, columns], centrelines[:, rows, columns])
        if len(vessels) == 1 + has_two_vessels and min(map(np.sum, vessels)) >= MIN_CENTRELINE_PIXELS:
            yield window, "crossing" if has_two_vessels else "bifurcation", vessels


def _is_segmented(vessels: Sequence[Array], mask: Array) -> bool:
    return all(mask[vessel].mean() >= MIN_SEGMENTED_FRACTION for vessel in vessels)


def _get_mode(labels: Array) -> int:
    return int(np.bincount(labels, minlength=1).argmax())


def _count_connected_pixels(tree_ids: Array) -> int:
    """Count the pixels in the largest component of each tree, bridging gaps of up to `MAX_TREE_GAP_PX`."""
    pixel_count = 0
    for tree_id, bounding_box in enumerate(ndimage.find_objects(tree_ids), start=1):
        if bounding_box is not None:
            tree_mask = tree_ids[bounding_box] == tree_id
            components, _ = ndimage.label(ndimage.maximum_filter(tree_mask, MAX_TREE_GAP_PX + 1))
            pixel_count += int(np.bincount(components[tree_mask]).max())
    return pixel_count
