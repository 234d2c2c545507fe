"""The calibrated probability of the diabetes label (thesis 8)."""

from collections.abc import Mapping

from scipy.special import expit

from retina_core.models.card import ModelCard
from retina_core.result import Diabetes


def build_covariates(logit: float, age: float | None, sex: str | None) -> dict[str, float]:
    """Return the known terms of the calibration by name. `age` is in years."""
    covariates = {
        "offset": 1,
        "logit": logit,
        "age": age and age / 10,
        "sex": {"male": 0, "female": 1}.get(sex or ""),
    }
    return {name: value for name, value in covariates.items() if value is not None}


def compute_probability(covariates: Mapping[str, float], settings: Mapping[str, float]) -> float:
    """Apply the calibration with demographics if it exists and they are known, else the image-only one."""
    coefficients = _get_coefficients(settings, "personal.")
    if not coefficients or not coefficients.keys() <= covariates.keys():
        coefficients = _get_coefficients(settings, "picture.")
    return float(expit(sum(weight * covariates[name] for name, weight in coefficients.items())))


def estimate_diabetes(logit: float, age: float | None, sex: str | None, card: ModelCard) -> Diabetes | None:
    """Return the calibrated estimate, or None if `card` has no calibration."""
    if "prevalence" not in card.settings:
        return None
    return Diabetes(
        score=round(compute_probability(build_covariates(logit, age, sex), card.settings), 6),
        trained_on=card.label or "",
        prevalence=card.settings["prevalence"],
    )


def _get_coefficients(settings: Mapping[str, float], prefix: str) -> dict[str, float]:
    return {name.removeprefix(prefix): value for name, value in settings.items() if name.startswith(prefix)}
