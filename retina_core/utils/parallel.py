"""A crash-tolerant pool of single-threaded worker processes."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, as_completed

from pebble import ProcessExpired, ProcessPool

__all__ = ["map_unordered"]


def map_unordered[Item, Value](
    function: Callable[[Item], Value],
    items: Sequence[Item],
    process_count: int,
    on_worker_crash: Callable[[Item], Value],
) -> Iterator[tuple[Item, Value]]:
    """Apply `function` to `items` in parallel.

    Parameters
    ----------
    function : callable
        Must be picklable. An exception that it raises is re-raised in the caller.
    items : sequence
    process_count : int
        Number of worker processes. With one process or one item, `function` runs in the calling process.
    on_worker_crash : callable
        Called in the calling process to provide the value of an item whose worker terminated twice.

    Yields
    ------
    tuple
        Each item and its value, in order of completion.
    """
    if process_count == 1 or len(items) <= 1:
        _limit_to_one_thread()
        yield from ((item, function(item)) for item in items)
        return
    crashed_items = yield from _map_in_pool(function, items, process_count)
    # The crash may be due to the memory that other workers used, so these items are retried one at a time.
    for item in (yield from _map_in_pool(function, crashed_items, 1)):
        yield item, on_worker_crash(item)


def _map_in_pool[Item, Value](
    function: Callable[[Item], Value], items: Sequence[Item], process_count: int
) -> Generator[tuple[Item, Value], None, list[Item]]:
    """Yield each item and its value, and return the items whose worker terminated."""
    crashed_items = []
    pool = ProcessPool(
        process_count, initializer=_initialize_worker, context=multiprocessing.get_context("spawn")
    )
    try:
        items_by_future: dict[Future[Value], Item] = {
            pool.schedule(function, (item,)): item for item in items
        }
        for future in as_completed(items_by_future):
            item = items_by_future.pop(future)
            if isinstance(future.exception(), ProcessExpired):
                crashed_items.append(item)
            else:
                yield item, future.result()
    finally:
        pool.stop()  # type: ignore[no-untyped-call]
        pool.join()
    return crashed_items


def _limit_to_one_thread() -> None:
    # The BLAS libraries create their thread pools at import time, so the variables are set first.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    from retina_core.utils.threads import set_thread_count

    set_thread_count(1)


def _initialize_worker() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _limit_to_one_thread()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
