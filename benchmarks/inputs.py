"""The input images of the speed benchmarks."""

from pathlib import Path

import cv2
import numpy as np
import skimage.data


def make_jpeg(side_px, angle=0, noise=0, overlay_count=0):
    """Return the sample image as a JPEG. `overlay_count` rotated copies make its vessels denser."""

    def rotate_sample(degrees):
        matrix = cv2.getRotationMatrix2D((705, 705), degrees, 1)
        return cv2.warpAffine(skimage.data.retina()[..., ::-1].astype(np.float32), matrix, (1411, 1411))

    pixels = rotate_sample(angle)
    for overlay in map(rotate_sample, 180 + 70 * np.arange(overlay_count)):
        pixels *= np.minimum(1, (overlay + 1) / (cv2.blur(overlay, (51, 51)) + 1))
    pixels = cv2.resize(pixels, (side_px, side_px))
    pixels += np.random.default_rng(0).normal(0, noise + 1.5, (side_px, side_px, 1)) * (pixels[..., 2:] > 20)
    return cv2.imencode(".jpg", pixels.clip(0, 255).astype(np.uint8))[1].tobytes()


def add_images_argument(parser):
    parser.add_argument(
        "image_paths", nargs="*", type=Path, metavar="IMAGE", help="default: the sample image"
    )


def read_images(paths):
    """Return the contents of the files at `paths` or, if there are none, the sample image at 2 megapixels."""
    return [path.read_bytes() for path in paths] or [make_jpeg(1414)]
