"""`retina backup`: copy the embedded service's database and files while it runs."""

import argparse
from pathlib import Path


def add_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the `backup` command."""
    parser = subparsers.add_parser("backup", help="back up the embedded service, which can keep running")
    parser.add_argument("directory", type=Path, metavar="DIR", help="a new or empty directory")
    parser.set_defaults(run=_run_backup)


def _run_backup(args: argparse.Namespace) -> int:
    from retina_cli.context import open_unprepared_context
    from retina_screening.backup import create_backup

    with open_unprepared_context() as context:
        create_backup(context, args.directory)
    print(f"Backed up {context.data_directory} to {args.directory}.")
    if storage_url := context.settings.storage_url:
        print(f"The backup excludes the files in {storage_url}. Copy them with your provider's tools.")
    return 0
