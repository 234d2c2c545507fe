"""`retina listen`: receive images from DICOM cameras and upload them."""

import argparse
from functools import partial
from pathlib import Path

from retina_cli.arguments import CAMERA_SETTINGS_HELP
from retina_cli.signals import exit_on_sigterm
from retina_core.exceptions import InputError

SECONDS_PER_DAY = 86_400


def add_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the `listen` command to `subparsers`."""
    parser = subparsers.add_parser(
        "listen", help="receive images from DICOM cameras and upload them", epilog=CAMERA_SETTINGS_HELP
    )
    parser.add_argument(
        "--allow",
        action="append",
        required=True,
        metavar="TITLE",
        help="a camera's AE title; may be repeated",
    )
    parser.add_argument("--host", default="127.0.0.1", help="address to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, default=11112, help="default: 11112")
    parser.add_argument("--title", default="RETINA", help="this receiver's AE title (default: RETINA)")
    parser.add_argument("--spool", type=Path, metavar="DIR", help="directory for received files")
    parser.add_argument(
        "--keep-days",
        type=float,
        default=14,
        metavar="DAYS",
        help="time for which delivered files stay in the spool (default: 14)",
    )
    parser.set_defaults(run=run_command)


def run_command(args: argparse.Namespace) -> int:
    """Receive and upload images until interrupted."""
    from retina_camera.config import create_private_directory, load_camera_settings
    from retina_camera.console import print_info
    from retina_camera.dicom_receiver import run_receiver
    from retina_camera.file_list_reloader import FileListReloader
    from retina_camera.spool import Spool
    from retina_camera.uploader import open_uploader
    from retina_camera.watcher import DirectoryWatcher
    from retina_core.io.discovery import get_absolute_path

    if not args.keep_days >= 0:
        raise InputError(f"--keep-days must be at least 0, not {args.keep_days:g}.")
    settings = load_camera_settings()
    if not args.spool:
        create_private_directory(settings.state_dir)
    spool = Spool(get_absolute_path(args.spool or settings.state_dir / f"received-{args.port}"))
    exit_on_sigterm()
    with (
        open_uploader(settings) as uploader,
        spool.hold_lock(),
        run_receiver(spool, (args.host, args.port), args.title, args.allow) as port,
    ):
        print_info(f"Listening as {args.title} on {args.host} port {port}. Files wait in {spool.directory}.")
        remove_expired_file = partial(
            spool.remove_expired_file,
            upload_log=uploader.upload_log,
            retention_seconds=args.keep_days * SECONDS_PER_DAY,
        )
        DirectoryWatcher(
            spool.directory,
            uploader,
            FileListReloader(),
            atomic_writes=True,
            on_delivered=remove_expired_file,
        ).run_forever()
    return 0
