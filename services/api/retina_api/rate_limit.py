"""Per-key rate limits and quotas, which are checked before the request body is read."""

from collections import Counter
from uuid import UUID

from fastapi.concurrency import run_in_threadpool

from retina_screening.context import AppContext
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey
from retina_screening.exceptions import RateLimitError
from retina_screening.jobs import queue
from retina_screening.services import rate_limits

QUEUE_RETRY_SECONDS = 60
BLOCKS_PER_MINUTE = 100


class RateLimiter:
    """Takes tokens from each key's shared bucket in blocks, so that few requests write. Not thread-safe."""

    def __init__(self, database: Database, requests_per_minute: int) -> None:
        self._database = database
        self._requests_per_minute = requests_per_minute
        self._block_size = max(1, requests_per_minute // BLOCKS_PER_MINUTE)
        self._token_counts: Counter[UUID] = Counter()

    async def acquire(self, api_key: ApiKey) -> None:
        """Consume one token, or raise `RateLimitError` if the key's bucket is empty."""
        if not self._token_counts[api_key.id]:
            await run_in_threadpool(
                rate_limits.consume_tokens,
                self._database,
                api_key,
                self._block_size,
                self._requests_per_minute,
            )
            self._token_counts[api_key.id] += self._block_size
        self._token_counts[api_key.id] -= 1


def check_upload_capacity(context: AppContext, api_key: ApiKey, byte_count: int) -> None:
    """Raise an error if the storage cannot fit `byte_count` bytes, or the key's job quota is exhausted."""
    context.files.check_free_space(byte_count)
    max_jobs = context.settings.queued_jobs
    if queue.has_queued_jobs(context.database, api_key, min_count=max_jobs):
        raise RateLimitError(f"A key may have {max_jobs:,} images waiting for analysis.", QUEUE_RETRY_SECONDS)
