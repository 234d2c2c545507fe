"""Measure the duration of each stage of the default analysis on one thread. Run it on an idle machine.

python -m benchmarks.stages [IMAGE...]
"""

import argparse
import time
from collections import Counter
from unittest import mock

import onnxruntime

from benchmarks.goals import print_metric
from benchmarks.inputs import add_images_argument, read_images
from retina_core.analysis import examine
from retina_core.utils.threads import set_thread_count


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_images_argument(parser)
    contents = read_images(parser.parse_args().image_paths)
    set_thread_count(1)
    examine(contents[0])  # loads the models
    run_session, session_seconds, stage_seconds = onnxruntime.InferenceSession.run, [], Counter()

    def run_timed_session(*arguments):
        start_time = time.process_time()
        outputs = run_session(*arguments)
        session_seconds.append(time.process_time() - start_time)
        return outputs

    start_time = time.process_time()
    with mock.patch.object(onnxruntime.InferenceSession, "run", run_timed_session):
        for content in contents:
            stage_seconds.update(examine(content).stage_seconds)
    cpu_seconds = time.process_time() - start_time
    for stage, seconds in stage_seconds.items():
        print_metric(f"Stage: {stage}", 100 * seconds / stage_seconds.total(), "%")
    print_metric("Analysis, in ONNX Runtime", sum(session_seconds) / len(contents), "CPU s")
    print_metric(
        "Analysis, outside ONNX Runtime", (cpu_seconds - sum(session_seconds)) / len(contents), "CPU s"
    )


if __name__ == "__main__":
    main()
