"""Measure the single-threaded CPU time of an analysis with each published method, relative to the default.

    python -m benchmarks.methods [IMAGE...]

Each ratio is the maximum over the gradable images.
"""

import argparse
import sys
import time
from typing import get_args

from benchmarks.goals import print_metric
from benchmarks.inputs import add_images_argument, read_images
from retina_core import analyze
from retina_core.options import Grouping, JunctionMethod, Options, Segmenter
from retina_core.utils.threads import set_thread_count

OPTIONS_BY_FLAG = {
    f"--{name} {method}": Options(**{name: method})
    for name, methods in {"segmenter": Segmenter, "junctions": JunctionMethod, "grouping": Grouping}.items()
    for method in get_args(methods)
    if method != getattr(Options(), name)
}
MAX_TIME_RATIO = 5


def measure_cpu_seconds(content, options):
    start_time = time.process_time()
    analyze(content, options=options)
    return time.process_time() - start_time


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_images_argument(parser)
    set_thread_count(1)
    contents = read_images(parser.parse_args().image_paths)
    contents = [content for content in contents if analyze(content).status == "analysed"]
    if not contents:
        sys.exit("The methods run only on gradable images, and no image is gradable.")
    for flag, options in OPTIONS_BY_FLAG.items():
        analyze(contents[0], options=options)  # loads the method's model and kernels
        # The default is timed again for each method, so that a change in machine load affects both alike.
        ratio = max(
            measure_cpu_seconds(content, options) / measure_cpu_seconds(content, Options())
            for content in contents
        )
        print_metric(f"{flag} / default analysis", ratio, maximum=MAX_TIME_RATIO)


if __name__ == "__main__":
    main()
