"""`retina calibrate`: select the triage thresholds on a programme's graded images."""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from retina_cli.arguments import add_method_options, parse_method_options
from retina_core.exceptions import InputError

if TYPE_CHECKING:
    from retina_core.evaluation.calibration import Calibration
    from retina_core.evaluation.thresholds import GradedVisit
    from retina_core.outcome import ScreeningDecision


def add_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Register the `calibrate` command."""
    parser = subparsers.add_parser("calibrate", help="choose the triage thresholds on your own graded images")
    parser.add_argument("--data", type=Path, required=True, help="a directory with manifest.csv")
    parser.add_argument("--split", default="train", help="the manifest's split to use (default: train)")
    parser.add_argument("--sets", nargs="+", default=(), help="use these sets only")
    parser.add_argument(
        "--sensitivity",
        type=float,
        default=0.95,
        metavar="FRACTION",
        help="of referable patients who must reach a grader or a referral (default: 0.95)",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="write the thresholds here; without it, only show the effect"
    )
    add_method_options(parser)
    parser.set_defaults(run=run_calibrate)


def run_calibrate(args: argparse.Namespace) -> int:
    """Print the effect of the proposed operating point, and write it if `--out` is given."""
    if not 0.5 <= args.sensitivity < 1:
        raise InputError(f"--sensitivity must be at least 0.5 and below 1, not {args.sensitivity:g}.")
    from retina_core.datasets.manifest import load_dataset
    from retina_core.evaluation.calibration import calibrate_operating_point, write_operating_point
    from retina_core.models.card import list_model_paths

    if list_model_paths(args.out):
        if args.models and args.models.resolve() != args.out.resolve():
            raise InputError(
                f"--out {args.out} already contains models, which those of --models {args.models} would "
                "replace. Use an empty directory, or the same one for both options."
            )
        args.models = args.out
        print(f"Using the models in {args.out}.")
    options, process_count = parse_method_options(args)
    samples = load_dataset(args.data, args.split, args.sets)
    calibration = calibrate_operating_point(samples, args.sensitivity, options, process_count)
    _print_calibration(calibration)
    if not args.out:
        print("Nothing was written. To apply these thresholds, run again with --out DIR.")
        return 0
    command = f"retina calibrate --data DATA --sensitivity {args.sensitivity:g}"
    try:
        card_path = write_operating_point(calibration.proposed_point, options.models, args.out, command)
    except OSError as error:
        raise InputError(f"Cannot write {error.filename or args.out}: {error.strerror}.") from error
    print(f"Wrote {card_path}. Use it with --models {args.out}, or RETINA_MODELS for workers.")
    return 0


def _print_calibration(calibration: Calibration) -> None:
    from retina_core.evaluation.calibration import build_card_settings

    print(f"{'':44}{'current':>10}{'proposed':>10}")
    for name, threshold in build_card_settings(calibration.proposed_point).items():
        print(f"{name + ' threshold':44}{calibration.current_settings[name]:10.6f}{threshold:10.6f}")
    all_decisions = calibration.current_decisions, calibration.proposed_decisions
    current_counts, proposed_counts = (
        Counter(_iterate_row_labels(calibration.visits, decisions)) for decisions in all_decisions
    )
    for label in sorted(current_counts | proposed_counts):
        print(f"{label:44}{current_counts[label]:10}{proposed_counts[label]:10}")
    changed_count = sum(
        (current.outcome, current.urgent) != (proposed.outcome, proposed.urgent)
        for current, proposed in zip(*all_decisions, strict=True)
    )
    print(f"{changed_count} of {len(calibration.visits)} visits would change outcome or urgency.")
    if calibration.excluded_patient_count:
        print(f"Patients excluded for an image without a dr_grade: {calibration.excluded_patient_count}.")


def _iterate_row_labels(
    visits: Sequence[GradedVisit], decisions: Sequence[ScreeningDecision]
) -> Iterator[str]:
    """Yield each visit's reference standard and decision, such as "severe, refer, urgent"."""
    for visit, decision in zip(visits, decisions, strict=True):
        group = "severe" if visit.is_severe else "referable" if visit.is_referable else "not referable"
        yield f"{group}, {decision.outcome}{', urgent' if decision.urgent else ''}"
