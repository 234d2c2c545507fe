"""`retina analyze`: analyse image files and directories without a server."""

import argparse
from pathlib import Path
from typing import get_args

from retina_cli.arguments import add_metadata_options, add_method_options, parse_method_options
from retina_core.options import Modality


def add_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Register the `analyze` command."""
    parser = subparsers.add_parser("analyze", help="analyse image files or directories, without a server")
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="output directory; a repeated run resumes"
    )
    parser.add_argument("--masks", action="store_true", help="also write masks and an overlay")
    parser.add_argument(
        "--from-masks",
        type=Path,
        metavar="DIR",
        help="measure these masks instead of the models' segmentations",
    )
    parser.add_argument("--modality", choices=get_args(Modality), help="default: inferred from the pixels")
    parser.add_argument("--microns-per-pixel", type=float, help="default: from the file header, or estimated")
    add_metadata_options(parser)
    add_method_options(parser)
    parser.set_defaults(run=run_analyze)


def run_analyze(args: argparse.Namespace) -> int:
    """Analyse the files. Return 1 if any image was rejected, otherwise 0."""
    from retina_core.batch.image_table import TABLE_FILENAME
    from retina_core.batch.runner import BatchSettings, run_batch
    from retina_core.io.metadata_sources import MetadataSources

    options, process_count = parse_method_options(args)
    settings = BatchSettings(
        output_directory=args.out,
        metadata_sources=MetadataSources(args.list, args.id_column, args.pattern),
        options=options,
        modality=args.modality,
        microns_per_pixel=args.microns_per_pixel,
        write_masks=args.masks,
        mask_directory=args.from_masks,
        process_count=process_count,
    )
    status_counts = run_batch(args.paths, settings).status_counts
    summary = ", ".join(f"{count} {status}" for status, count in sorted(status_counts.items()))
    print(f"{summary}: {args.out / TABLE_FILENAME}")
    return 1 if status_counts["rejected"] else 0
