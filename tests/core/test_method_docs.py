"""Tests that run the Python examples in the manual pages of the published methods."""

import re
from pathlib import Path

import cv2
import numpy as np
import skimage.data

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def run_python_blocks(page_name):
    """Execute the page's Python code blocks, and return the variables that they define."""
    page = (DOCS_DIRECTORY / page_name).read_text(encoding="utf-8")
    variables = {}
    for block in re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        exec(compile(block, page_name, "exec"), variables)
    return variables


def test_methods_example_returns_image_sized_arrays():
    variables = run_python_blocks("methods.md")
    expected_shape = variables["green"].shape
    assert variables["enhanced"].shape == variables["ridges"].shape == expected_shape
    assert variables["layers"].shape == variables["heights"].shape == (2, *expected_shape)


def test_patch_grouping_example_labels_vessel_pixels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite(
        "left.jpg", cv2.resize(skimage.data.retina()[..., ::-1], (700, 700), interpolation=cv2.INTER_AREA)
    )
    variables = run_python_blocks("patch-grouping.md")
    label_image, mask = variables["label_image"], variables["patch"].mask
    assert label_image.max() + 1 == variables["groups"].count > 0
    assert np.all(label_image[~mask] == -1)
