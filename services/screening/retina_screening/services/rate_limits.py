"""The token bucket of each API key, stored in the database so that all API processes share it."""

import math
from datetime import timedelta

from sqlalchemy import select, update

from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey, utc_now
from retina_screening.exceptions import RateLimitError

WINDOW = timedelta(minutes=1)


def consume_tokens(database: Database, api_key: ApiKey, token_count: int, requests_per_minute: int) -> None:
    """Consume `token_count` tokens from a bucket of size `requests_per_minute`, or raise `RateLimitError`."""
    with database.write_transaction() as session:
        query = select(ApiKey.bucket_full_at).filter_by(id=api_key.id).with_for_update(key_share=True)
        stored_full_at, now = session.scalar(query), utc_now()
        full_at = max(stored_full_at or now, now) + WINDOW * token_count // requests_per_minute
        if (delay := full_at - now - WINDOW) > timedelta():
            raise RateLimitError(
                f"A key may make {requests_per_minute:,} requests a minute.", math.ceil(delay.total_seconds())
            )
        session.execute(update(ApiKey).filter_by(id=api_key.id).values(bucket_full_at=full_at))
