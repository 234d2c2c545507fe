"""Celery messages are notifications: they have no payload, and losing one loses no job."""

import pytest
from redis import Redis

from retina_screening.db.database import Database
from retina_screening.jobs.broker import QUEUE_NAME, create_celery_app, notify_workers
from tests.support.api_calls import assert_success, get_image, post_image
from tests.support.servers import TIMEOUT_SECONDS, RedisServer, wait_until
from tests.support.service import Service


@pytest.fixture
def redis():
    with RedisServer() as redis:
        yield redis


def test_notify_workers_tolerates_database_outage(tmp_path, caplog):
    unreachable_database = Database(f"sqlite:///{tmp_path}/missing/retina.sqlite")
    notify_workers(create_celery_app("memory://"), unreachable_database)
    assert "The database is unreachable" in caplog.text


def test_notify_workers_sends_no_payload_and_tolerates_broker_outage(
    tmp_path, redis, create_postgres_database
):
    with Service(
        tmp_path, workers=0, database_url=create_postgres_database(), broker_url=redis.url
    ) as service:
        client = service.create_client()
        first_upload = assert_success(post_image(client, b"sent before any worker ran", patient_id="SECRET"))
        with Redis.from_url(redis.url) as broker:
            [message] = wait_until(lambda: broker.lrange(QUEUE_NAME, 0, -1), "the notification")
        assert b"SECRET" not in message and first_upload["id"].encode() not in message

        heartbeat_path = tmp_path / "heartbeat"
        service.settings["workers"] = 1
        service.worker = service.spawn_command("worker", "--heartbeat", str(heartbeat_path))
        assert get_image(client, first_upload["id"], wait=TIMEOUT_SECONDS)["status"] == "rejected"
        wait_until(heartbeat_path.exists, "the heartbeat")

        redis.kill()
        second_upload = assert_success(post_image(client, b"sent during the outage", patient_id="SECRET"))
        wait_until(lambda: "broker is unreachable" in service.log, "the failed notification")
        redis.start()
        assert get_image(client, second_upload["id"], wait=TIMEOUT_SECONDS)["status"] == "rejected"

        service.worker.terminate()
        assert service.worker.wait(TIMEOUT_SECONDS) == 0
