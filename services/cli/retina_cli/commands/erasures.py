"""`retina erasures`: export the erasure log, and apply it after a restore."""

import argparse
from pathlib import Path

from retina_core.exceptions import ConfigurationError, InputError


def add_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the `erasures` command and its actions."""
    parser = subparsers.add_parser("erasures", help="export the erasure log, or apply it after a restore")
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    export_parser = actions.add_parser("export", help="copy the log, which has no patient id or name")
    export_parser.add_argument("directory", type=Path, metavar="DIR")
    export_parser.set_defaults(run=_export_erasures)

    apply_parser = actions.add_parser("apply", help="repeat the erasures that the database predates")
    apply_parser.add_argument(
        "directory", type=Path, metavar="DIR", help="an export, a newer backup or the previous data directory"
    )
    apply_parser.set_defaults(run=_apply_erasures)


def _export_erasures(args: argparse.Namespace) -> int:
    from retina_cli.context import open_context
    from retina_screening.storage.erasure_log import LOG_DIRECTORY, copy_records
    from retina_screening.storage.local import LocalStorage

    with open_context() as context:
        try:
            (args.directory / LOG_DIRECTORY).mkdir(parents=True, exist_ok=True)
            record_count = copy_records(context.files.storage, LocalStorage(args.directory))
        except OSError as error:
            raise ConfigurationError(f"The export to {args.directory} failed: {error.strerror}") from None
    print(f"Erasures exported: {record_count:,}.")
    return 0


def _apply_erasures(args: argparse.Namespace) -> int:
    from retina_cli.context import open_context
    from retina_screening.services.erasure import apply_logged_erasures
    from retina_screening.storage.erasure_log import LOG_DIRECTORY, copy_records
    from retina_screening.storage.local import LocalStorage

    if not (args.directory / LOG_DIRECTORY).is_dir():
        raise InputError(f"{args.directory} has no erasure log: it has no directory {LOG_DIRECTORY!r}.")
    with open_context() as context:
        try:
            copy_records(LocalStorage(args.directory), context.files.storage)
            print(f"Erasures applied: {apply_logged_erasures(context):,}.")
        except OSError as error:
            raise ConfigurationError(f"The erasures are incomplete: {error.strerror}") from None
    return 0
