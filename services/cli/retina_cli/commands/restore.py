"""`retina restore`: restore the embedded service from a backup and verify the result."""

import argparse
from pathlib import Path

from retina_cli.commands.verify import verify_stored_data


def add_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the `restore` command."""
    parser = subparsers.add_parser("restore", help="restore a backup into a new data directory and verify it")
    parser.add_argument("directory", type=Path, metavar="DIR", help="a directory written by retina backup")
    parser.set_defaults(run=_run_restore)


def _run_restore(args: argparse.Namespace) -> int:
    from retina_cli.context import open_unprepared_context
    from retina_screening.backup import restore_backup
    from retina_screening.services.erasure import apply_logged_erasures

    with open_unprepared_context() as context:
        restore_backup(context, args.directory)
        print(f"Restored {args.directory} to {context.data_directory}.")
        context.prepare_database(create=False)
        print(
            f"Erasures applied: {apply_logged_erasures(context):,}. "
            "To apply those of another erasure log, run `retina erasures apply DIR`."
        )
        return verify_stored_data(context)
