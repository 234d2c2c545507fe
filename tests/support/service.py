"""Run the service as subprocesses that a test can kill and restart.

with Service(tmp_path) as service:
    camera_key = service.create_key(role="upload")
    admin_client = service.create_client()
    service.kill()
    service.start()  # the same address and the same data
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, suppress

import httpx2
import psutil

from retina_core.exceptions import ConflictError
from retina_screening.config import Settings
from retina_screening.context import AppContext
from retina_screening.services.api_keys import create_key
from retina_screening.services.clinics import create_clinic
from tests.support.servers import TIMEOUT_SECONDS, find_free_port, wait_until

RETINA_COMMAND = [sys.executable, "-m", "retina_cli"]


class Service:
    """The embedded service or, given `database_url` and `broker_url`, an API and a Celery worker.

    Extra keyword arguments are `Settings` fields. With `workers=0`, uploads stay queued.
    `variables` are added to the environment, and `command_prefix` is prepended to each command.
    """

    def __init__(self, directory, *, workers=1, variables=None, command_prefix=(), **settings):
        self._variables = variables or {}
        self._command = [*command_prefix, *RETINA_COMMAND]
        self._processes = []
        self.directory = directory
        self.settings = {"data_dir": directory / "data", "workers": workers, **settings}
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.api = self.worker = None
        self._exit_stack = ExitStack()

    def __enter__(self):
        defaults = {"database_url": None, "broker_url": None}
        self.context = AppContext(Settings(**defaults | self.settings))
        self._exit_stack.callback(self.context.database.engine.dispose)
        self._exit_stack.callback(self.kill)
        try:
            self.context.migrate()
            self.start()
        except BaseException:
            self._exit_stack.close()
            raise
        return self

    def __exit__(self, *_):
        self._exit_stack.close()

    @property
    def environment(self):
        inherited_variables = {
            name: value for name, value in os.environ.items() if not name.startswith(("RETINA_", "AWS_"))
        }
        settings = {
            f"RETINA_{name.upper()}": str(value) for name, value in self.settings.items() if value is not None
        }
        return inherited_variables | {"AWS_EC2_METADATA_DISABLED": "true"} | self._variables | settings

    @property
    def log(self):
        return (self.directory / "service.log").read_text()

    def list_log_records(self):
        """Return the JSON lines of the log."""
        return [
            json.loads(line) for line in self.log.splitlines() if line.startswith("{") and line.endswith("}")
        ]

    def start(self, *arguments):
        if "broker_url" in self.settings and self.settings["workers"]:
            self.worker = self.spawn_command("worker")
        self.api = self.start_api(self.port, *arguments)

    def start_api(self, port, *arguments):
        api = self.spawn_command("serve", "--port", str(port), *arguments)

        def is_ready():
            assert api.poll() is None, self.log
            return httpx2.get(f"http://127.0.0.1:{port}/readyz", trust_env=False).is_success

        wait_until(is_ready, "the service", ignored_errors=httpx2.TransportError)
        return api

    def kill(self, *processes):
        """Send SIGKILL to `processes` and their descendants, by default to every process of the service."""
        for process in processes or self._processes:
            if process.poll() is None:
                children = psutil.Process(process.pid).children(recursive=True)
                process.kill()
                for child in children:
                    with suppress(psutil.NoSuchProcess):
                        child.kill()
                process.wait()

    def run_command(self, *arguments, timeout_seconds=TIMEOUT_SECONDS):
        """Run a `retina` command with the service's settings."""
        return subprocess.run(
            [*self._command, *arguments],
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=timeout_seconds,
        )

    def create_key(self, clinic_name="Test clinic", role="admin", owner=None, sites=None):
        """Create an API key. `sites` limits it to the named sites, which are created if missing."""
        with suppress(ConflictError):
            create_clinic(self.context.database, clinic_name)
        return create_key(self.context.database, clinic_name, role, owner, site_names=sites)

    def create_client(self, clinic_name="Test clinic", role="admin", key=None, port=None, sites=None):
        """Return an HTTP client that authenticates with `key`, by default a new API key."""
        headers = {"Authorization": f"Bearer {key or self.create_key(clinic_name, role, sites=sites)}"}
        # Without keep-alive connections, the client stays usable after the service restarts.
        limits = httpx2.Limits(max_keepalive_connections=0)
        client = httpx2.Client(
            base_url=f"http://127.0.0.1:{port or self.port}",
            headers=headers,
            timeout=TIMEOUT_SECONDS + 10,
            limits=limits,
            trust_env=False,
        )
        return self._exit_stack.enter_context(client)

    def spawn_command(self, *arguments):
        """Start a `retina` command in the background, with its output appended to the log."""
        with (self.directory / "service.log").open("a") as log:
            process = subprocess.Popen(
                [*self._command, *arguments], env=self.environment, stdout=log, stderr=log
            )
        self._processes.append(process)
        return process
