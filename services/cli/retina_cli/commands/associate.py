"""`retina associate`: test a cohort's biomarkers for association with its phenotypes."""

import argparse
import sys
from functools import partial
from pathlib import Path

from retina_cli.arguments import add_id_column_option
from retina_core.exceptions import InputError

MAX_PRINTED_ROWS = 15


def add_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the `associate` command to `subparsers`."""
    parser = subparsers.add_parser("associate", help="regress a cohort's biomarkers on its phenotypes")
    parser.add_argument(
        "table",
        type=Path,
        metavar="BIOMARKERS.csv",
        help="the service's export, or the table of retina analyze",
    )
    parser.add_argument("phenotypes", type=Path, nargs="?", metavar="PHENOTYPES", help="a CSV or xlsx file")
    add_id_column_option(parser)
    add_list_option = partial(parser.add_argument, nargs="+", action="extend", default=[])
    add_list_option(
        "--exposure", metavar="COLUMN", help="columns to test, each in a separate model (default: all)"
    )
    add_list_option(
        "--outcome", metavar="COLUMN", help="instead of --exposure: columns for which to estimate odds ratios"
    )
    parser.add_argument(
        "--reference", metavar="GROUP", help="reference group (default: healthy, else the largest)"
    )
    add_list_option("--covariates", metavar="COLUMN", help="additional covariates")
    add_list_option("--without", choices=("age", "sex"), help="default covariates to omit")
    add_list_option("--by", choices=("eye", "field"), help="fit a separate model for each eye or field")
    add_list_option(
        "--vessel", choices=("all", "artery", "vein"), help="vessel types whose biomarkers are tested"
    )
    add_list_option(
        "--biomarkers",
        metavar="NAME",
        help="biomarkers to test (default: all but pixel lengths and coverage)",
    )
    parser.add_argument(
        "--out", type=Path, default=Path("associations"), metavar="DIR", help="output directory"
    )
    parser.set_defaults(run=run_command)


def run_command(args: argparse.Namespace) -> int:
    """Run the study, and print the associations with the smallest p-values."""
    from retina_core.cohort.regression import DEFAULT_COVARIATES, FDR_THRESHOLD, Study, rank_results
    from retina_core.cohort.study import (
        load_cohort,
        run_study,
        select_biomarkers,
        select_default_phenotypes,
        summarize_missing_estimates,
    )

    if args.exposure and args.outcome:
        raise InputError("--exposure and --outcome cannot be combined. Run the command once for each.")
    cohort = load_cohort(args.table, args.phenotypes, args.id_column)
    for warning in cohort.warnings:
        print(warning, file=sys.stderr)
    covariates = dict.fromkeys((*DEFAULT_COVARIATES, *args.covariates))
    study = Study(
        phenotypes=args.outcome or args.exposure or select_default_phenotypes(cohort, args.covariates),
        biomarkers=select_biomarkers(cohort, args.biomarkers, args.vessel),
        covariates=[name for name in covariates if name not in args.without],
        stratum_columns=args.by,
        reference_group=args.reference,
        biomarker_as_exposure=bool(args.outcome),
    )
    results = run_study(cohort, study, args.out)
    ranked_results = rank_results(results)
    printed_rows = ranked_results[:MAX_PRINTED_ROWS].drop(columns=["sd", "missing"])
    print(printed_rows.to_string(index=False, float_format="{:.3g}".format))
    significant_count = (ranked_results["q"] < FDR_THRESHOLD).sum()
    print(f"{significant_count} of {len(ranked_results)} tests have q < {FDR_THRESHOLD}: {args.out}")
    if missing_summary := summarize_missing_estimates(results, study):
        print(missing_summary, file=sys.stderr)
    return 0
