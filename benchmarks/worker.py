"""Measure a worker's first job, its peak memory, and its memory growth over many images. Needs Linux.

    python -m benchmarks.worker [--images 1000] [IMAGE...]

It starts a temporary embedded service with one worker. The uploads cycle through the images and through
sensor sizes from 0.3 to 24 megapixels, each with another rotation. Memory is the resident set size.
"""

import argparse
import itertools
import re
import statistics
import tempfile
from pathlib import Path

import cv2
import psutil

from benchmarks.goals import print_metric
from benchmarks.inputs import add_images_argument, read_images
from retina_core.io.pixels import read_pixels
from retina_worker.runner import READY_MESSAGE
from tests.support.api_calls import assert_success, get_image, post_image
from tests.support.fundus_images import make_unique_copy
from tests.support.servers import TIMEOUT_SECONDS, wait_until
from tests.support.service import Service

# Width, height and format. The length of the cycle is prime, so that each image occurs in each size.
SENSORS = (
    (1920, 1440, ".jpg"),
    (6000, 4000, ".jpg"),
    (640, 480, ".png"),
    (4288, 2848, ".jpg"),
    (1536, 1152, ".tiff"),
    (2592, 1728, ".png"),
    (1024, 1024, ".jpg"),
)
MAX_PEAK_MEGABYTES = 500
MAX_MEMORY_GROWTH = 1.05
MAX_FIRST_JOB_RATIO = 1.2


def iterate_uploads(contents):
    """Yield files in which each image overfills the sensor's height, as the field of many cameras does."""
    for index, (content, (width, height, suffix)) in enumerate(
        zip(itertools.cycle(contents), itertools.cycle(SENSORS))
    ):
        pixels = cv2.cvtColor(read_pixels(content), cv2.COLOR_RGB2BGR)
        centre_x, centre_y = pixels.shape[1] / 2, pixels.shape[0] / 2
        matrix = cv2.getRotationMatrix2D((centre_x, centre_y), index * 0.618 % 10, 1.1 * height / len(pixels))
        matrix[:, 2] += width / 2 - centre_x, height / 2 - centre_y
        yield cv2.imencode(suffix, cv2.warpAffine(pixels, matrix, (width, height)))[1].tobytes()


def read_peak_megabytes(process):
    return (
        int(re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6
    )


def run_job(client, worker, content):
    """Upload `content`, wait for its result, and return the CPU seconds that `worker` spent."""
    initial_seconds = sum(worker.cpu_times()[:2])
    acknowledgement = assert_success(post_image(client, content, patient_id="benchmark"))
    assert get_image(client, acknowledgement["id"], wait=TIMEOUT_SECONDS)["result"]
    return sum(worker.cpu_times()[:2]) - initial_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_images_argument(parser)
    parser.add_argument("--images", dest="image_count", type=int, default=1000, help="number of uploads")
    args = parser.parse_args()
    if args.image_count < 3 * len(SENSORS):
        parser.error(f"--images must be at least {3 * len(SENSORS)}, not {args.image_count}.")
    uploads = iterate_uploads(read_images(args.image_paths))
    with tempfile.TemporaryDirectory() as directory, Service(Path(directory)) as service:
        client = service.create_client()
        wait_until(lambda: READY_MESSAGE in service.log, "the worker")
        [worker] = psutil.Process(service.api.pid).children()
        print_metric("Worker startup", sum(worker.cpu_times()[:2]), "CPU s")
        first_upload = next(uploads)
        first_seconds, *later_seconds = (
            run_job(client, worker, make_unique_copy(first_upload)) for _ in range(4)
        )
        first_job_ratio = first_seconds / statistics.median(later_seconds)
        print_metric("First job / later jobs of the same image", first_job_ratio, maximum=MAX_FIRST_JOB_RATIO)
        idle_megabytes = []
        for content in itertools.islice(uploads, args.image_count):
            run_job(client, worker, content)
            idle_megabytes.append(worker.memory_info().rss / 1e6)
        print_metric("Peak memory", read_peak_megabytes(worker), "MB", maximum=MAX_PEAK_MEGABYTES)
    # The first third is omitted, because the allocators grow to their working size in it.
    third = args.image_count // 3
    middle, last = (
        statistics.mean(idle_megabytes[third : 2 * third]),
        statistics.mean(idle_megabytes[-third:]),
    )
    print_metric(f"Memory between jobs, last third of {args.image_count:,} images", last, "MB")
    print_metric("Memory in the last third / in the middle third", last / middle, maximum=MAX_MEMORY_GROWTH)


if __name__ == "__main__":
    main()
