import io
from datetime import datetime

from sqlalchemy import event
from sqlalchemy.orm import Session

from retina_core.metadata.fields import ImageMetadata
from retina_screening.services.api_keys import create_key, find_key
from retina_screening.services.batches import BatchOptions, ingest_batch
from tests.support.api_calls import make_jpeg


def test_ingest_batch_loads_rows_in_proportion_to_file_count(context):
    api_key = find_key(context.database, create_key(context.database, "Clinic", "upload"))
    loaded_rows = []

    def record_row(_session, row):
        loaded_rows.append(type(row))

    def count_loaded_rows(file_count):
        parts = [(f"{index}.jpg", io.BytesIO(make_jpeg())) for index in range(file_count)]
        metadata = ImageMetadata(f"P{file_count}", captured_at=datetime.fromisoformat("2024-03-05"))
        loaded_rows.clear()
        assert (
            ingest_batch(context, api_key, parts, BatchOptions(metadata)).status_counts.total() == file_count
        )
        return len(loaded_rows)

    event.listen(Session, "loaded_as_persistent", record_row)
    try:
        assert 0 < count_loaded_rows(40) <= 5 * count_loaded_rows(10)
    finally:
        event.remove(Session, "loaded_as_persistent", record_row)
