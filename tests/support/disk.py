"""A size-limited tmpfs that a test can fill, mounted in a private mount namespace."""

import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

MIB = 2**20


class TemporaryFilesystem:
    """Commands that start with `command_prefix` see the tmpfs at `mount_point`.

    `command_prefix` is empty if the system forbids unprivileged namespaces.
    """

    def __init__(self, mount_point, size_mib):
        self._mount_point, self._size_mib = mount_point, size_mib
        self.command_prefix = []

    def __enter__(self):
        self._mount_point.mkdir()
        script = f'mount -t tmpfs -o size={self._size_mib}m,mode=700 small "$0" && echo mounted && exec cat'
        unshare = 'exec unshare --map-root-user --mount sh -c "$0" "$1"'
        self._process = subprocess.Popen(
            ["sh", "-c", unshare, script, self._mount_point], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        if self._process.stdout.readline():
            self.command_prefix = (
                f"nsenter -t {self._process.pid} --user --mount --preserve-credentials".split()
            )
        return self

    def __exit__(self, *_):
        self._process.communicate()

    @contextmanager
    def exhaust_space(self):
        """Leave no free block for the duration of the `with` statement."""
        filler_path = Path(f"/proc/{self._process.pid}/root{self._mount_point}/filler")
        statistics = os.statvfs(filler_path.parent)
        assert statistics.f_blocks * statistics.f_frsize == self._size_mib * MIB, "The tmpfs is not mounted."
        with suppress(OSError), filler_path.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(MIB))
        try:
            yield
        finally:
            filler_path.unlink()
