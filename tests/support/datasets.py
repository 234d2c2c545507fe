"""Dataset directories and samples whose labels are known by construction."""

import csv
from pathlib import Path

import cv2
import numpy as np
import skimage.data

from retina_core.datasets.manifest import Sample
from retina_core.result import Result
from tests.support.images import encode_png
from tests.support.synthetic_fundus import SIZE, draw_synthetic_fundus

SET_NAME = "synthetic"


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def make_sample(**fields):
    return Sample(**{"set_name": SET_NAME, "image_id": "1", "path": Path("image.png")} | fields)


def make_result(status="analysed", **fields):
    return Result.model_construct(status=status, **fields)


def write_mask(path, mask):
    path.write_bytes(encode_png(mask.astype(np.uint8) * 255))
    return path


def render_on_retina(vessel_mask):
    """Draw `vessel_mask` on a retina with its vessels removed, so that the analysis accepts the image."""
    retina = cv2.resize(skimage.data.retina(), vessel_mask.shape, interpolation=cv2.INTER_AREA)
    transmittance = 1 - 0.25 * cv2.GaussianBlur(vessel_mask.astype(np.float32), (0, 0), 0.8)
    return (cv2.medianBlur(retina, 31) * transmittance[..., None]).astype(np.uint8)


def write_synthetic_dataset(directory):
    """Write one synthetic fundus for each split. Every vessel is labelled as an artery."""
    manifest_rows, point_rows = [], []
    distance_to_centre = np.hypot(*(np.indices((SIZE, SIZE)) - SIZE / 2))
    for seed, split in enumerate(("train", "test")):
        fundus = draw_synthetic_fundus(seed)
        (directory / f"{split}.png").write_bytes(encode_png(render_on_retina(fundus.vessels)))
        masks = {
            "vessels": fundus.vessels,
            "av": fundus.vessels[..., None] & np.array([True, False, False]),
            "disc": distance_to_centre < 36,
            "cup": distance_to_centre < 18,
        }
        key = {"set": SET_NAME, "id": split}
        manifest_rows.append(
            key
            | {"split": split, "modality": "colour", "image": f"{split}.png"}
            | {name: write_mask(directory / f"{split}-{name}.png", mask).name for name, mask in masks.items()}
        )
        point_rows += [
            key | {"kind": "crossing" if is_crossing else "bifurcation", "x": x, "y": y}
            for (x, y), is_crossing in zip(fundus.points, fundus.is_crossing, strict=True)
        ]
    write_csv(directory / "manifest.csv", manifest_rows)
    write_csv(directory / "points.csv", point_rows)
    return directory
