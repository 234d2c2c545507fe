"""Run the speed benchmarks in turn, and print each ratio with its goal. Run it on an idle machine.

    python -m benchmarks [--full] [--vascx PYTHON] [--only NAME,...] [IMAGE...]

The exit status is 1 if a benchmark fails or a goal is missed. The quick size checks that everything runs; its
batches are too small for the throughput goals.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.against_vascx import check_vascx_version
from benchmarks.goals import MISSED_MARKER
from benchmarks.inputs import add_images_argument, make_jpeg


class Benchmark(NamedTuple):
    """A module of this package, its arguments at each size, and the most images to give it at each size."""

    module: str
    quick_arguments: str = ""
    full_arguments: str = ""
    quick_image_count: int = 0
    full_image_count: int = 0


BENCHMARKS = {
    "vascx": Benchmark("against_vascx", quick_image_count=3, full_image_count=30),
    "stages": Benchmark("stages", quick_image_count=3, full_image_count=30),
    "methods": Benchmark("methods", quick_image_count=1, full_image_count=4),
    "speed": Benchmark("speed", "--images 4", "--images 40"),
    "worker": Benchmark("worker", "--images 21", "--images 1000", 21, 1000),
    "service": Benchmark("service", "--images 6 --singles 2 --backlog 20 --zip 5", "", 6, 60),
    "records": Benchmark("records", "--patients 5000 --repeats 10"),
    "import": Benchmark("records", "--import --patients 5000", "--import"),
}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__.splitlines()[0])
    add_images_argument(parser)
    parser.add_argument("--full", action="store_true", help="use the sizes at which the goals are defined")
    parser.add_argument("--vascx", metavar="PYTHON", help="the interpreter that has VascX 2.1")
    parser.add_argument("--only", type=lambda text: text.split(","), help=f"some of {','.join(BENCHMARKS)}")
    args = parser.parse_args()
    if unknown_names := set(args.only or ()) - BENCHMARKS.keys():
        parser.error(f"--only has an unknown benchmark: {', '.join(sorted(unknown_names))}.")
    if missing_paths := [path for path in args.image_paths if not path.is_file()]:
        parser.error(f"The image {missing_paths[0]} does not exist.")
    if args.vascx:
        check_vascx_version(args.vascx)
    elif "vascx" in (args.only or ()):
        parser.error("The benchmark vascx needs --vascx PYTHON.")
    return args


def build_arguments(name, args, image_paths):
    benchmark = BENCHMARKS[name]
    options = benchmark.full_arguments if args.full else benchmark.quick_arguments
    image_count = benchmark.full_image_count if args.full else benchmark.quick_image_count
    peer = [args.vascx] if name == "vascx" else []
    return ["-m", f"benchmarks.{benchmark.module}", *peer, *image_paths[:image_count], *options.split()]


def run_benchmark(name, arguments):
    """Run one benchmark in its own process, echo its output, and return the lines that report a failure."""
    print(f"\n== {name}", flush=True)
    failures = []
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            if MISSED_MARKER in line:
                failures.append(line.rstrip())
    return failures + ([f"{name} exited with status {process.returncode}."] if process.returncode else [])


def main():
    args = parse_arguments()
    names = args.only or [name for name in BENCHMARKS if args.vascx or name != "vascx"]
    if not (args.only or args.vascx):
        print("The comparison with VascX is skipped, because --vascx is not given.")
    failures = []
    with tempfile.TemporaryDirectory() as directory:
        sample_path = Path(directory, "sample.jpg")
        sample_path.write_bytes(make_jpeg(1414))
        for name in names:
            failures += run_benchmark(name, build_arguments(name, args, args.image_paths or [sample_path]))
    print("\n== Summary", *failures or ["Every goal is met."], sep="\n")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
