"""`retina upload`: upload files and directories to the service once."""

import argparse
from pathlib import Path

from retina_cli.arguments import (
    CAMERA_SETTINGS_HELP,
    add_upload_options,
    create_metadata_resolver,
    validate_job_count,
)
from retina_core.exceptions import InputError


def add_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the `upload` command to `subparsers`."""
    parser = subparsers.add_parser(
        "upload", help="upload files, directories and zip archives", epilog=CAMERA_SETTINGS_HELP
    )
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH")
    add_upload_options(parser)
    parser.add_argument("--jobs", type=int, default=4, metavar="N", help="concurrent uploads (default: 4)")
    parser.add_argument(
        "--patience",
        type=float,
        default=60,
        metavar="SECONDS",
        help="retry timeout during an outage (default: 60)",
    )
    parser.add_argument("--again", action="store_true", help="also upload files that were already uploaded")
    parser.set_defaults(run=run_command)


def run_command(args: argparse.Namespace) -> int:
    """Upload the files, and return 1 if any was not delivered."""
    from retina_camera.archive_members import expand_archives
    from retina_camera.bulk_upload import BulkUpload, print_summary
    from retina_camera.config import load_camera_settings
    from retina_camera.dry_run import print_dry_run
    from retina_camera.uploader import open_uploader
    from retina_core.io.discovery import expand_wildcards, find_files

    validate_job_count(args.jobs)
    args.paths = expand_wildcards(args.paths)
    files = find_files(args.paths)
    if not files:
        raise InputError(f"There are no files to upload in {', '.join(map(str, args.paths))}.")
    selection = expand_archives(files)
    resolver = create_metadata_resolver(args, list(selection.paths), selection.member_paths)
    if args.dry_run:
        return 0 if print_dry_run(selection, resolver) else 1
    with open_uploader(load_camera_settings()) as uploader:
        bulk_upload = BulkUpload(
            uploader, thread_count=args.jobs, retry_timeout_seconds=args.patience, ignore_log=args.again
        )
        results = bulk_upload.upload_files(selection, resolver)
    print_summary(results)
    return 1 if any(result.is_undelivered for result in results.values()) else 0
