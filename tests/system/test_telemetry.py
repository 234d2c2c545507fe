"""With an empty home directory, no process creates a device id or attempts a connection."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

from tests.support.api_calls import SAMPLE_JPEG, assert_success, get_image, post_image
from tests.support.servers import TIMEOUT_SECONDS
from tests.support.service import RETINA_COMMAND, Service

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed.")


class Sandbox:
    """Runs commands with an empty HOME. strace records and fails each `connect`, also from native code."""

    def __init__(self, directory):
        self.home_directory = directory / "home"
        self.home_directory.mkdir()
        self._trace_path = directory / "trace"
        self.command_prefix = [
            *("strace", "--follow-forks", "--seccomp-bpf", f"--output={self._trace_path}"),
            *("--trace=connect", "--inject=connect:error=ENETUNREACH"),
            *("env", f"HOME={self.home_directory}"),
        ]

    def run_command(self, *command):
        subprocess.run([*self.command_prefix, *command], check=True, timeout=TIMEOUT_SECONDS)

    def list_connections(self):
        return [line for line in self._trace_path.read_text().splitlines() if "AF_INET" in line]

    def assert_no_telemetry(self):
        assert self.list_connections() == []
        assert list(self.home_directory.rglob("*")) == []


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    # An inherited opt-out, or the variables by which libraries detect CI, would mask a regression.
    for name in os.environ.keys() - {"PATH", "LD_LIBRARY_PATH", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    return Sandbox(tmp_path)


def test_sandbox_records_and_blocks_connection(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script = f"import socket; assert socket.socket().connect_ex({listener.getsockname()})"
        sandbox.run_command(sys.executable, "-c", script)
    assert len(sandbox.list_connections()) == 1


def test_analyze_command_sends_no_telemetry(sandbox, tmp_path):
    (tmp_path / "image.jpg").write_bytes(SAMPLE_JPEG)
    sandbox.run_command(*RETINA_COMMAND, "analyze", tmp_path / "image.jpg", "--out", tmp_path / "output")
    assert list(tmp_path.glob("output/**/result.json"))
    sandbox.assert_no_telemetry()


def test_library_use_sends_no_telemetry(sandbox):
    script = """
from retina_core.models.registry import load_model
import huggingface_hub.constants
assert load_model("vessels") and huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY
"""
    sandbox.run_command(sys.executable, "-c", script)
    sandbox.assert_no_telemetry()


def test_embedded_service_sends_no_telemetry(sandbox, tmp_path):
    with Service(tmp_path, command_prefix=sandbox.command_prefix) as service:
        client = service.create_client()
        image_id = assert_success(post_image(client, SAMPLE_JPEG, patient_id="P1"))["id"]
        assert get_image(client, image_id, wait=TIMEOUT_SECONDS)["status"] == "analysed"
    sandbox.assert_no_telemetry()
