"""Inference with the image-level classifiers."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from retina_core.imaging.grid import GridImage, resize_square
from retina_core.models.registry import Model
from retina_core.utils.typing import Array

GRADE_CLASS_NAMES = ("grade_1", "grade_2", "grade_3", "grade_4")
"""Each is the retinopathy grade of that number or a higher one."""
GOLDEN_ANGLE_DEGREES = 137.5


@dataclass(frozen=True)
class ClassifierOutput:
    """The outputs of a classifier, by class name."""

    logits: dict[str, float]
    activation_maps: dict[str, Array]
    """A coarse map over the working grid, high where the image supports the class."""


def average_views(
    image: Array, predict: Callable[[Array], list[Array]], view_count: int
) -> tuple[Array, Array]:
    """Return the mean logits of rotated and mirrored views, and the activation maps of `image` itself."""
    size = len(image)
    outputs = []
    for view_index in range(view_count):
        view = image
        if rotation_index := view_index // 2:
            centre = (size / 2 - 0.5, size / 2 - 0.5)
            matrix = cv2.getRotationMatrix2D(centre, rotation_index * GOLDEN_ANGLE_DEGREES, 1)
            view = cv2.warpAffine(image, matrix, (size, size), flags=cv2.INTER_CUBIC)
        outputs.append(predict(cv2.flip(view, 1) if view_index % 2 else view))
    return np.mean([logits for logits, _ in outputs], axis=0), outputs[0][1]


def classify_image(image: GridImage, model: Model) -> ClassifierOutput:
    """Run `model` on the input, at the size and with the number of views that its card states."""
    card = model.card
    inputs = resize_square(
        image.contrast if "contrast" in card.inputs else image.pixels, int(card.settings["size"])
    )
    logits, activation_maps = average_views(
        inputs, lambda view: [*model.predict_image(view).values()], int(card.settings["views"])
    )
    class_names = card.class_names or [card.name]
    return ClassifierOutput(
        dict(zip(class_names, logits.tolist(), strict=True)),
        dict(zip(class_names, activation_maps, strict=True)),
    )
