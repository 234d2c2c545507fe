"""Temporary PostgreSQL, Redis and S3 servers on the loopback interface."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import boto3
import psycopg
import redis
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

TIMEOUT_SECONDS = 120  # long enough for a loaded machine; only a failing test reaches it


# Below the ephemeral range and distinct for each pytest-xdist process, so that the port of a killed
# server is still free when it restarts.
_FIRST_PORT = 20_000 + 100 * (os.getpid() % 120)
_ports = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 100))


def find_free_port():
    for port in itertools.islice(_ports, 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError(f"No port from {_FIRST_PORT} to {_FIRST_PORT + 99} is free.")


def wait_until(condition, description, ignored_errors=(), timeout_seconds=TIMEOUT_SECONDS):
    """Poll `condition` and return its first truthy value."""
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        try:
            if value := condition():
                return value
        except ignored_errors:
            pass
        time.sleep(0.1)
    raise TimeoutError(f"Timed out after {timeout_seconds} s waiting for {description}.")


def find_program(name):
    debian_directories = sorted(
        Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: float(path.parent.name)
    )
    path = shutil.which(
        name, path=os.pathsep.join([os.environ["PATH"], *map(str, reversed(debian_directories))])
    )
    if path is None:
        raise RuntimeError(f"{name} is not installed. `make test` installs it.")
    return path


class PostgresServer:
    def __init__(self, *, durable=False):
        """Disable fsync unless `durable` is true: it matters only after a power failure."""
        self._fsync_option = f"--fsync={'on' if durable else 'off'}"
        self._port = find_free_port()
        self._url = f"postgresql://retina@127.0.0.1:{self._port}"

    def __enter__(self):
        user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        self._directory = tempfile.TemporaryDirectory(prefix="retina-postgres-")
        if user:
            shutil.chown(self._directory.name, user)
        self._process_options = {"user": user, "cwd": self._directory.name, "stdout": subprocess.DEVNULL}
        options = ["-D", "data", "-U", "retina", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([find_program("initdb"), *options], check=True, **self._process_options)
        self.start()
        return self

    def __exit__(self, *_):
        self.simulate_crash()
        self._directory.cleanup()

    def start(self):
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self._port), "-k", "", self._fsync_option]
        command = [find_program("postgres"), *options]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._process_options)
        wait_until(
            lambda: self._execute_statement("SELECT 1"), "PostgreSQL", ignored_errors=psycopg.OperationalError
        )

    def simulate_crash(self):
        """Stop without a checkpoint, so that the next start replays the write-ahead log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def create_database(self, template_url=None):
        """Create an empty database, or a copy of the unused one at `template_url`, and return its URL."""
        name = f"test_{os.urandom(4).hex()}"
        template_name = template_url.rpartition("/")[2] if template_url else "DEFAULT"
        self._execute_statement(f"CREATE DATABASE {name} TEMPLATE {template_name}")
        return f"{self._url}/{name}"

    def _execute_statement(self, statement):
        with psycopg.connect(f"{self._url}/postgres", autocommit=True) as connection:
            return connection.execute(statement).statusmessage


class RedisServer:
    """A server without persistence, so a restart loses every message."""

    def __init__(self):
        self._port = find_free_port()
        self.url = f"redis://127.0.0.1:{self._port}/0"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self._port), "--save", ""]
        self._process = subprocess.Popen([find_program("redis-server"), *options], stdout=subprocess.DEVNULL)
        with redis.Redis.from_url(self.url) as client:
            wait_until(client.ping, "Redis", ignored_errors=redis.ConnectionError)

    def kill(self):
        self._process.kill()
        self._process.wait()


class SeaweedServer:
    """An S3 server with one bucket. `variables` are the environment variables that point boto3 at it."""

    BUCKET = "retina"

    def __init__(self, directory):
        self._directory = directory
        components = ("master", "volume", "filer", "s3")
        self._ports = {
            f"{component}.port{suffix}": find_free_port()
            for component in components
            for suffix in ("", ".grpc")
        }
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": "test-access-key",
            "AWS_SECRET_ACCESS_KEY": "test-secret-key",
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        self.client = boto3.client(
            "s3",
            endpoint_url=self.variables["AWS_ENDPOINT_URL"],
            aws_access_key_id=self.variables["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.variables["AWS_SECRET_ACCESS_KEY"],
            region_name=self.variables["AWS_DEFAULT_REGION"],
            config=Config(proxies={}, retries={"total_max_attempts": 1}),
        )

    def __enter__(self):
        self._directory.mkdir()
        self.start(lambda: self.client.create_bucket(Bucket=self.BUCKET))
        return self

    def __exit__(self, *_):
        self.kill()
        self.client.close()

    def start(self, readiness_probe):
        """Start the server with its existing data, and wait until `readiness_probe` succeeds."""
        options = self._ports | {
            "dir": ".",
            "ip": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 1024,
            "volume.minFreeSpace": "128MiB",
            "filer.localSocket": "filer.sock",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        command = [
            find_program("weed"),
            "server",
            "-s3",
            *(f"-{name}={value}" for name, value in options.items()),
        ]
        with (self._directory / "log").open("a") as log:
            self._process = subprocess.Popen(
                command, cwd=self._directory, env=self.variables, stdout=log, stderr=log
            )
        try:
            wait_until(readiness_probe, "SeaweedFS", ignored_errors=(BotoCoreError, ClientError))
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self._process.kill()
        self._process.wait()

    def list_object_keys(self):
        return [entry["Key"] for entry in self.client.list_objects_v2(Bucket=self.BUCKET).get("Contents", [])]
