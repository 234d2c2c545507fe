"""The per-process thread limit of the numerical libraries."""

import cv2
import threadpoolctl

_thread_count = 0


def set_thread_count(thread_count: int) -> None:
    """Limit OpenCV, BLAS and ONNX Runtime to `thread_count` threads.

    Throughput is highest with one thread per process and one process per core.
    """
    global _thread_count
    _thread_count = thread_count
    cv2.setNumThreads(thread_count)
    threadpoolctl.threadpool_limits(thread_count)


def get_thread_count() -> int:
    """Return the thread limit, or 0 if none is set."""
    return _thread_count
