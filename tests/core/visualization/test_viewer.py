import io
import json

import numpy as np
import pytest
from PIL import Image

from retina_core.state import PipelineState
from retina_core.visualization.viewer import MAX_EVIDENCE_ALPHA, render_viewer_artifacts
from tests.support.jobs import make_rejected_result
from tests.support.viewer import LESION_CENTRES, LESION_RGB, encode_input, make_lesion_state


@pytest.mark.parametrize(
    ("suffix", "aspect_ratio", "expected_size"),
    [(".jpg", 1, None), (".bmp", 1, (2600, 1800)), (".jpg", 1.1, (2600, 1980)), (".jpg", 0.8, (3250, 1800))],
)
def test_lesion_outlines_align_with_full_size_image(suffix, aspect_ratio, expected_size):
    state = make_lesion_state(aspect_ratio)
    content = encode_input(state, suffix)
    artifacts = render_viewer_artifacts(state, content)
    image = Image.open(io.BytesIO(artifacts.get("full_size.jpg", content)))
    assert (image.size if "full_size.jpg" in artifacts else None) == expected_size
    geometry = json.loads(artifacts["viewer.json"])
    assert [lesion["type"] for lesion in geometry["lesions"]] == list(LESION_CENTRES)
    bounds = geometry["bounds"]
    for lesion in geometry["lesions"]:
        # The viewer scales both axes by the width.
        offset = np.mean(lesion["points"], axis=0) - (bounds["x"], bounds["y"])
        assert image.getpixel(tuple(offset * image.width / bounds["width"])) == pytest.approx(
            LESION_RGB, abs=12
        )


def test_evidence_layer_is_transparent_where_logits_are_negative():
    state = make_lesion_state()
    layer = Image.open(io.BytesIO(render_viewer_artifacts(state, encode_input(state))["layer_evidence.png"]))
    alphas = [layer.getpixel(point)[3] for point in [(96, 32), (32, 32), (96, 96)]]
    assert alphas == [MAX_EVIDENCE_ALPHA, 0, 0]


def test_rejected_image_is_viewable_if_it_was_decoded():
    result = make_rejected_result("Wide-field.")
    assert render_viewer_artifacts(PipelineState(result), b"") == {}
    state = PipelineState(result, read_input_pixels=lambda: np.zeros((30, 40, 3), np.uint8))
    artifacts = render_viewer_artifacts(state, encode_input(state, ".tiff"))
    assert Image.open(io.BytesIO(artifacts["full_size.jpg"])).size == (40, 30)
