"""Command-line options that several commands share."""

import argparse
import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from retina_core.exceptions import InputError
from retina_core.options import Grouping, JunctionMethod, Options, Segmenter

if TYPE_CHECKING:
    from retina_core.metadata.resolver import MetadataResolver

CAMERA_SETTINGS_HELP = "The service's address is taken from RETINA_URL, and the key from RETINA_API_KEY."


def add_id_column_option(parser: argparse.ArgumentParser) -> None:
    """Add `--id-column`, which selects a table's column of patient ids."""
    parser.add_argument(
        "--id-column", metavar="HEADER", help="the column of patient ids, if several columns could hold them"
    )


def add_metadata_options(parser: argparse.ArgumentParser) -> None:
    """Add `--list`, `--id-column` and `--pattern`, the sources of each file's metadata."""
    parser.add_argument(
        "--list",
        type=Path,
        metavar="FILE",
        help="CSV or xlsx list with the columns file, patient_id, eye and date",
    )
    add_id_column_option(parser)
    parser.add_argument(
        "--pattern",
        metavar="TEXT",
        help="filename pattern, such as '{patient_id}/*_{eye}_{date}*'",
    )


def add_upload_options(parser: argparse.ArgumentParser) -> None:
    """Add the metadata options and `--dry-run`."""
    add_metadata_options(parser)
    parser.add_argument("--dry-run", action="store_true", help="print each file's metadata without uploading")


def create_metadata_resolver(
    args: argparse.Namespace, file_names: list[str], member_paths: dict[str, str] | None = None
) -> MetadataResolver:
    """Create the resolver for `file_names`, the files in `args.paths`, and warn of unused list entries.

    `member_paths` gives, by name, the path of each zip member within its archive.
    """
    from retina_core.io.metadata_sources import MetadataSources

    sources = MetadataSources(args.list, args.id_column, args.pattern)
    return sources.create_resolver(args.paths, file_names, partial(print, file=sys.stderr), member_paths)


def add_method_options(parser: argparse.ArgumentParser) -> None:
    """Add `--jobs` and one argument for each field of `Options`."""
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="single-threaded processes (default: all cores)"
    )
    parser.add_argument("--segmenter", choices=get_args(Segmenter), default=Options.segmenter)
    parser.add_argument("--junctions", choices=get_args(JunctionMethod), default=Options.junctions)
    parser.add_argument("--grouping", choices=get_args(Grouping), default=Options.grouping)
    parser.add_argument("--models", type=Path, metavar="DIR", help="models that replace the bundled ones")
    parser.add_argument("--measure-ungradable", action="store_true", help="also measure ungradable images")


def validate_job_count(job_count: int | None) -> None:
    """Raise `InputError` if the value of `--jobs` is less than 1."""
    if job_count is not None and job_count < 1:
        raise InputError(f"--jobs must be at least 1, not {job_count}.")


def parse_method_options(args: argparse.Namespace) -> tuple[Options, int]:
    """Return the analysis options and the process count."""
    from retina_core.models.card import get_model_versions

    validate_job_count(args.jobs)
    options = Options(args.segmenter, args.junctions, args.grouping, args.models, args.measure_ungradable)
    get_model_versions(args.models)  # fail on a corrupt model before any image is analysed
    return options, args.jobs or os.process_cpu_count() or 1
