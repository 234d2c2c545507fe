"""Linear and logistic models of one biomarker, with standard errors clustered by patient."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

# Clustered standard errors are biased low with fewer patients than this, in total or in a group.
MIN_PATIENTS = 10
# A logistic residual below this indicates separation: the row contributes nothing to the estimate.
MIN_RESIDUAL = 1e-6
TOO_FEW_PATIENTS = "Too few patients"

type ResultRow = dict[str, object]


@dataclass(frozen=True)
class ModelData:
    """The inputs for one phenotype and one biomarker, with one row for each image."""

    terms: NDArray[np.float64]  # (N, T), from `encode_terms`
    covariates: NDArray[np.float64]  # (N, C), including the intercept
    biomarker: NDArray[np.float64]  # (N,)
    clusters: NDArray[np.intp]  # (N,), an integer for each patient

    def select_rows(self, mask: NDArray[np.bool_]) -> Self:
        """Return the rows where `mask` is true."""
        return type(self)(self.terms[mask], self.covariates[mask], self.biomarker[mask], self.clusters[mask])

    def select_complete_rows(self) -> Self:
        """Return the rows that have no missing value."""
        values = np.column_stack([self.terms, self.covariates, self.biomarker])
        return self.select_rows(np.isfinite(values).all(axis=1))

    def count_patients(self, mask: NDArray[np.bool_] | None = None) -> int:
        """Count the patients in all rows, or in the rows where `mask` is true."""
        return len(np.unique(self.clusters if mask is None else self.clusters[mask]))


def fit_linear_model(data: ModelData, term_names: pd.Index) -> Iterator[ResultRow]:
    """Regress the biomarker on all terms and the covariates, and yield a row for each term."""
    design = np.column_stack([data.covariates, data.terms])
    first_term_index = data.covariates.shape[1]
    independent_indices = _find_independent_columns(design)
    is_collinear = any(
        index not in independent_indices and design[:, index].any()
        for index in range(first_term_index, design.shape[1])
    )
    fit_result = None
    for term_index, term_name in enumerate(term_names):
        row: ResultRow = {"exposure": term_name, "images": len(design), "persons": data.count_patients()}
        if reason := _explain_small_group(data, term_index) or _explain_small_sample(
            data, len(independent_indices)
        ):
            yield row | {"missing": reason}
        elif np.ptp(data.biomarker) == 0:
            yield row | {"missing": "The biomarker does not vary."}
        elif is_collinear:
            yield row | {"missing": "The exposure is collinear with the covariates."}
        else:
            fit_result = fit_result or OLS(data.biomarker, design[:, independent_indices]).fit(
                cov_type="cluster", cov_kwds={"groups": data.clusters}, use_t=True
            )
            index = independent_indices.index(first_term_index + term_index)
            low, high = fit_result.conf_int()[index]
            beta, p_value = fit_result.params[index], fit_result.pvalues[index]
            yield row | {
                "beta": beta,
                "low": low,
                "high": high,
                "p": p_value,
                "sd": data.biomarker.std(ddof=1),
            }


def fit_logistic_models(data: ModelData, term_names: pd.Index) -> Iterator[ResultRow]:
    """Regress each indicator term on the standardized biomarker and the covariates, and yield its row.

    Each model uses the images of the term's group and of the reference group.
    """
    is_reference = ~data.terms.any(axis=1)
    for term_index, term_name in enumerate(term_names):
        comparison = data.select_rows(is_reference | (data.terms[:, term_index] == 1))
        yield {
            "outcome": term_name,
            "images": len(comparison.biomarker),
            "persons": comparison.count_patients(),
            "cases": comparison.count_patients(comparison.terms[:, term_index] == 1),
            **_estimate_odds_ratio(comparison, term_index),
        }


def _estimate_odds_ratio(data: ModelData, term_index: int) -> ResultRow:
    if reason := _explain_small_group(data, term_index):
        return {"missing": reason}
    if np.ptp(data.biomarker) == 0:
        return {"missing": "The biomarker does not vary."}
    standard_deviation = data.biomarker.std(ddof=1)
    z_scores = (data.biomarker - data.biomarker.mean()) / standard_deviation
    design = np.column_stack([data.covariates, z_scores])
    independent_indices = _find_independent_columns(design)
    if reason := _explain_small_sample(data, len(independent_indices)) or _explain_low_variation(
        data, data.biomarker
    ):
        return {"missing": reason}
    if design.shape[1] - 1 not in independent_indices:
        return {"missing": "The biomarker is collinear with the covariates."}
    design = design[:, independent_indices]
    with (
        warnings.catch_warnings(action="ignore", category=PerfectSeparationWarning),
        np.errstate(all="ignore"),
    ):
        fit_result = GLM(data.terms[:, term_index], design, Binomial()).fit(
            cov_type="cluster", cov_kwds={"groups": data.clusters}, use_t=True
        )
    # Under separation the coefficients diverge while the robust errors stay small, so `p` would be spurious.
    is_informative = np.abs(fit_result.resid_response) > MIN_RESIDUAL
    if (
        not fit_result.converged
        or _explain_small_group(data.select_rows(is_informative), term_index)
        or design.shape[1] - 1 not in _find_independent_columns(design[is_informative])
    ):
        return {
            "missing": "The biomarker or a covariate separates the groups, so no odds ratio can be estimated."
        }
    low, high = np.exp(fit_result.conf_int()[-1])
    odds_ratio, p_value = np.exp(fit_result.params[-1]), fit_result.pvalues[-1]
    return {"odds_ratio": odds_ratio, "low": low, "high": high, "p": p_value, "sd": standard_deviation}


def _explain_small_sample(data: ModelData, coefficient_count: int) -> str | None:
    """Return the reason if there are too few patients for `coefficient_count` coefficients."""
    required_count = MIN_PATIENTS + coefficient_count
    if data.count_patients() >= required_count:
        return None
    return (
        f"{TOO_FEW_PATIENTS}: the model needs {required_count} ({MIN_PATIENTS} more than its "
        f"{coefficient_count} coefficients), and has {data.count_patients()}."
    )


def _explain_small_group(data: ModelData, term_index: int) -> str | None:
    """Return the reason if the term's group or the reference group has too few patients."""
    term = data.terms[:, term_index]
    if not len(term):
        return f"{TOO_FEW_PATIENTS}: none has the biomarker, the phenotype and every covariate."
    if not np.isin(term, (0, 1)).all():
        return _explain_low_variation(data, term)
    group_size, reference_size = data.count_patients(term == 1), data.count_patients(~data.terms.any(axis=1))
    if min(group_size, reference_size) >= MIN_PATIENTS:
        return None
    return (
        f"{TOO_FEW_PATIENTS}: each group needs {MIN_PATIENTS}; "
        f"this group has {group_size} and the reference group has {reference_size}."
    )


def _explain_low_variation(data: ModelData, exposure: NDArray[np.float64]) -> str | None:
    """Return the reason if too few patients differ from the mode of a numeric exposure."""
    values, counts = np.unique(exposure, return_counts=True)
    mode = values[counts.argmax()]
    patient_count = data.count_patients(exposure != mode)
    if patient_count >= MIN_PATIENTS:
        return None
    return (
        f"{TOO_FEW_PATIENTS}: the model needs {MIN_PATIENTS} whose exposure differs from its most frequent "
        f"value ({mode:g}), and has {patient_count}."
    )


def _find_independent_columns(design: NDArray[np.float64]) -> list[int]:
    """Return the indices of the columns that are linearly independent of the columns before them."""
    normalized_design = design / (np.linalg.norm(design, axis=0) + 1e-300)
    gram_matrix = normalized_design.T @ normalized_design
    indices: list[int] = []
    for index in range(len(gram_matrix)):
        candidate_indices = [*indices, index]
        if np.linalg.matrix_rank(gram_matrix[np.ix_(candidate_indices, candidate_indices)], tol=1e-10) > len(
            indices
        ):
            indices.append(index)
    return indices
