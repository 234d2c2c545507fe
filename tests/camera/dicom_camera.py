"""A DICOM camera, simulated with DCMTK."""

import re
import subprocess
from pathlib import Path

from tests.support.servers import TIMEOUT_SECONDS, find_program


def run_dcmtk(program, *arguments):
    dcmtk_directory = Path(find_program("dcmdump")).parent  # pynetdicom also installs a storescu
    command = [dcmtk_directory / program, *map(str, arguments)]
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=TIMEOUT_SECONDS
    )


def send_c_store(port, path, *options, calling_ae_title="CAMERA", called_ae_title="RETINA"):
    return run_dcmtk(
        "storescu", "-v", "-aet", calling_ae_title, "-aec", called_ae_title, *options, "127.0.0.1", port, path
    )


def start_listener(workstation, options=("--keep-days", 0)):
    listener = workstation.start_client(
        "listen", "--allow", "CAMERA", "--port", 0, "--spool", workstation.home_directory / "spool", *options
    )
    return listener, re.search(r"127\.0\.0\.1 port (\d+)", listener.wait_for_line("Listening"))[1]
