"""`retina evaluate`: score the analysis against a labelled dataset."""

import argparse
import json
from pathlib import Path

from retina_cli.arguments import add_method_options, parse_method_options


def add_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the `evaluate` command to `subparsers`."""
    parser = subparsers.add_parser("evaluate", help="score the analysis against a labelled directory")
    parser.add_argument("--data", type=Path, required=True, help="a directory with manifest.csv")
    parser.add_argument("--split", default="test", help="the manifest's split to score (default: test)")
    parser.add_argument("--sets", nargs="+", default=(), help="score these sets only")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the metrics here")
    parser.add_argument(
        "--patches", action="store_true", help="also score spectral grouping around annotated junctions"
    )
    add_method_options(parser)
    parser.set_defaults(run=run_evaluation)


def run_evaluation(args: argparse.Namespace) -> int:
    """Print the metrics of each set, and write them to `args.json` if it is given."""
    from retina_core.datasets.manifest import load_dataset

    options, process_count = parse_method_options(args)
    samples = load_dataset(args.data, args.split, args.sets)

    # Imported after the manifest is validated, because the pipeline takes seconds to load.
    from retina_core.evaluation.evaluator import evaluate_dataset

    metrics_by_set = evaluate_dataset(samples, options, process_count, include_patches=args.patches)
    for set_name, metrics in metrics_by_set.items():
        for metric_name, value in metrics.items():
            print(f"{set_name:16} {metric_name:32} {value:8.3f}")
    if args.json:
        args.json.write_text(json.dumps(metrics_by_set, indent=1), encoding="utf-8")
    return 0
