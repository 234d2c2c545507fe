"""Regression of every combination of phenotype, stratum and biomarker in a study."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
from statsmodels.stats.multitest import fdrcorrection

from retina_core.biomarkers.catalogue import CATALOGUE
from retina_core.cohort.estimators import ModelData, ResultRow, fit_linear_model, fit_logistic_models
from retina_core.cohort.variables import encode_terms, parse_variable, set_reference_group
from retina_core.exceptions import InputError

__all__ = ["DEFAULT_COVARIATES", "FDR_THRESHOLD", "Study", "compute_associations", "rank_results"]

FDR_THRESHOLD = 0.05
DEFAULT_COVARIATES = ("age", "sex")
# Each of these can change a biomarker without any change in the eye.
TECHNICAL_COVARIATES = ("scale_source", "modality", "region", "pipeline_version", "model_versions", "methods")
LINEAR_COLUMNS = ("beta", "low", "high", "p", "q", "sd", "images", "persons", "missing")
LOGISTIC_COLUMNS = ("odds_ratio", "low", "high", "p", "q", "sd", "images", "persons", "cases", "missing")


@dataclass(frozen=True)
class Study:
    """The specification of a set of regressions.

    Attributes
    ----------
    phenotypes : sequence of str
        Columns to test, each in a separate model.
    biomarkers : sequence of str
        Columns that are named in the biomarker catalogue.
    covariates : sequence of str
        Columns to adjust for, in addition to `TECHNICAL_COVARIATES`.
    stratum_columns : sequence of str
        A separate model is fitted for each combination of their values.
    reference_group : str or None
        If given, the phenotypes are categorical, and each group is compared with this one.
    biomarker_as_exposure : bool
        If true, each phenotype is the outcome of a logistic model. If false, it is the exposure of a linear
        model of the biomarker.
    """

    phenotypes: Sequence[str]
    biomarkers: Sequence[str]
    covariates: Sequence[str] = DEFAULT_COVARIATES
    stratum_columns: Sequence[str] = ()
    reference_group: str | None = None
    biomarker_as_exposure: bool = False

    @property
    def term_column(self) -> str:
        """Name of the result column that identifies the phenotype term."""
        return "outcome" if self.biomarker_as_exposure else "exposure"


def compute_associations(table: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Fit every model of a study.

    Parameters
    ----------
    table : DataFrame
        One row for each image, with a unique index and a `patient_id` in every row.
    study : Study

    Returns
    -------
    DataFrame
        One row for each term, stratum and biomarker, with the columns that docs/cohorts.md defines.
        `q` is the Benjamini-Hochberg adjustment of `p` over all rows.
    """
    if absent_columns := [name for name in study.stratum_columns if name not in table]:
        raise InputError(f"Neither table has a column {absent_columns[0]!r}.")
    rows = [row for phenotype in study.phenotypes for row in _test_phenotype(table, study, phenotype)]
    statistic_columns = LOGISTIC_COLUMNS if study.biomarker_as_exposure else LINEAR_COLUMNS
    columns = [study.term_column, *study.stratum_columns, "biomarker", "unit", *statistic_columns]
    results = pd.DataFrame(rows, columns=columns)
    is_tested = results["p"].notna()
    results.loc[is_tested, "q"] = fdrcorrection(results.loc[is_tested, "p"].astype(float))[1]
    return results


def rank_results(results: pd.DataFrame) -> pd.DataFrame:
    """Select the rows that have an estimate.

    Parameters
    ----------
    results : DataFrame
        Output of `compute_associations`.

    Returns
    -------
    DataFrame
        The selected rows, by ascending `p`.
    """
    return results.dropna(subset="p").sort_values("p")


def _test_phenotype(table: pd.DataFrame, study: Study, phenotype: str) -> Iterator[ResultRow]:
    variable = parse_variable(table, phenotype, categorical=study.reference_group is not None)
    if study.reference_group:
        variable = set_reference_group(variable, study.reference_group)
    terms = encode_terms(variable)
    if terms.empty:
        raise InputError(f"{phenotype} must have at least two groups.")
    if study.biomarker_as_exposure and not terms.dropna().isin((0, 1)).all(axis=None):
        raise InputError(
            f"An outcome must be binary or categorical, but {phenotype} is numeric. "
            "Pass --reference to treat its values as groups, or test it with --exposure."
        )
    fit_models = fit_logistic_models if study.biomarker_as_exposure else fit_linear_model
    covariates = _encode_covariates(table, [name for name in study.covariates if name != phenotype])
    strata = table.groupby(list(study.stratum_columns)) if study.stratum_columns else [((), table)]
    for stratum_values, images in strata:
        stratum = dict(zip(study.stratum_columns, stratum_values, strict=True))
        term_matrix = terms.loc[images.index].to_numpy(float)
        covariate_matrix = covariates.loc[images.index].to_numpy(float)
        clusters = pd.factorize(images["patient_id"])[0]
        for biomarker in study.biomarkers:
            data = ModelData(term_matrix, covariate_matrix, images[biomarker].to_numpy(float), clusters)
            for row in fit_models(data.select_complete_rows(), terms.columns):
                yield {"biomarker": biomarker, "unit": CATALOGUE[biomarker].unit, **stratum, **row}


def _encode_covariates(table: pd.DataFrame, covariates: Sequence[str]) -> pd.DataFrame:
    """Return the design columns of the intercept, `covariates` and the technical covariates."""
    for name in DEFAULT_COVARIATES:
        if name in covariates and (name not in table or table[name].isna().all()):
            raise InputError(f"No image has a value for {name}. Add that column, or pass --without {name}.")
    variables = [parse_variable(table, name) for name in covariates]
    variables += [table[name].fillna("").astype("category") for name in TECHNICAL_COVARIATES if name in table]
    return pd.concat([pd.Series(1.0, table.index), *map(encode_terms, variables)], axis=1)
