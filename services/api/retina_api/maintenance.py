"""Background work of the API process: job notifications, deliveries and periodic cleanup."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

import anyio
from fastapi import FastAPI
from fastapi.concurrency import run_in_threadpool

from retina_api.delivery.dispatcher import Dispatcher
from retina_screening.services import deliveries, orphans

CLEANUP_INTERVAL_SECONDS = 600

logger = logging.getLogger(__name__)


@asynccontextmanager
async def run_maintenance(app: FastAPI) -> AsyncIterator[None]:
    """Run the background tasks while `app` is running."""
    context = app.state.context
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(app.state.completion_monitor.run_forever)
        tasks.start_soon(Dispatcher(context).run_forever)
        tasks.start_soon(_clean_up_periodically, partial(orphans.delete_candidate_files, context))
        tasks.start_soon(
            _clean_up_periodically, partial(deliveries.delete_expired_deliveries, context.database)
        )
        yield
        tasks.cancel_scope.cancel()


async def _clean_up_periodically(cleanup: Callable[[], object]) -> None:
    while True:
        try:
            await run_in_threadpool(cleanup)
        except Exception:
            logger.exception("A periodic cleanup failed. It will be retried.")
        await anyio.sleep(CLEANUP_INTERVAL_SECONDS)
