"""The processes of `benchmarks.soak`, and the faults that it injects."""

import random
import threading
import time
from contextlib import ExitStack
from functools import partial

import psutil
from standardwebhooks import Webhook

from retina_screening.jobs import queue
from retina_worker.runner import READY_MESSAGE
from tests.support.receivers import LOOPBACK_NETWORK, PacsServer, WebhookReceiver
from tests.support.servers import PostgresServer, RedisServer, SeaweedServer, find_free_port, wait_until
from tests.support.service import Service

CLINIC_NAME = "Soak test"
LEASE_SECONDS = 10
OUTAGE_SECONDS = 3
MAX_ACTIVITY_WAIT_SECONDS = 15
UPLOAD_SECONDS = 0.15  # the approximate duration of an upload request


class VerifyingReceiver(WebhookReceiver):
    """Verifies each request on arrival, because a signature expires after five minutes."""

    def __init__(self):
        super().__init__()
        self.payloads = []

    def record_request(self, request):
        """Record the payload, if the signature is valid."""
        self.payloads.append(Webhook(self.secret).verify(request.body, request.headers))


class Deployment(ExitStack):
    """The servers and service processes. A camera sets `upload_started` before each upload."""

    def start(self, directory):
        """Start every process, and register the webhook receiver and the PACS."""
        self.upload_started = threading.Event()
        self.postgres = self.enter_context(PostgresServer(durable=True))
        self.redis = self.enter_context(RedisServer())
        self.s3_server = self.enter_context(SeaweedServer(directory / "s3"))
        settings = {
            "database_url": self.postgres.create_database(),
            "broker_url": self.redis.url,
            "storage_url": f"s3://{self.s3_server.BUCKET}",
            "webhook_networks": LOOPBACK_NETWORK,
            "lease_seconds": LEASE_SECONDS,
        }
        self.service = self.enter_context(Service(directory, variables=self.s3_server.variables, **settings))
        self.database = self.service.context.database
        self.ports = [self.service.port, find_free_port()]
        self.apis = [self.service.api, self.service.start_api(self.ports[1])]
        self._wait_for_worker_starts(1)
        self.workers = [self.service.worker, self._start_worker()]
        self.admin_client = self.service.create_client(CLINIC_NAME)
        self.receiver = self.enter_context(VerifyingReceiver())
        self.receiver.register(self.admin_client)
        self.pacs = self.enter_context(PacsServer(directory / "pacs"))
        self.pacs.register(self.database, CLINIC_NAME)

    def list_faults(self):
        """Return the name of each process, and a function that kills it during work and restarts it."""
        s3_server, restart_server = self.s3_server, self._restart_server
        start_s3_server = partial(
            s3_server.start, partial(s3_server.client.head_bucket, Bucket=s3_server.BUCKET)
        )
        return [
            ("API 1", partial(self._restart_api, 0)),
            ("worker 1", partial(self._restart_worker, 0)),
            ("Redis", partial(restart_server, self.redis.kill, self.redis.start)),
            ("webhook receiver", partial(restart_server, self.receiver.stop, self.receiver.start)),
            ("PostgreSQL", partial(restart_server, self.postgres.simulate_crash, self.postgres.start)),
            ("API 2", partial(self._restart_api, 1)),
            ("worker 2", partial(self._restart_worker, 1)),
            ("PACS", partial(restart_server, self.pacs.stop, self.pacs.start)),
            ("S3 server", partial(restart_server, s3_server.kill, start_s3_server)),
        ]

    def _wait_for_upload(self):
        """Return at a random time during the next upload."""
        self.upload_started.clear()
        self.upload_started.wait(MAX_ACTIVITY_WAIT_SECONDS)
        time.sleep(random.uniform(0, UPLOAD_SECONDS))

    def _wait_for_job(self, worker):
        """Return when a pool process of `worker` runs a job."""
        process_ids = {str(child.pid) for child in psutil.Process(worker.pid).children()}
        deadline = time.monotonic() + MAX_ACTIVITY_WAIT_SECONDS
        while time.monotonic() < deadline:
            if process_ids & {name.rpartition(":")[2] for name in queue.list_busy_workers(self.database)}:
                return
            time.sleep(random.uniform(0, 1))

    def _restart_server(self, stop, start):
        self._wait_for_upload()
        stop()
        time.sleep(OUTAGE_SECONDS)
        start()

    def _restart_api(self, index):
        self._wait_for_upload()
        self._kill_process(self.apis[index])
        self.apis[index] = self.service.start_api(self.ports[index])

    def _restart_worker(self, index):
        self._wait_for_job(self.workers[index])
        self._kill_process(self.workers[index])
        self.workers[index] = self._start_worker()

    def _kill_process(self, process):
        if process.poll() is not None:
            raise RuntimeError(
                f"{process.args} exited with status {process.returncode} before it was killed."
            )
        self.service.kill(process)

    def _start_worker(self):
        start_count = self.service.log.count(READY_MESSAGE)
        worker = self.service.spawn_command("worker")
        self._wait_for_worker_starts(start_count + 1)
        return worker

    def _wait_for_worker_starts(self, start_count):
        wait_until(lambda: self.service.log.count(READY_MESSAGE) >= start_count, "a worker")
