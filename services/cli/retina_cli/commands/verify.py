"""`retina verify`: check the integrity of the stored files, results and derived data."""

import argparse
from typing import TYPE_CHECKING

from retina_core.exceptions import ConfigurationError

if TYPE_CHECKING:
    from retina_screening.context import AppContext


def add_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the `verify` command."""
    summary = "check that every stored file is present and unchanged, as after a restore"
    parser = subparsers.add_parser("verify", help=summary)
    parser.add_argument(
        "--delete-orphans", action="store_true", help="also delete the stored files that belong to no image"
    )
    parser.add_argument(
        "--rebuild", action="store_true", help="first rebuild the search index and the statistics' summaries"
    )
    parser.set_defaults(run=_run_verification)


def _run_verification(args: argparse.Namespace) -> int:
    from retina_cli.context import open_context
    from retina_screening.services.api_keys import list_keys
    from retina_screening.services.derived_data import rebuild_derived_data
    from retina_screening.services.integrity import iterate_identifier_issues
    from retina_screening.services.orphans import delete_all_orphans

    with open_context() as context:
        # `retina migrate` after a failed `pg_restore` leaves a valid schema without any rows.
        if not list_keys(context.database):
            raise ConfigurationError("The database is empty. If it was restored, the restore failed.")
        for issue in iterate_identifier_issues(context.database):
            print(issue)
        if args.rebuild:
            rebuild_derived_data(context.database)
        exit_status = verify_stored_data(context)
        # Corruption suggests that the database and the file store do not belong together.
        if args.delete_orphans and exit_status == 0:
            print(f"Orphans deleted: {delete_all_orphans(context):,}.")
        return exit_status


def verify_stored_data(context: AppContext) -> int:
    """Print each error in the derived data and the files. Return 1 if there is one, otherwise 0."""
    from retina_screening.services.derived_data import verify_derived_data

    errors = list(verify_derived_data(context.database))
    for error in errors:
        print(f"{error} Run `retina verify --rebuild`.")
    return 1 if _verify_stored_files(context) or errors else 0


def _verify_stored_files(context: AppContext) -> int:
    """Print each corrupt image and a summary. Return 1 if an image is corrupt, otherwise 0."""
    from tqdm import tqdm

    from retina_screening.services.integrity import verify_images
    from retina_screening.storage.base import StorageError

    checked_count = corrupt_count = 0
    try:
        for image_id, errors in tqdm(verify_images(context), unit=" images", disable=None):
            checked_count += 1
            if errors:
                corrupt_count += 1
                tqdm.write(f"Image {image_id}: {', '.join(errors)}.")
    except StorageError as error:
        raise ConfigurationError(
            f"{error.strerror} Verification stopped after {checked_count:,} images."
        ) from None
    print(f"Images checked: {checked_count:,}. Damaged: {corrupt_count:,}.")
    return 1 if corrupt_count else 0
