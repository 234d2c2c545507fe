"""`retina watch`: upload each file that a camera saves in a directory."""

import argparse
from pathlib import Path

from retina_cli.arguments import CAMERA_SETTINGS_HELP, add_upload_options, create_metadata_resolver
from retina_cli.signals import exit_on_sigterm
from retina_core.exceptions import InputError


def add_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the `watch` command to `subparsers`."""
    parser = subparsers.add_parser(
        "watch",
        help="upload each file that a camera saves in a directory, and advise on retakes",
        epilog=CAMERA_SETTINGS_HELP,
    )
    parser.add_argument("paths", nargs=1, type=Path, metavar="DIR")
    add_upload_options(parser)
    parser.set_defaults(run=run_command)


def run_command(args: argparse.Namespace) -> int:
    """Watch the directory until interrupted."""
    from retina_camera.archive_members import FileSelection
    from retina_camera.config import load_camera_settings
    from retina_camera.console import print_info
    from retina_camera.dry_run import print_dry_run
    from retina_camera.file_list_reloader import FileListReloader
    from retina_camera.uploader import open_uploader
    from retina_camera.watcher import DirectoryWatcher
    from retina_core.io.discovery import find_files, get_absolute_path
    from retina_core.metadata.patterns import FilenamePattern

    (directory,) = args.paths
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory.")
    if args.dry_run:
        selection = FileSelection({name: path for path, name in find_files([directory])}, archive_errors={})
        return 0 if print_dry_run(selection, create_metadata_resolver(args, list(selection.paths))) else 1
    reloader = FileListReloader(
        args.list, FilenamePattern(args.pattern) if args.pattern else None, args.id_column
    )
    exit_on_sigterm()
    with open_uploader(load_camera_settings()) as uploader:
        print_info(f"Watching {directory}. Press Ctrl-C to stop.")
        DirectoryWatcher(get_absolute_path(directory), uploader, reloader).run_forever()
    return 0
