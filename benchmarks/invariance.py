"""Measure the change in biomarkers when an image is compressed, downscaled, tinted or rotated.

python benchmarks/invariance.py IMAGE...

Prints the median change in percent. Use images of at least 700 pixels, which stay gradable at 60% size.
"""

import sys
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

import retina_core
from retina_core.biomarkers.catalogue import MAIN_BIOMARKERS
from retina_core.io.pixels import read_pixels
from retina_core.utils.threads import set_thread_count

RED_CAST_GAINS = np.array([1.2, 0.85, 0.7])


def encode_image(pixels, suffix=".png", *encoder_parameters):
    return cv2.imencode(suffix, pixels[..., ::-1], encoder_parameters)[1].tobytes()


def rotate_image(pixels):
    height, width = pixels.shape[:2]
    side_px = round(np.hypot(height, width))
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 37, 1)
    matrix[:, 2] += (side_px - width) / 2, (side_px - height) / 2
    return cv2.warpAffine(pixels, matrix, (side_px, side_px), flags=cv2.INTER_CUBIC)


TRANSFORMS = {
    "JPEG 75": lambda pixels: encode_image(pixels, ".jpg", cv2.IMWRITE_JPEG_QUALITY, 75),
    "WebP 85": lambda pixels: encode_image(pixels, ".webp", cv2.IMWRITE_WEBP_QUALITY, 85),
    "60% size": lambda pixels: encode_image(
        cv2.resize(pixels, None, fx=0.6, fy=0.6, interpolation=cv2.INTER_AREA)
    ),
    "Red cast": lambda pixels: encode_image((pixels * RED_CAST_GAINS).clip(0, 255).round().astype(np.uint8)),
    "Rotated 37°": lambda pixels: encode_image(rotate_image(pixels)),
}


def main(paths):
    set_thread_count(1)
    relative_changes = defaultdict(list)
    for path in paths:
        pixels = read_pixels(Path(path).read_bytes())
        if not (baseline := retina_core.analyze(path).biomarkers):
            continue
        for transform_name, transform in TRANSFORMS.items():
            transformed = retina_core.analyze(transform(pixels)).biomarkers or {}
            for name in filter(baseline.get, MAIN_BIOMARKERS):
                # A missing value counts as a change of 100%.
                relative_changes[name, transform_name].append(
                    abs((transformed.get(name) or 0) / baseline[name] - 1)
                )
    print(f"| Biomarker | {' | '.join(TRANSFORMS)} |\n|---|{'---|' * len(TRANSFORMS)}")
    for name in MAIN_BIOMARKERS:
        cells = (
            f"{100 * np.median(relative_changes[name, transform_name]):.1f}" for transform_name in TRANSFORMS
        )
        print(f"| `{name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
