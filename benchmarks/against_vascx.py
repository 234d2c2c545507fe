"""Compare the CPU time of a complete analysis with that of VascX's biomarker stage, on one thread each.

    python -m benchmarks.against_vascx PYTHON [IMAGE...]

PYTHON is the interpreter of a separate environment with VascX 2.1, which receives the masks of the analysis
at 1024 pixels.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.goals import print_metric
from benchmarks.inputs import add_images_argument, read_images
from retina_core.analysis import examine
from retina_core.utils.threads import set_thread_count
from retina_core.visualization.masks import WORKING_GRID, draw_masks

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)
VASCX_VERSION = "2.1"
INSTALL_INSTRUCTIONS = (
    f"VascX {VASCX_VERSION} needs Python 3.12; on a later version, pip installs VascX 1.4. Run:\n"
    f"  python3.12 -m venv vascx && vascx/bin/pip install 'retinalysis-vascx=={VASCX_VERSION}.*'"
)
MAX_RATIO_AVX512, MAX_RATIO_AVX2 = 0.2, 0.3
_CV_CPU_AVX512F = 13


def check_vascx_version(python):
    """Exit with installation instructions unless the interpreter `python` has VascX `VASCX_VERSION`."""
    script = "from importlib.metadata import version; print(version('retinalysis-vascx'))"
    try:
        version = subprocess.run([python, "-c", script], capture_output=True, text=True).stdout.strip()
    except OSError as error:
        sys.exit(f"Cannot run the interpreter {python}: {error.strerror}. {INSTALL_INSTRUCTIONS}")
    if not version.startswith(f"{VASCX_VERSION}."):
        sys.exit(f"{python} has {f'VascX {version}' if version else 'no VascX'}. {INSTALL_INSTRUCTIONS}")


def write_vascx_inputs(state, directory):
    masks = draw_masks(state, WORKING_GRID)
    artery, _, vein = (masks["av"] > 0).transpose(2, 0, 1)
    images = {
        "av_path": (artery + 2 * vein).astype(np.uint8),
        "vessels_path": masks["vessels"],
        "disc_path": masks["disc"],
        "fundus_path": state.retina.pixels,
        "roi_mask": state.retina.fov_mask.astype(np.uint8) * 255,
    }
    for name, pixels in images.items():
        Image.fromarray(pixels).save(directory / f"{name}.png")
    paths = {name: str(directory / f"{name}.png") for name in images}
    return paths | {"fovea_location": state.anatomy.fovea.tolist()}


def measure_timings(peer, content, directory):
    """Return the CPU seconds of both tools and VascX's biomarker count, or None if VascX cannot run."""
    start_time = time.process_time()
    state = examine(content)
    analysis_seconds, result = time.process_time() - start_time, state.result
    if not (result.status == "analysed" and result.disc and result.fovea):
        return None
    print(json.dumps(write_vascx_inputs(state, directory)), file=peer.stdin, flush=True)
    return analysis_seconds, *map(float, read_response(peer).split())


def read_response(peer):
    return peer.stdout.readline() or sys.exit(f"VascX exited with status {peer.wait()}. Its error is above.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", help=f"the interpreter that has VascX {VASCX_VERSION}")
    add_images_argument(parser)
    args = parser.parse_args()
    check_vascx_version(args.python)
    set_thread_count(1)
    contents = read_images(args.image_paths)
    command = [args.python, Path(__file__).with_name("vascx_peer.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(command, env=os.environ | SINGLE_THREAD_ENVIRONMENT, **pipes) as peer,
    ):
        read_response(peer)  # the peer has imported VascX
        # The first measurement is discarded, because it includes loading and compilation.
        if not any(measure_timings(peer, content, Path(directory)) for content in contents):
            sys.exit("VascX needs a gradable image with an optic disc and a fovea, and no image is one.")
        timings = [row for content in contents if (row := measure_timings(peer, content, Path(directory)))]
    analysis_seconds, vascx_seconds, biomarker_count = np.mean(timings, axis=0)
    has_avx512 = cv2.checkHardwareSupport(_CV_CPU_AVX512F)
    print_metric(f"Complete analysis, mean of {len(timings)} images", analysis_seconds, "CPU s")
    print_metric(f"VascX's {biomarker_count:.0f} biomarkers", vascx_seconds, "CPU s")
    print_metric(
        f"Complete analysis / VascX, {'with' if has_avx512 else 'without'} AVX-512",
        analysis_seconds / vascx_seconds,
        maximum=MAX_RATIO_AVX512 if has_avx512 else MAX_RATIO_AVX2,
    )


if __name__ == "__main__":
    main()
