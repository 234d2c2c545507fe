"""Measure the fraction of seeded phantoms that 4D and 5D clustering group correctly, and plot examples.

python -m benchmarks.phantoms [OUTPUT.png]
"""

import sys

import cv2
import numpy as np

from retina_core.grouping.perceptual import FOR_DRAWINGS
from retina_core.utils.threads import set_thread_count
from tests.support.grouping_phantoms import PHANTOM_FACTORIES, is_correctly_grouped, make_phantom

SEEDS = range(1000, 1040)
PLOTTED_CATEGORIES = ("A crossing", "A1 15° crossing", "A1 circles", "A1 Euler spiral")
TILE_SIZE_PX = 210
COLOURS = np.array([(178, 114, 0), (0, 94, 213), (115, 158, 0), (167, 121, 204), (0, 159, 230), (0, 0, 0)])


def render_tile(category, method_name):
    elements, _ = make_phantom(category, SEEDS[0])
    image = np.full((TILE_SIZE_PX, TILE_SIZE_PX, 3), 255, np.uint8)
    centre = (elements.points.min(axis=0) + elements.points.max(axis=0)) / 2
    points = (elements.points - centre + TILE_SIZE_PX / 2).astype(int)
    colours = COLOURS[FOR_DRAWINGS[method_name].group(elements).labels % len(COLOURS)]
    for point, colour in zip(points.tolist(), colours.tolist(), strict=True):
        cv2.circle(image, point, 1, colour, cv2.FILLED)
    return cv2.putText(image, method_name.upper(), (4, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (90, 90, 90))


def main(output_path=None):
    set_thread_count(1)
    print(f"{'':28}", *(f"{method_name:>5}" for method_name in FOR_DRAWINGS))
    accuracies = {}
    for category in PHANTOM_FACTORIES:
        cases = [make_phantom(category, seed) for seed in SEEDS]
        is_correct = [
            [
                is_correctly_grouped(method.group(elements).labels, true_labels)
                for elements, true_labels in cases
            ]
            for method in FOR_DRAWINGS.values()
        ]
        accuracies[category] = np.mean(is_correct, axis=1)
    for category, row in (accuracies | {"all": np.mean(list(accuracies.values()), axis=0)}).items():
        print(f"{category:28}", *(f"{accuracy:5.2f}" for accuracy in row))
    if output_path:
        cv2.imwrite(
            output_path,
            np.vstack(
                [
                    np.hstack([render_tile(category, method_name) for category in PLOTTED_CATEGORIES])
                    for method_name in FOR_DRAWINGS
                ]
            ),
        )


if __name__ == "__main__":
    main(*sys.argv[1:2])
