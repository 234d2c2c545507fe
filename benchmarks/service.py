"""Measure the overhead of the service relative to the analysis. Run it on an idle machine.

    python -m benchmarks.service IMAGE...

It starts a temporary service, PostgreSQL and Redis.
"""

import argparse
import io
import itertools
import os
import re
import statistics
import subprocess
import tempfile
import time
import zipfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from PIL import Image

from benchmarks.goals import print_metric
from benchmarks.process_usage import UsageMonitor, sum_analysis_cpu_seconds
from retina_core.analysis import examine
from retina_core.utils.threads import set_thread_count
from retina_worker.runner import READY_MESSAGE
from tests.support.api_calls import assert_success, get_image, post_image
from tests.support.fundus_images import make_unique_copy
from tests.support.jobs import list_running_jobs
from tests.support.servers import TIMEOUT_SECONDS, PostgresServer, RedisServer, wait_until
from tests.support.service import RETINA_COMMAND, Service

DEPLOYMENT_MODES = ("embedded", "PostgreSQL and Redis")
MIN_THROUGHPUT_RATIO = 0.9
MAX_LATENCY_RATIO = 1.2
MAX_BACKLOG_LATENCY_RATIO = 3
MAX_RESTART_SECONDS = 20


def measure_seconds(function, *arguments):
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def encode_jpeg(path):
    buffer = io.BytesIO()
    Image.open(path).convert("RGB").save(buffer, "JPEG", quality=92)
    return buffer.getvalue()


def iterate_unique_copies(images, count):
    for index, content in enumerate(itertools.islice(itertools.cycle(images), count)):
        yield f"{time.time_ns()}-{index}.jpg", make_unique_copy(content)


@contextmanager
def start_service(mode, workers):
    with ExitStack() as stack:
        directory, urls = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
        if mode != "embedded":
            urls["database_url"] = stack.enter_context(PostgresServer(durable=True)).create_database()
            urls["broker_url"] = stack.enter_context(RedisServer()).url
        yield stack.enter_context(Service(directory, workers=workers, **urls))


@contextmanager
def create_zip(images, count):
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in iterate_unique_copies(images, count):
                archive.writestr(name, content)
        yield file


def upload_zip(client, file):
    fields = {"pattern": "{patient_id}", "captured_at": "2024-03-05"}
    return assert_success(
        client.post("/v1/batches", files={"files": ("a.zip", file)}, data=fields, timeout=3600)
    )


def time_batch(client, images, count):
    def process_batch(file):
        batch = upload_zip(client, file)
        get_image(client, batch["files"][-1]["image_ids"][0], wait=TIMEOUT_SECONDS)
        while not assert_success(client.get(f"/v1/batches/{batch['id']}"))["done"]:
            time.sleep(0.05)

    with create_zip(images, count) as file:
        return measure_seconds(process_batch, file)


def time_analyze_command(images, count, workers):
    with tempfile.TemporaryDirectory() as input_directory, tempfile.TemporaryDirectory() as output_directory:
        for name, content in iterate_unique_copies(images, count):
            Path(input_directory, name).write_bytes(content)
        command = [
            *RETINA_COMMAND,
            "analyze",
            input_directory,
            "--out",
            output_directory,
            "--jobs",
            str(workers),
        ]
        return measure_seconds(lambda: subprocess.run(command, capture_output=True, check=True))


def measure_latency_ratio(client, images, analysis_seconds):
    """Return the median time from upload to result, as a multiple of the analysis time."""

    def process_upload(name, content):
        acknowledgement = assert_success(post_image(client, content, patient_id=name))
        assert get_image(client, acknowledgement["id"], wait=TIMEOUT_SECONDS)["result"]

    uploads = iterate_unique_copies(images, len(analysis_seconds))
    return statistics.median(
        measure_seconds(process_upload, *upload) / baseline
        for upload, baseline in zip(uploads, analysis_seconds, strict=True)
    )


def time_restart(service, client):
    """Return the seconds from a SIGKILL of every process to the next result."""
    [(job, _), *_] = wait_until(lambda: list_running_jobs(service), "a job")
    service.kill()
    return measure_seconds(lambda: (service.start(), get_image(client, job.image_id, wait=TIMEOUT_SECONDS)))


@contextmanager
def report_cpu_overhead(service, image_count):
    """Print the CPU seconds per image that the service's processes spend in the block, outside analyses."""
    monitor = UsageMonitor()
    initial_totals, initial_analysis_seconds = monitor.sample_cpu_seconds(), sum_analysis_cpu_seconds(service)
    yield
    totals = {name: seconds - initial_totals[name] for name, seconds in monitor.sample_cpu_seconds().items()}
    analysis_seconds = sum_analysis_cpu_seconds(service) - initial_analysis_seconds
    totals["Worker" if service.worker else "API"] -= (
        analysis_seconds  # embedded workers are the API's children
    )
    print_metric("    Analysis, per image", analysis_seconds / image_count, "CPU s")
    print_metric("    Everything else, per image", 1000 * sum(totals.values()) / image_count, "CPU ms")
    for name, seconds in sorted(totals.items()):
        print_metric(f"      {name}", 1000 * seconds / image_count, "CPU ms")


def benchmark_mode(mode, images, analysis_seconds, analyze_rate, args):
    with start_service(mode, args.workers) as service:
        client = service.create_client()
        wait_until(lambda: service.log.count(READY_MESSAGE) == args.workers, "the workers")
        time_batch(client, images, args.workers)
        print(f"Service, {mode}:")
        with report_cpu_overhead(service, args.image_count):
            rate = args.image_count / time_batch(client, images, args.image_count)
            print_metric(
                "  Batch throughput / retina analyze", rate / analyze_rate, minimum=MIN_THROUGHPUT_RATIO
            )
        with report_cpu_overhead(service, args.singles):
            ratio = measure_latency_ratio(client, images, analysis_seconds)
            print_metric("  Upload to result / one analysis", ratio, maximum=MAX_LATENCY_RATIO)
        with create_zip(images, args.backlog) as file:
            upload_zip(client, file)
        ratio = measure_latency_ratio(client, images, analysis_seconds)
        print_metric(
            f"  The same with {args.backlog:,} images queued", ratio, maximum=MAX_BACKLOG_LATENCY_RATIO
        )
        if mode == "embedded":
            seconds = time_restart(service, client)
            print_metric("  SIGKILL to the first result", seconds, "s", maximum=MAX_RESTART_SECONDS)


def measure_zip_upload(images, count):
    """Return the upload time of a zip in seconds, and the API's peak memory in MiB."""
    with start_service("embedded", workers=0) as service, create_zip(images, count) as file:
        client = service.create_client()
        with create_zip(images, 1) as warmup_file:
            upload_zip(client, warmup_file)  # loads the readers
        seconds = measure_seconds(upload_zip, client, file)
        peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{service.api.pid}/status").read_text())
        return seconds, int(peak[1]) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image_paths", nargs="+", type=Path, help="fundus images, uploaded as JPEG")
    parser.add_argument("--workers", type=int, default=os.process_cpu_count())
    parser.add_argument(
        "--images", dest="image_count", type=int, default=60, help="images in the timed batch"
    )
    parser.add_argument("--singles", type=int, default=5, help="number of timed single uploads")
    parser.add_argument("--backlog", type=int, default=1000, help="images queued before a single upload")
    parser.add_argument("--zip", type=int, default=100, help="images in the smaller zip")
    args = parser.parse_args()
    images = [encode_jpeg(path) for path in args.image_paths[: args.image_count]]

    set_thread_count(1)
    examine(images[0])  # loads the models
    analysis_seconds = [
        measure_seconds(examine, content) for _, content in iterate_unique_copies(images, args.singles)
    ]
    # The service is timed after warm-up, so the command's startup time is subtracted too.
    startup_seconds, total_seconds = (
        time_analyze_command(images, args.workers + n, args.workers) for n in (0, args.image_count)
    )
    analyze_rate = args.image_count / (total_seconds - startup_seconds)
    print_metric("One analysis", statistics.median(analysis_seconds), "s")
    print_metric(f"retina analyze --jobs {args.workers}, excluding startup", analyze_rate, "images/s")
    for mode in DEPLOYMENT_MODES:
        benchmark_mode(mode, images, analysis_seconds, analyze_rate, args)
    (small_seconds, small_mib), (large_seconds, large_mib) = (
        measure_zip_upload(images, n * args.zip) for n in (1, 10)
    )
    print_metric(
        f"Zip of {10 * args.zip:,} images / zip of {args.zip:,}, time", large_seconds / small_seconds
    )
    print_metric("  API peak memory, smaller zip", small_mib, "MiB")
    print_metric("  API peak memory, larger zip", large_mib, "MiB")


if __name__ == "__main__":
    main()
