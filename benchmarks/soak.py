"""Run cameras and graders against a distributed service while its processes are killed in turn.

    python -m benchmarks.soak [--seconds 1800] [--images LEFT.jpg RIGHT.jpg ...]

It starts PostgreSQL, Redis, SeaweedFS (S3), two API processes, two workers, a webhook receiver and a PACS.
The exit status is 1 if a guarantee is violated, and the service's log is then kept.
"""

import argparse
import io
import itertools
import shutil
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from PIL import Image, ImageOps

from benchmarks.soak_checks import iterate_violations
from benchmarks.soak_clients import BACKLOG_TIMEOUT_SECONDS, EYES, Camera, ClientLog, Grader
from benchmarks.soak_deployment import Deployment
from benchmarks.soak_metrics import SoakMetrics
from retina_screening.services.deliveries import list_backlogs
from tests.support.api_calls import SAMPLE_JPEG
from tests.support.metrics import scrape_metrics
from tests.support.servers import wait_until

MAX_FAULT_INTERVAL_SECONDS = 40


def inject_faults(deployment, duration_seconds):
    """Kill the processes in turn for `duration_seconds`, each at least once. Return the number of kills."""
    faults = deployment.list_faults()
    interval_seconds = min(duration_seconds / len(faults), MAX_FAULT_INTERVAL_SECONDS)
    fault_count, start_time = 0, time.monotonic()
    # A restart can take longer than the interval, so the clock ends the loop.
    while fault_count < len(faults) or time.monotonic() - start_time < duration_seconds:
        name, inject_fault = faults[fault_count % len(faults)]
        fault_count += 1
        time.sleep(max(0, start_time + fault_count * interval_seconds - time.monotonic()))
        inject_fault()
        print(f"{time.monotonic() - start_time:6.0f} s: killed and restarted {name}", flush=True)
    return fault_count


def wait_until_idle(deployment):
    """Wait for the remaining analyses and deliveries. The checks report whatever remains after a timeout."""

    def is_idle():
        time.sleep(1)
        samples = scrape_metrics(deployment.admin_client)
        job_count = sum(value for key, value in samples.items() if key[0] == "retina_jobs")
        return not job_count and not list_backlogs(deployment.database)

    with suppress(TimeoutError):
        wait_until(is_idle, "empty queues", timeout_seconds=BACKLOG_TIMEOUT_SECONDS)


def load_image_pairs(paths):
    """Return the contents of `paths` in pairs, by default the sample image and its mirror image."""
    if paths:
        return list(itertools.batched((path.read_bytes() for path in paths), len(EYES), strict=True))
    mirrored_jpeg = io.BytesIO()
    ImageOps.mirror(Image.open(io.BytesIO(SAMPLE_JPEG))).save(mirrored_jpeg, "JPEG", quality=95)
    return [(SAMPLE_JPEG, mirrored_jpeg.getvalue())]


def run_simulation(deployment, args):
    """Run the clients and the faults, print the measurements, and return the clients' log."""
    log, image_pairs = ClientLog(), load_image_pairs(args.images)
    cameras = [Camera(deployment, log, index, image_pairs) for index in range(args.cameras)]
    graders = [Grader(deployment, log, index) for index in range(args.graders)]
    interval_seconds = 60 * args.cameras / args.patients_per_minute
    metrics = SoakMetrics(deployment)
    stop_event = threading.Event()
    with ThreadPoolExecutor(args.cameras + args.graders + 1) as executor, ExitStack() as stack:
        stack.callback(stop_event.set)
        futures = [
            executor.submit(metrics.sample_until_stopped, stop_event),
            *(executor.submit(camera.run_until_stopped, stop_event, interval_seconds) for camera in cameras),
            *(executor.submit(grader.run_until_stopped, stop_event) for grader in graders),
        ]
        fault_count = inject_faults(deployment, args.seconds)
    for future in futures:
        future.result()
    wait_until_idle(deployment)
    counts = {
        "kills": fault_count,
        "acknowledged images": len(log.images),
        "acknowledged reviews": len(log.review_notes),
        "webhook requests": len(deployment.receiver.payloads),
        "reports in the PACS": len(list(deployment.pacs.directory.iterdir())),
        **dict(sorted(log.counts.items())),
    }
    print(*(f"Number of {name}: {count}" for name, count in counts.items()), sep="\n")
    metrics.print_report(len(log.images))
    return log


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=1800, help="default: %(default)s")
    parser.add_argument("--cameras", type=int, default=20, help="default: %(default)s")
    parser.add_argument("--graders", type=int, default=5, help="default: %(default)s")
    parser.add_argument(
        "--patients-per-minute", type=float, default=12, help="of all cameras together; default: %(default)s"
    )
    parser.add_argument(
        "--images",
        type=Path,
        nargs="+",
        default=[],
        metavar="LEFT RIGHT",
        help="pairs of JPEG files; default: the sample and its mirror image, which always need a grader",
    )
    args = parser.parse_args()
    if min(args.seconds, args.cameras, args.graders, args.patients_per_minute) <= 0:
        parser.error("--seconds, --cameras, --graders and --patients-per-minute must be positive.")
    if len(args.images) % len(EYES):
        parser.error(f"--images needs an even number of files, got {len(args.images)}.")
    return args


def main():
    args = parse_arguments()
    directory = Path(tempfile.mkdtemp(prefix="retina-soak-"))
    print(f"The log is {directory / 'service.log'}.", flush=True)
    with Deployment() as deployment:
        deployment.start(directory)
        violations = list(iterate_violations(deployment, run_simulation(deployment, args)))
    if violations:
        sys.exit("\n".join(violations))
    shutil.rmtree(directory)
    print("Every guarantee holds.")


if __name__ == "__main__":
    main()
