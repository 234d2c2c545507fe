"""Polling of analysis results, to tell the photographer which images to retake."""

import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import NamedTuple

from retina_camera.api_client import AnalysisProgress, VisitProgress
from retina_camera.console import print_info, ring_bell
from retina_camera.models import UploadItem
from retina_camera.retry import ServiceUnavailableError, create_retry_policy
from retina_camera.uploader import Uploader
from retina_core.exceptions import ConfigurationError, InputError

LONG_POLL_SECONDS = 2  # for one image, before the next in its queue is polled


class _PendingImage(NamedTuple):
    item: UploadItem
    image_id: str
    patient_id: str | None


class ResultPoller:
    """Polls uploaded images until they are analysed, with one queue and one thread for each priority."""

    def __init__(self, uploader: Uploader, stop_event: threading.Event) -> None:
        self._uploader = uploader
        self._stop_event = stop_event
        self._queues_by_priority = {True: SimpleQueue[_PendingImage](), False: SimpleQueue[_PendingImage]()}
        for high_priority in self._queues_by_priority:
            threading.Thread(target=self._poll_queue, args=[high_priority], daemon=True).start()

    def add_images(self, item: UploadItem, image_ids: tuple[str, ...], high_priority: bool) -> None:
        """Start polling the images that were stored from `item`."""
        patient_id = item.metadata.patient_id
        with suppress(InputError, OSError):
            patient_id = patient_id or item.read_header().patient_id
        for image_id in image_ids:
            self._queues_by_priority[high_priority].put(_PendingImage(item, image_id, patient_id))

    def _poll_queue(self, high_priority: bool) -> None:
        # The next upload reports a `ConfigurationError`; the policy re-raises an outage only at shutdown.
        with suppress(ConfigurationError, ServiceUnavailableError):
            while not self._stop_event.is_set():
                create_retry_policy(self._stop_event)(self._poll_next_image, high_priority)

    def _poll_next_image(self, high_priority: bool) -> None:
        queue = self._queues_by_priority[high_priority]
        image = queue.get()
        try:
            progress = self._uploader.client.get_progress(image.image_id, LONG_POLL_SECONDS)
        except ServiceUnavailableError:
            queue.put(image)  # at the end, so that an image whose request always fails blocks no other
            raise
        if progress and progress.is_pending:
            queue.put(image)
            return
        if progress:
            _print_advice(image, progress, high_priority)
        self._uploader.upload_log.clear_advice_pending(image.item)


def _print_advice(image: _PendingImage, progress: AnalysisProgress, high_priority: bool) -> None:
    """Print the result of an analysis and of its visit. For a backlog, print only rejections and failures."""
    subject = f"{progress.eye} eye" if progress.eye else "photograph"
    if image.patient_id:
        subject += f" of patient {image.patient_id}"
    advice_by_eye = {"right": progress.visit.right, "left": progress.visit.left} if progress.visit else {}
    # An analysed image can still leave its eye incomplete, for example with the macula in shadow.
    eye_advice = advice_by_eye.get(progress.eye or "") if high_priority else None
    if progress.status != "analysed" or eye_advice:
        label = "NOT ANALYSED" if progress.status == "failed" else "RETAKE"
        print_info(f"{label}: {subject} ({image.item.name}): {progress.advice or eye_advice}")
        if high_priority:
            ring_bell()
    elif high_priority:
        print_info(f"good: {subject} ({image.item.name})")
    if high_priority and progress.visit:
        print_info(format_visit_progress(image.patient_id, progress.visit))


def format_visit_progress(patient_id: str | None, visit: VisitProgress) -> str:
    """Return the line that tells the photographer whether the patient may leave."""
    patient = f"patient {patient_id}" if patient_id else "the patient"
    if visit.state == "complete":
        return f"DONE: {patient} may leave."
    if visit.state == "waiting":
        return f"wait: {patient} has a photograph that is held or still being analysed."
    advice_by_eye = {"Right": visit.right, "Left": visit.left}
    advice = " ".join(f"{eye} eye: {text}" for eye, text in advice_by_eye.items() if text)
    return f"STAY: {patient} needs another photograph. {advice}"
