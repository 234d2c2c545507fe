"""`retina worker`: run a Celery worker that analyses uploaded images."""

import argparse
from pathlib import Path

from retina_core.exceptions import ConfigurationError


def add_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the `worker` command."""
    parser = subparsers.add_parser("worker", help="run analysis jobs for a service with a broker")
    parser.add_argument(
        "--heartbeat", type=Path, metavar="FILE", help="file to touch every 2 s while healthy"
    )
    parser.set_defaults(run=_start_worker)


def _start_worker(args: argparse.Namespace) -> int:
    from retina_cli.context import open_context
    from retina_screening.config import read_settings

    settings = read_settings()
    if not settings.broker_url:
        raise ConfigurationError(
            "RETINA_BROKER_URL is not set. Without a broker, `retina serve` runs embedded workers."
        )
    if not settings.workers:
        raise ConfigurationError(f"RETINA_WORKERS must be at least 1, got {settings.workers}.")
    settings.get_analysis_options()  # an invalid option must fail at startup, not in every job
    # The context is closed before the pool forks: each process opens separate connections.
    with open_context() as context:
        context.prepare_storage()

    from retina_worker.celery_app import run_worker

    return run_worker(settings.broker_url, settings.workers, args.heartbeat)
