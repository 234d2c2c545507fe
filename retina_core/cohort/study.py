"""The steps of `retina associate`: load a cohort, select its variables and write the results."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from retina_core.biomarkers.catalogue import CATALOGUE
from retina_core.cohort.estimators import TOO_FEW_PATIENTS
from retina_core.cohort.forest_plot import save_forest_plot
from retina_core.cohort.phenotypes import KEY_COLUMN_BY_FIELD, read_phenotypes
from retina_core.cohort.regression import DEFAULT_COVARIATES, Study, compute_associations, rank_results
from retina_core.cohort.table import join_phenotypes, read_biomarkers, select_identified_images
from retina_core.exceptions import InputError
from retina_core.table import escape_csv_formula

__all__ = [
    "Cohort",
    "load_cohort",
    "run_study",
    "select_biomarkers",
    "select_default_phenotypes",
    "summarize_missing_estimates",
]

MAX_SUMMARY_REASONS = 5


@dataclass(frozen=True)
class Cohort:
    """The input of a study.

    Attributes
    ----------
    table : DataFrame
        One row for each analysed image that has a patient id.
    phenotype_columns : list of str
        The columns of the phenotype file, except the join keys.
    warnings : list of str
        One message for each reason for which images were excluded.
    """

    table: pd.DataFrame
    phenotype_columns: list[str]
    warnings: list[str]


def load_cohort(
    biomarkers_path: Path, phenotypes_path: Path | None = None, id_column: str | None = None
) -> Cohort:
    """Read a biomarker table, and join it with a phenotype table.

    Parameters
    ----------
    biomarkers_path : Path
        The CSV table of `retina analyze`, or the service's export.
    phenotypes_path : Path, optional
        A CSV or xlsx file. The export needs none, since it has age, sex and conditions.
    id_column : str, optional
        The header of the phenotype table's column of patient ids.

    Returns
    -------
    Cohort
    """
    table = read_biomarkers(biomarkers_path)
    phenotype_columns, warnings = [], []
    if phenotypes_path:
        phenotypes = read_phenotypes(phenotypes_path, id_column)
        phenotype_columns = [name for name in phenotypes if name not in KEY_COLUMN_BY_FIELD.values()]
        image_count = len(table)
        table = join_phenotypes(table, phenotypes)
        if excluded_count := image_count - len(table):
            warnings.append(f"{excluded_count} of {image_count} images have no phenotypes, and are excluded.")
    identified_images = select_identified_images(table)
    if excluded_count := len(table) - len(identified_images):
        warnings.append(f"{excluded_count} images have no patient_id, and are excluded.")
    return Cohort(identified_images, phenotype_columns, warnings)


def select_default_phenotypes(cohort: Cohort, covariates: Sequence[str]) -> list[str]:
    """Select the columns to test when none is specified.

    Parameters
    ----------
    cohort : Cohort
    covariates : sequence of str
        Phenotype columns to omit, in addition to age and sex.

    Returns
    -------
    list of str
        The remaining phenotype columns or, if there is none, the export's ``condition_*`` columns.
    """
    phenotypes = [name for name in cohort.phenotype_columns if name not in (*DEFAULT_COVARIATES, *covariates)]
    conditions = [name for name in cohort.table if name.startswith("condition_")]
    if not (phenotypes or conditions):
        raise InputError("There is no phenotype or condition to test. Specify a column with --exposure.")
    return phenotypes or conditions


def select_biomarkers(
    cohort: Cohort, names: Sequence[str] = (), vessel_types: Sequence[str] = ()
) -> list[str]:
    """Select biomarker columns by name and by vessel type.

    Parameters
    ----------
    cohort : Cohort
    names : sequence of str
        If empty, every anatomical biomarker of the table.
    vessel_types : sequence of {"all", "artery", "vein"}
        If empty, no biomarker is excluded by its vessel type.

    Returns
    -------
    list of str
    """
    biomarkers = {name: CATALOGUE[name] for name in cohort.table if name in CATALOGUE}
    if unknown_names := [name for name in names if name not in biomarkers]:
        raise InputError(f"--biomarkers: the table has no biomarker {unknown_names[0]!r}.")
    names = names or [name for name, biomarker in biomarkers.items() if biomarker.is_anatomical]
    selected_names = [name for name in names if not vessel_types or biomarkers[name].vessel in vessel_types]
    if not selected_names:
        raise InputError("No biomarker of the table matches --biomarkers and --vessel.")
    return selected_names


def run_study(cohort: Cohort, study: Study, output_directory: Path) -> pd.DataFrame:
    """Fit the models, and write ``associations.csv`` and ``forest.png``.

    Parameters
    ----------
    cohort : Cohort
    study : Study
    output_directory : Path
        Created if it does not exist.

    Returns
    -------
    DataFrame
        Output of `compute_associations`.

    Raises
    ------
    InputError
        If no model can be fitted, or a file cannot be written.
    """
    results = compute_associations(cohort.table, study)
    if rank_results(results).empty:
        raise InputError(f"No association could be tested. {summarize_missing_estimates(results, study)}")
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        csv_path = output_directory / "associations.csv"
        results.map(escape_csv_formula).to_csv(csv_path, index=False, float_format="%.6g")
        save_forest_plot(results, study, output_directory / "forest.png")
    except OSError as error:
        raise InputError(f"Cannot write {error.filename or output_directory}: {error.strerror}.") from error
    return results


def summarize_missing_estimates(results: pd.DataFrame, study: Study) -> str:
    """Describe the rows that have no estimate, and what they need.

    Parameters
    ----------
    results : DataFrame
        Output of `compute_associations`.
    study : Study
        The study that produced `results`.

    Returns
    -------
    str
        The most frequent reasons, one to a line. Empty if every row has an estimate.
    """
    missing_rows = results.dropna(subset="missing")
    if missing_rows.empty:
        return ""
    row_counts = missing_rows.value_counts([study.term_column, "missing"])
    lines = [f"{len(missing_rows)} of {len(results)} rows have no estimate:"]
    lines += [
        f"  {count} for {term}. {reason}"
        for (term, reason), count in row_counts.head(MAX_SUMMARY_REASONS).items()
    ]
    if remaining_count := row_counts.iloc[MAX_SUMMARY_REASONS:].sum():
        lines.append(f"  {remaining_count} with other terms or reasons.")
    if missing_rows["missing"].str.startswith(TOO_FEW_PATIENTS).any():
        lines.append(
            "A patient counts only if one image has the biomarker, the phenotype and every covariate. "
            "Add patients, merge small groups, or use fewer covariates or --by columns."
        )
    return "\n".join(lines)
