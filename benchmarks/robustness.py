"""Measure how the alterations of `alterations.py` change the screening outcome of an eye.

python benchmarks/robustness.py DATA [--eyes 50]

DATA is a labelled dataset directory, of which the test split is used. Prints a Markdown table.
"""

import argparse
import random
from collections import Counter, defaultdict
from datetime import date
from pathlib import Path

import cv2
from alterations import ALTERATIONS

import retina_core
from retina_core.datasets.manifest import load_dataset
from retina_core.outcome import ImageAssessment, decide_outcome
from retina_core.utils.threads import set_thread_count

MAX_IMAGE_SIZE_PX = 1600
CAPTURE_DATE = date(2026, 1, 1)
OPPOSITE_EYES = {"left": "right", "right": "left"}


def list_test_eyes(dataset_directory, set_names):
    """Return one graded test image of each eye, in a seeded random order."""
    samples = [s for s in load_dataset(dataset_directory, "test", set_names) if s.dr_grade is not None]
    random.Random(0).shuffle(samples)
    return list({(sample.patient_key, sample.eye): sample for sample in samples}.values())


def analyze_pixels(pixels, eye):
    return retina_core.analyze(cv2.imencode(".bmp", pixels[..., ::-1])[1].tobytes(), eye=eye)


def decide_eye_outcome(result, eye):
    """Return the outcome of a visit in which the other eye is absent."""
    return decide_outcome(
        [ImageAssessment(CAPTURE_DATE, eye, result)], {OPPOSITE_EYES[eye]: "absent"}
    ).outcome


def iterate_eyes(samples, is_referable):
    """Yield the pixels and result of each referable eye that is caught, or healthy eye that is cleared."""
    for sample in samples:
        if not (sample.dr_grade >= 2 if is_referable else sample.dr_grade == 0):
            continue
        pixels = sample.read_pixels()
        factor = min(1, MAX_IMAGE_SIZE_PX / max(pixels.shape))
        pixels = cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
        result = analyze_pixels(pixels, sample.eye)
        expected_outcomes = ("refer", "review") if is_referable else ("no_referral",)
        if result.eye and decide_eye_outcome(result, result.eye) in expected_outcomes:
            yield pixels, result


def iterate_altered_outcomes(pixels, result):
    for name, alter in ALTERATIONS.items():
        yield name, decide_eye_outcome(analyze_pixels(alter(pixels), result.eye), result.eye)
    opposite_eye = OPPOSITE_EYES[result.eye]
    images = [
        ImageAssessment(CAPTURE_DATE, result.eye, result),
        ImageAssessment(CAPTURE_DATE, opposite_eye, analyze_pixels(pixels[:, ::-1], opposite_eye)),
    ]
    yield "Mirrored copy as the other eye", decide_outcome(images, {}).outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--eyes", type=int, default=50, help="referable eyes, and as many healthy eyes")
    parser.add_argument("--sets", nargs="+", default=["deepdrid", "eyepacs", "idrid-grading"])
    arguments = parser.parse_args()
    set_thread_count(1)
    samples = list_test_eyes(arguments.data, arguments.sets)
    counts = defaultdict(Counter)
    for is_referable in (True, False):
        for _, (pixels, result) in zip(
            range(arguments.eyes), iterate_eyes(samples, is_referable), strict=False
        ):
            for name, outcome in iterate_altered_outcomes(pixels, result):
                counts[name].update([is_referable, (is_referable, outcome)])
    print("| Alteration | Referable eyes cleared | Healthy eyes referred | Healthy eyes cleared |")
    print("|---|---|---|---|")
    for name, count in counts.items():
        cells = ((True, "no_referral"), (False, "refer"), (False, "no_referral"))
        print(f"| {name} |", *(f"{count[cell]} of {count[cell[0]]} |" for cell in cells))


if __name__ == "__main__":
    main()
