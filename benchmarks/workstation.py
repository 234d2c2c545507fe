"""Time from signing a visit until both eyes of the next are drawn: `python -m benchmarks.workstation`."""

import os
import statistics
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from retina_core.analysis import examine
from retina_core.visualization.artifacts import render_artifacts
from retina_core.visualization.viewer import render_viewer_artifacts
from tests.support.api_calls import SAMPLE_JPEG
from tests.support.browser import open_browser, sign_in
from tests.support.results import MODERATE_RESULT, ClinicDriver, complete_latest_job
from tests.support.service import Service

VISIT_COUNT = 20
VIEWING_TIME_MS = 1500
# The second animation frame starts after the first has been painted.
SIGN_AND_MEASURE = """async () => {
    const main = document.querySelector("main"), startedAt = performance.now();
    document.querySelector("#sign").click();
    await new Promise((resolve) => {
        const observer = new MutationObserver(() => main.ariaBusy === "false" && resolve());
        observer.observe(main, { attributes: true });
    });
    await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
    return performance.now() - startedAt;
}"""


def fill_queue(driver):
    """Add visits whose images all have the artifacts and the measurements of the sample."""
    state = examine(SAMPLE_JPEG)
    artifacts = render_artifacts(state, full_size=False) | render_viewer_artifacts(state, SAMPLE_JPEG)
    artifacts["full_size.jpg"] = SAMPLE_JPEG
    result = state.result.model_copy(update={"retinopathy": MODERATE_RESULT.retinopathy})
    for index in range(VISIT_COUNT + 1):
        for image_id in driver.upload_images(f"P{index}", "2024-03-01", right=None, left=None):
            complete_latest_job(driver.context, image_id, result, artifacts)


def read_cpu_ms():
    """Return the CPU time so far of the service, the browser and its driver, by process id."""
    cpu_ms = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            cpu_ms[process.pid] = 1000 * sum(process.cpu_times()[:2])
    return cpu_ms


def main():
    with tempfile.TemporaryDirectory() as directory, Service(Path(directory), workers=0) as service:
        key = service.create_key(role="grade")
        fill_queue(ClinicDriver(service, service.create_client(key=key)))
        durations_ms, cpu_times_ms = [], []
        with open_browser(service.url) as page:
            sign_in(page, key, "/grading/next")
            page.wait_for_selector("main[aria-busy=false]")
            for _ in range(VISIT_COUNT):
                page.keyboard.type("00")
                page.wait_for_timeout(VIEWING_TIME_MS)
                initial_cpu_ms = read_cpu_ms()
                durations_ms.append(page.evaluate(SIGN_AND_MEASURE))
                cpu_times_ms.append(sum(ms - initial_cpu_ms.get(pid, 0) for pid, ms in read_cpu_ms().items()))
    for summarize in (min, statistics.median, max):
        print(f"{summarize.__name__}: {summarize(durations_ms):.0f} ms, CPU {summarize(cpu_times_ms):.0f} ms")
    print(f"load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
