"""Measure how often saving an image again changes the triage of its eye.

python benchmarks/recompression.py DATA [--eyes 150]

DATA is a labelled dataset directory, of which the test split is used. Prints a Markdown table.
"""

import argparse
from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path

import cv2
from robustness import decide_eye_outcome, list_test_eyes

import retina_core
from retina_core.utils.threads import set_thread_count

ENCODERS = {
    "JPEG 75": lambda pixels: cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 75]),
    "WebP 85": lambda pixels: cv2.imencode(".webp", pixels, [cv2.IMWRITE_WEBP_QUALITY, 85]),
    "60% size": lambda pixels: cv2.imencode(
        ".bmp", cv2.resize(pixels, None, fx=0.6, fy=0.6, interpolation=cv2.INTER_AREA)
    ),
}


def decide_file_outcome(content, stated_eye):
    result = retina_core.analyze(content, eye=stated_eye)
    return decide_eye_outcome(result, result.eye or "left")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--eyes", type=int, default=150)
    parser.add_argument("--sets", nargs="+", default=["deepdrid", "eyepacs", "idrid-grading"])
    arguments = parser.parse_args()
    set_thread_count(1)
    transitions = defaultdict(Counter)
    for sample in islice(list_test_eyes(arguments.data, arguments.sets), arguments.eyes):
        original_outcome = decide_file_outcome(sample.path.read_bytes(), sample.eye)
        bgr_pixels = sample.read_pixels()[..., ::-1]
        for name, encode in ENCODERS.items():
            outcome = decide_file_outcome(encode(bgr_pixels)[1].tobytes(), sample.eye)
            transitions[name][original_outcome, outcome] += 1
    print("| Saved as | Eyes whose outcome changes | Changes |")
    print("|---|---|---|")
    for name, counts in transitions.items():
        changes = {f"`{old}` to `{new}`": count for (old, new), count in counts.most_common() if old != new}
        details = "; ".join(f"{count} {change}" for change, count in changes.items())
        print(f"| {name} | {sum(changes.values())} of {counts.total()} | {details} |")


if __name__ == "__main__":
    main()
