"""`retina serve`: run the HTTP API, with embedded workers if no broker is configured."""

import argparse
import threading
from contextlib import ExitStack
from functools import partial

from retina_cli.signals import exit_on_sigterm


def add_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the `serve` command."""
    parser = subparsers.add_parser("serve", help="run the screening service")
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s; 0 selects a free port")
    parser.add_argument(
        "--demo", action="store_true", help="add a demonstration clinic, and print its API key"
    )
    parser.set_defaults(run=_run_service)


def _run_service(args: argparse.Namespace) -> int:
    from retina_api.app import create_app
    from retina_api.server import create_listener, format_base_url, run_server
    from retina_cli.context import open_context
    from retina_cli.demo import run_demo
    from retina_screening.jobs import broker
    from retina_screening.services.erasure import apply_logged_erasures
    from retina_worker.supervisor import supervise_workers

    exit_on_sigterm()  # Uvicorn re-raises the signal after its shutdown, and the workers must then stop
    with ExitStack() as stack:
        context = stack.enter_context(open_context(create_database=True))
        listener = stack.enter_context(create_listener(args.host, args.port))
        context.prepare_storage()
        apply_logged_erasures(context)  # the database may have been restored from a backup
        context.settings.get_analysis_options()  # an invalid option must fail at startup, not in every job
        if broker_url := context.settings.broker_url:
            celery_app = broker.create_celery_app(broker_url)
            app = create_app(context, partial(broker.notify_workers, celery_app, context.database))
        else:
            app = create_app(context, stack.enter_context(supervise_workers(context)))

        base_url = format_base_url(args.host, listener.getsockname()[1])
        storage_location = context.settings.storage_url or context.data_directory
        print(f"Serving on {base_url} (Ctrl-C stops it). The files are in {storage_location}.", flush=True)
        if args.demo:
            threading.Thread(target=run_demo, args=(context, base_url), daemon=True).start()
        run_server(app, listener)
    return 0
