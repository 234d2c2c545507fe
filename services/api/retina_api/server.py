"""The listening socket and the Uvicorn server that runs the API."""

import resource
import socket
from contextlib import suppress

import uvicorn
from fastapi import FastAPI
from starlette.formparsers import MultiPartParser

from retina_core.exceptions import ConfigurationError
from retina_screening import limits

SHUTDOWN_TIMEOUT_SECONDS = 10
MAX_IN_MEMORY_PART_BYTES = 64 * 1024
MIN_OPEN_FILE_LIMIT = 10 * limits.MAX_BATCH_PARTS


def create_listener(host: str, port: int) -> socket.socket:
    """Bind a TCP socket. If `port` is 0, the operating system selects a free port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise ConfigurationError(
            f"Cannot listen on {host} port {port}: {error}. Choose another port with --port."
        ) from None
    # Accepted sockets inherit the option. Without it, delayed ACKs add 40 ms to each small response.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def format_base_url(host: str, port: int) -> str:
    """Return the HTTP URL of a host name or an IPv4 or IPv6 address."""
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run_server(app: FastAPI, listener: socket.socket) -> None:
    """Serve `app` on `listener` until SIGINT or SIGTERM arrives."""
    _configure_multipart_spooling()
    # Uvicorn's access log is disabled because request paths contain patient ids.
    config = uvicorn.Config(
        app, log_config=None, access_log=False, timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def _configure_multipart_spooling() -> None:
    """Spool large parts to disk, and raise the open file limit because each one holds a descriptor."""
    MultiPartParser.spool_max_size = MAX_IN_MEMORY_PART_BYTES
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft_limit < MIN_OPEN_FILE_LIMIT:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(MIN_OPEN_FILE_LIMIT, hard_limit), hard_limit))
