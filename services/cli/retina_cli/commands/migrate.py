"""`retina migrate`: create the database schema or upgrade it to this release."""

import argparse


def add_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the `migrate` command."""
    parser = subparsers.add_parser("migrate", help="create or upgrade the database schema")
    parser.set_defaults(run=_migrate_database)


def _migrate_database(_args: argparse.Namespace) -> int:
    from retina_cli.context import open_unprepared_context

    with open_unprepared_context() as context:
        context.migrate()
    print("The database is up to date.")
    return 0
