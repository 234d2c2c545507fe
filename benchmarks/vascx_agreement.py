"""Compare the biomarkers with those of VascX on the same masks, and print the table of docs/vascx.md.

python -m benchmarks.vascx_agreement PYTHON IMAGE...

PYTHON is the interpreter of a separate environment with `retinalysis-vascx`. Both tools receive the image on
the working grid, and the bundled models' masks of it.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.against_vascx import check_vascx_version, write_vascx_inputs
from retina_core import Options, analyze
from retina_core.analysis import examine
from retina_core.biomarkers.region import select_region
from retina_core.utils.threads import set_thread_count

VESSEL_BRIGHTNESS = 0.6
WIDTH_BIOMARKERS = (
    "crae",
    "crve",
    "avr",
    "artery_width",
    "vein_width",
    "artery_vessel_density",
    "vein_vessel_density",
)


def measure_image(path, directory):
    """Return VascX's inputs, the biomarkers, and the biomarkers aligned with VascX's definitions."""
    state = examine(Path(path).read_bytes())
    if not (state.result.disc and state.result.fovea):  # VascX needs both
        return None
    retina, anatomy = state.retina, state.anatomy
    directory.mkdir()
    inputs = write_vascx_inputs(state, directory)
    region = select_region(retina.fov_mask, anatomy)
    Image.fromarray(region.mask).save(directory / "region.png")
    fovea_mask = np.zeros_like(retina.fov_mask)
    fovea_mask[tuple(anatomy.fovea.round().astype(int)[::-1])] = True
    masks = {"av": inputs["av_path"], "disc": inputs["disc_path"], "fovea": fovea_mask}
    # In this image, each vessel is exactly as wide as its mask.
    is_vessel = np.asarray(Image.open(inputs["av_path"])) > 0
    phantom = retina.background * (np.where(is_vessel, VESSEL_BRIGHTNESS, 1) * retina.fov_mask)[..., None]
    options = Options(measure_ungradable=True)
    result, phantom_result = (
        analyze(pixels, from_masks=masks, options=options) for pixels in (retina.pixels, phantom)
    )
    mask_widths = {name: (phantom_result.biomarkers or {}).get(name) for name in WIDTH_BIOMARKERS}
    tree_split_counts = Counter(
        f"{split.vessel}_bifurcation_count"
        for split in result.bifurcations
        if region.contains_points(np.array([split.x, split.y]))
    )
    request = {
        "retina": inputs,
        "region_path": str(directory / "region.png"),
        "microns_per_pixel": result.scale.microns_per_pixel,
    }
    return request, result.biomarkers, result.biomarkers | mask_widths | dict(tree_split_counts)


def format_comparison(values, reference_values):
    return f"{(values / reference_values).median():.2f} | {values.corr(reference_values):.2f}"


def main(python, *paths):
    check_vascx_version(python)
    set_thread_count(1)
    with tempfile.TemporaryDirectory() as directory:
        measurements = [measure_image(path, Path(directory, str(index))) for index, path in enumerate(paths)]
        requests, *own_rows = zip(*filter(None, measurements), strict=True)
        command = [python, Path(__file__).with_name("vascx_agreement_peer.py")]
        output = subprocess.check_output(command, input=json.dumps(requests), text=True)
    vascx, aligned_vascx = (pd.DataFrame(rows, dtype=float) for rows in zip(*json.loads(output), strict=True))
    own, aligned = (pd.DataFrame(rows, dtype=float) for rows in own_rows)
    print("| Biomarker | Images | Median here | Median in VascX | Ratio | r | Aligned ratio | Aligned r |")
    print("|---" * 8 + "|")
    for name in sorted(vascx, key=lambda name: name.removeprefix("artery").removeprefix("vein")):
        offset = name.endswith("tortuosity")  # a straight vessel has 1, so the excess is compared
        is_paired = own[name].notna() & vascx[name].notna()
        print(
            f"| `{name}` | {is_paired.sum()} | {own[name][is_paired].median():.4g} | "
            f"{vascx[name][is_paired].median():.4g} | "
            f"{format_comparison(own[name] - offset, vascx[name] - offset)} | "
            f"{format_comparison(aligned[name] - offset, aligned_vascx[name] - offset)} |"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
