"""Parse the command line and dispatch to a command."""

import argparse
import sys
from collections.abc import Sequence

from retina_cli.commands import (
    analyze,
    associate,
    backup,
    calibrate,
    clinics,
    erasures,
    evaluate,
    keys,
    listen,
    migrate,
    pacs,
    reanalyze,
    restore,
    serve,
    train,
    upload,
    verify,
    watch,
    worker,
)
from retina_core.exceptions import RetinaError

EXIT_ERROR = 2
EXIT_INTERRUPTED = 130

_ADD_COMMAND_FUNCTIONS = (
    analyze.add_command,
    associate.add_command,
    backup.add_command,
    calibrate.add_command,
    clinics.add_command,
    erasures.add_command,
    evaluate.add_command,
    keys.add_command,
    listen.add_command,
    migrate.add_command,
    pacs.add_command,
    reanalyze.add_command,
    restore.add_command,
    serve.add_command,
    train.add_command,
    upload.add_command,
    verify.add_command,
    watch.add_command,
    worker.add_command,
)


def create_parser() -> argparse.ArgumentParser:
    """Return the parser of the `retina` command and its subcommands."""
    parser = argparse.ArgumentParser(prog="retina", description="Retinal image analysis and screening.")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add_command in _ADD_COMMAND_FUNCTIONS:
        add_command(subparsers)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command that `arguments` selects, and return its exit status."""
    args = create_parser().parse_args(arguments)
    try:
        return int(args.run(args))
    except RetinaError as error:
        print(f"retina: {error}", file=sys.stderr)
        return EXIT_ERROR
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
