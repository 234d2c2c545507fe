"""Signal handling for the commands that run until they are stopped."""

import signal
import sys


def exit_on_sigterm() -> None:
    """Make SIGTERM raise `SystemExit` with status 0, so that context managers and `finally` blocks run."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
