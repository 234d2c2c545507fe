"""A simulated camera workstation: an image directory, and the `retina` clients as subprocesses."""

import os
import subprocess
from contextlib import ExitStack
from uuid import uuid4

import numpy as np

from retina_camera.config import CameraSettings
from tests.support.sample_files import build_exif, encode_jpeg
from tests.support.servers import TIMEOUT_SECONDS, wait_until
from tests.support.service import RETINA_COMMAND

FILENAME_PATTERN = "{patient_id}/*_{eye}_{date}*"


def make_noise_image():
    """Return a unique 32 x 32 image, which the analysis rejects immediately."""
    return np.frombuffer(os.urandom(32 * 32 * 3), np.uint8).reshape(32, 32, 3)


def make_noise_jpeg(capture_time="2024:03:05 10:15:00"):
    return encode_jpeg(make_noise_image(), exif=build_exif(capture_time=capture_time))


class ClientProcess:
    def __init__(self, arguments, environment, log_path):
        self._log_path = log_path
        with log_path.open("w") as log_file:
            command = [*RETINA_COMMAND, *map(str, arguments)]
            self.process = subprocess.Popen(command, env=environment, stdout=log_file, stderr=log_file)

    @property
    def output(self):
        return self._log_path.read_text()

    def wait_for_line(self, text):
        """Return the first output line that contains `text`. Fail if the process exits without one."""

        def find_line():
            is_running = self.process.poll() is None
            matching_line = next((line for line in self.output.splitlines() if text in line), None)
            assert matching_line or is_running, self.output
            return matching_line

        return wait_until(find_line, repr(text))

    def kill(self):
        self.process.kill()
        self.process.wait()


class CameraWorkstation(ExitStack):
    """A workstation with an upload key for a new clinic."""

    def __init__(self, service, home_directory):
        super().__init__()
        self.clinic_name = clinic_name = str(uuid4())
        self.home_directory = home_directory
        self.image_directory = home_directory / "camera"
        self.image_directory.mkdir()
        self.admin_client = service.create_client(clinic_name)
        self.settings = CameraSettings(
            url=service.url,
            api_key=service.create_key(clinic_name, "upload"),
            state_dir=home_directory / "state",
        )
        self._environment = os.environ | {
            "RETINA_URL": self.settings.url,
            "RETINA_API_KEY": self.settings.api_key,
            "RETINA_STATE_DIR": str(self.settings.state_dir),
            "PYTHONUTF8": "1",
        }

    def write_file(self, name, content=None):
        path = self.image_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(make_noise_jpeg() if content is None else content)
        return path

    def snapshot_files(self):
        paths = (path for path in self.image_directory.rglob("*") if path.is_file())
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}

    def start_client(self, *arguments, **variables):
        client = ClientProcess(
            arguments, self._environment | variables, self.home_directory / f"{uuid4()}.log"
        )
        self.callback(client.kill)
        return client

    def run_client(self, *arguments, **variables):
        """Run a client to completion, and return its exit code and output."""
        client = self.start_client(*arguments, **variables)
        return client.process.wait(TIMEOUT_SECONDS), client.output

    def list_images(self):
        images, parameters = [], {}
        while True:
            page = self.admin_client.get("/v1/images", params=parameters).raise_for_status().json()
            images += page["items"]
            if not page["next_cursor"]:
                return images
            parameters = {"cursor": page["next_cursor"]}

    def list_assignments(self):
        """Return sorted (file name, patient id) pairs. The patient id of a held image is None."""
        return sorted(((image["file_name"], image["patient_id"]) for image in self.list_images()), key=str)
