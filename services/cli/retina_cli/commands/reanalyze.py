"""`retina reanalyze`: queue a clinic's images for analysis with the current models."""

import argparse


def add_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the `reanalyze` command."""
    parser = subparsers.add_parser("reanalyze", help="reanalyse a clinic's images, keeping earlier results")
    parser.add_argument("--clinic", required=True, metavar="NAME")
    parser.add_argument(
        "--outdated", action="store_true", help="only images that failed, or were analysed by other versions"
    )
    parser.set_defaults(run=_queue_reanalysis)


def _queue_reanalysis(args: argparse.Namespace) -> int:
    from retina_cli.context import open_context
    from retina_screening.services.analyses import is_outdated, queue_clinic_reanalysis
    from retina_screening.services.clinics import get_clinic

    with open_context() as context:
        clinic_id = get_clinic(context.database, args.clinic).id
        options = context.settings.get_analysis_options()
        queued_count = queue_clinic_reanalysis(
            context.database, clinic_id, lambda image: not args.outdated or is_outdated(image, options)
        )
    print(f"Queued {queued_count:,} images. The service's workers take them after any new uploads.")
    return 0
