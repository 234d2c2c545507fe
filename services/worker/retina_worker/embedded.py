"""A worker process of the embedded service. The supervisor notifies it through standard input."""

import os
import signal
import sys
import threading

from retina_screening.logging_config import configure_logging
from retina_worker.runner import prepare_process, run_next_job

POLL_INTERVAL_SECONDS = 1.0  # due retries and expired leases produce no notification


def _read_notifications(notified: threading.Event) -> None:
    while os.read(sys.stdin.fileno(), 4096):
        notified.set()
    os._exit(1)  # end of file: the supervisor has exited or was killed


def main() -> None:
    """Run jobs until SIGTERM arrives or the supervisor exits."""
    stop_requested, notified = threading.Event(), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop_requested.set())
    threading.Thread(target=_read_notifications, args=(notified,), daemon=True).start()
    configure_logging()
    context = prepare_process()
    while not stop_requested.is_set():
        notified.clear()
        if not run_next_job(context, str(os.getpid())):
            notified.wait(POLL_INTERVAL_SECONDS)


if __name__ == "__main__":
    main()
