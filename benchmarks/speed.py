"""Measure the relative speed of the command line and of worst-case inputs. Needs two idle cores.

    python -m benchmarks.speed [--images 40]

The inputs are derived from the sample image.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas
import psutil

from benchmarks.goals import print_metric
from benchmarks.inputs import make_jpeg
from retina_core import analyze
from retina_core.biomarkers.catalogue import CATALOGUE
from retina_core.cohort.regression import Study, compute_associations
from retina_core.utils.threads import set_thread_count

RETINA_COMMAND = [sys.executable, "-m", "retina_cli"]


def measure_min_seconds(function, repeat_count=3, clock=time.perf_counter):
    durations = []
    for _ in range(repeat_count):
        start_time = clock()
        function()
        durations.append(clock() - start_time)
    return min(durations)


def measure_analysis_cpu_seconds(content):
    return measure_min_seconds(lambda: analyze(content), 2, time.process_time)


def run_command(*arguments):
    subprocess.run([*RETINA_COMMAND, *arguments], check=True, capture_output=True)


def run_analyze(path, *options):
    with tempfile.TemporaryDirectory() as output_directory:
        run_command("analyze", path, "--out", output_directory, *options)


def measure_peak_megabytes(path):
    with tempfile.TemporaryDirectory() as output_directory:
        redirects = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process, peak_bytes = (
            psutil.Popen([*RETINA_COMMAND, "analyze", path, "--out", output_directory], **redirects),
            0,
        )
        while process.poll() is None:
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.005)
    return peak_bytes / 1e6


def measure_regression_seconds(row_count):
    rng = np.random.default_rng(0)
    names = list(CATALOGUE)[:40]
    table = pandas.DataFrame(rng.normal(size=(row_count, 42)), columns=[*names, "age", "exposure"])
    table["patient_id"] = np.arange(row_count) // 2
    study = Study(["exposure"], names, ["age"])
    return measure_min_seconds(lambda: compute_associations(table, study), 1, time.process_time)


def benchmark_inputs(typical_jpeg):
    baseline_seconds = measure_analysis_cpu_seconds(typical_jpeg)
    print_metric("Analysis of 2 megapixels", baseline_seconds, "CPU s")
    for label, content, max_ratio in (
        ("24 megapixels / 2 megapixels", make_jpeg(4900), 1.5),
        ("Noisy image / typical image", make_jpeg(1414, noise=12), 2),
        ("Dense vessels / typical image", make_jpeg(1414, overlay_count=2), 2),
    ):
        print_metric(label, measure_analysis_cpu_seconds(content) / baseline_seconds, maximum=max_ratio)


def benchmark_command_line(typical_jpeg, image_count):
    baseline_seconds = measure_min_seconds(lambda: analyze(typical_jpeg), 2)
    help_seconds = measure_min_seconds(lambda: run_command("--help"))
    print_metric("retina --help / one analysis", help_seconds / baseline_seconds, maximum=0.3)
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.jpg") for index in range(image_count)]
        paths[0].write_bytes(make_jpeg(4900))
        peak_megabytes = measure_peak_megabytes(paths[0])
        print_metric("Peak memory of retina analyze at 24 megapixels", peak_megabytes, "MB", maximum=700)
        for index, path in enumerate(paths):
            path.write_bytes(make_jpeg(1414, angle=index % 30))
        file_seconds = measure_min_seconds(lambda: run_analyze(paths[0]), 2)
        print_metric("retina analyze FILE / one analysis", file_seconds / baseline_seconds, maximum=3)
        serial_seconds, parallel_seconds = (
            measure_min_seconds(lambda count=count: run_analyze(directory, "--jobs", count), 1)
            for count in "12"
        )
    print_metric("Throughput of two processes / one process", serial_seconds / parallel_seconds, minimum=1.8)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--images", dest="image_count", type=int, default=40, help="images in the timed batch"
    )
    args = parser.parse_args()
    set_thread_count(1)
    typical_jpeg = make_jpeg(1414)
    benchmark_inputs(typical_jpeg)
    benchmark_command_line(typical_jpeg, args.image_count)
    small_seconds, large_seconds = map(measure_regression_seconds, (10_000, 100_000))
    print_metric("Regression of 100,000 rows / 10,000 rows", large_seconds / small_seconds)


if __name__ == "__main__":
    main()
