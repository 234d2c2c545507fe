"""Measure the CPU time of grouping a 51 px patch, as a fraction of the default analysis of its image.

python benchmarks/patches.py IMAGE...

The time covers thresholding, lifting, curvature, the affinity matrix and clustering.
Exit with status 1 if the mean fraction of any method is 0.1 or more.
"""

import os
import sys
import time
from collections import defaultdict
from pathlib import Path

# The linear algebra libraries start their threads as they load.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np

from retina_core.analysis import examine
from retina_core.anatomy.landmarks import NOMINAL_FIELD_MICRONS
from retina_core.grouping.patch import PatchSource
from retina_core.grouping.perceptual import FOR_PICTURES
from retina_core.grouping.windows import Window
from retina_core.imaging.grid import GRID_SIZE, rescale_points
from retina_core.utils.threads import set_thread_count

PATCHES_PER_IMAGE = 12
MAX_TIME_FRACTION = 0.1


def measure_image(content, seconds):
    def time_call(name, function, *arguments):
        start = time.process_time()
        value = function(*arguments)
        seconds[name].append(time.process_time() - start)
        return value

    state = time_call("analysis", examine, content)
    if not state.vasculature:
        sys.exit(f"The image was not analysed: {state.result.reason}")
    arguments = state.vasculature.probability, NOMINAL_FIELD_MICRONS / GRID_SIZE, state.result.modality
    source = time_call("preparation, per image", PatchSource.of, state.retina, *arguments)
    junctions = rescale_points(state.vasculature.junctions.points, len(source.vessel) / GRID_SIZE)
    for x, y in np.random.default_rng(0).permutation(junctions)[:PATCHES_PER_IMAGE]:
        patch = time_call("lifting a patch", source.patch, Window(x, y))
        for name, method in FOR_PICTURES.items():
            time_call(name, method.group, patch.elements)
            seconds[name][-1] += seconds["lifting a patch"][-1]


def main(paths):
    set_thread_count(1)
    files = [Path(path).read_bytes() for path in paths]
    measure_image(files[0], defaultdict(list))  # loads the models and computes the kernels
    seconds = defaultdict(list)
    for content in files:
        measure_image(content, seconds)
    fractions = {name: np.mean(times) / np.mean(seconds["analysis"]) for name, times in seconds.items()}
    for name, fraction in fractions.items():
        print(f"{name:28} {1000 * np.mean(seconds[name]):6.0f} ms {fraction:7.3f}")
    return int(max(fractions[name] for name in FOR_PICTURES) >= MAX_TIME_FRACTION)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
