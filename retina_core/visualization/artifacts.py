"""Encoding of the masks, overlays and graph of an analysis as files."""

import cv2
import imagecodecs

from retina_core.state import PipelineState
from retina_core.trees.graphml import export_graphml
from retina_core.utils.typing import Array
from retina_core.visualization.layers import composite_layers, draw_activation_map, draw_layers
from retina_core.visualization.masks import WORKING_GRID, draw_masks
from retina_core.visualization.overlay import draw_overlay

__all__ = ["render_artifacts"]

JPEG_QUALITY = 90
PNG_COMPRESSION_LEVEL = 2


def render_artifacts(state: PipelineState, full_size: bool) -> dict[str, bytes]:
    """Render the artifacts of an analysis.

    Parameters
    ----------
    state : PipelineState
    full_size : bool
        If true, the masks have the input's resolution, and `trees.jpg` and `trees.graphml` are included.
        If false, the masks are on the working grid, and `preview.jpg` and its layers are included. The
        overlay is always on the working grid.

    Returns
    -------
    dict of str to bytes
        File contents by file name; empty for a rejected image.
    """
    if (retina := state.retina) is None:
        return {}
    grid_masks = draw_masks(state, WORKING_GRID)
    masks = draw_masks(state, retina.grid) if full_size else grid_masks
    layers = draw_layers(state, grid_masks)
    images = {f"{name}.png": mask for name, mask in masks.items()}
    images["overlay.jpg"] = draw_overlay(retina, state.anatomy, layers)
    if (disease := state.disease) and disease.diabetes_activation_map is not None:
        images["diabetes_evidence.jpg"] = draw_activation_map(retina, disease.diabetes_activation_map)
    files = {}
    if not full_size:
        images |= {"preview.jpg": retina.pixels} | {
            f"layer_{name}.png": layer for name, layer in layers.items()
        }
    elif vasculature := state.vasculature:
        images["trees.jpg"] = composite_layers(retina, [layers["trees"]])
        files["trees.graphml"] = export_graphml(vasculature.trees, retina.grid)
    return files | {name: _encode_image(name, image) for name, image in images.items()}


def _encode_image(name: str, image: Array) -> bytes:
    if name.endswith(".png"):
        # With its zlib-ng and no row filter, imagecodecs encodes a sparse mask 8 times faster than OpenCV.
        no_filter = imagecodecs.PNG.FILTER.NONE
        return bytes(imagecodecs.png_encode(image, level=PNG_COMPRESSION_LEVEL, filter=no_filter))
    bgr_image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr_image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
