"""The artifacts of the grader's zooming viewer. Positions are fractions of the working grid's side."""

import json
from collections.abc import Iterator

import cv2
import numpy as np
import simplejpeg

from retina_core.disease.assessment import DiseaseAssessment
from retina_core.disease.lesions import LESION_TYPES
from retina_core.imaging.grid import GRID_SIZE, Grid, GridImage, resize_square
from retina_core.io.formats.base import detect_format
from retina_core.io.formats.jpeg import read_frame_header
from retina_core.state import PipelineState
from retina_core.utils.typing import Array
from retina_core.visualization.layers import find_lesion_outlines
from retina_core.visualization.palette import EVIDENCE_COLOUR, LEGEND

EVIDENCE_CLASS_NAME = "grade_2"
# The map is transparent at the first logit, and has the maximum alpha from the second. The scale is fixed,
# so that the strongest region of a healthy retina is not highlighted.
EVIDENCE_LOGIT_RANGE = (2, 9)
MAX_EVIDENCE_ALPHA = 150
EVIDENCE_STRIDE_PX = 8
FULL_SIZE_JPEG_QUALITY = 95
_BROWSER_JPEG_MARKERS = (0xC0, 0xC1, 0xC2)  # the Huffman-coded DCT processes


def render_viewer_artifacts(state: PipelineState, content: bytes) -> dict[str, bytes]:
    """Render what the viewer needs in addition to the preview and its layers.

    Parameters
    ----------
    state : PipelineState
    content : bytes
        The analysed file.

    Returns
    -------
    dict of str to bytes
        File contents by name; empty if the file could not be decoded. `viewer.json` has the `bounds` of the
        input and the `lesions` as outlines. `full_size.jpg` is omitted if a browser can display `content`.
        `layer_evidence.png` is the retinopathy classifier's activation map.
    """
    read_pixels, retina, disease = state.read_input_pixels, state.retina, state.disease
    if read_pixels is None:
        return {}
    geometry = {
        "bounds": _compute_input_bounds(retina.grid) if retina else None,
        "lesions": list(_iterate_lesion_outlines(disease)) if disease else [],
    }
    artifacts = {"viewer.json": json.dumps(geometry, separators=(",", ":")).encode()}
    aspect_ratio = retina.grid.aspect_ratio if retina else 1
    if aspect_ratio != 1 or not _is_browser_jpeg(content):
        artifacts["full_size.jpg"] = _encode_full_size(read_pixels(), aspect_ratio)
    if retina and disease and disease.features and disease.retinopathy:
        logits = disease.features.classifier_output.activation_maps[EVIDENCE_CLASS_NAME]
        artifacts["layer_evidence.png"] = _encode_evidence_layer(retina, logits)
    return artifacts


def _is_browser_jpeg(content: bytes) -> bool:
    if detect_format(content) != "jpeg":
        return False
    header = read_frame_header(content)
    return header.marker in _BROWSER_JPEG_MARKERS and header.precision == 8


def _compute_input_bounds(grid: Grid) -> dict[str, float]:
    (width, height), (input_height, input_width) = grid.size, grid.input_shape
    return {
        "x": -grid.left / width,
        "y": -grid.top / height,
        "width": input_width / width,
        "height": input_height / height,
    }


def _iterate_lesion_outlines(disease: DiseaseAssessment) -> Iterator[dict[str, object]]:
    """Yield the outlines by lesion type, and then by descending area."""
    for lesion_type, colour in zip(LESION_TYPES, LEGEND["lesions"].values(), strict=True):
        lesion_map = disease.lesion_maps.get(lesion_type)
        outlines = find_lesion_outlines(lesion_map.mask.view(np.uint8)) if lesion_map else []
        for outline in sorted(outlines, key=cv2.contourArea, reverse=True):
            points = ((outline[:, 0] + 0.5) / GRID_SIZE).round(4)
            yield {"type": lesion_type, "colour": colour, "points": points.tolist()}


def _encode_full_size(pixels: Array, aspect_ratio: float) -> bytes:
    """Encode `pixels` without chroma subsampling. A stretched image is enlarged along its shorter axis."""
    if aspect_ratio != 1:
        x_scale, y_scale = max(1, 1 / aspect_ratio), max(1, aspect_ratio)
        pixels = cv2.resize(pixels, None, fx=x_scale, fy=y_scale, interpolation=cv2.INTER_CUBIC)
    return bytes(
        simplejpeg.encode_jpeg(
            np.ascontiguousarray(pixels), FULL_SIZE_JPEG_QUALITY, "RGB", "444", fastdct=False
        )
    )


def _encode_evidence_layer(retina: GridImage, logits: Array) -> bytes:
    fov_mask = retina.fov_mask[::EVIDENCE_STRIDE_PX, ::EVIDENCE_STRIDE_PX]
    alpha = np.interp(resize_square(logits, len(fov_mask)), EVIDENCE_LOGIT_RANGE, (0, MAX_EVIDENCE_ALPHA))
    layer = np.empty((*fov_mask.shape, 4), np.uint8)
    layer[..., :3], layer[..., 3] = EVIDENCE_COLOUR[::-1], alpha * fov_mask
    return cv2.imencode(".png", layer)[1].tobytes()
