"""Conversion of text columns to numeric or categorical variables."""

import math

import pandas as pd

from retina_core.exceptions import InputError
from retina_core.metadata.fields import BOOLEAN_SYNONYMS, parse_or_none, parse_sex

__all__ = ["encode_terms", "parse_variable", "set_reference_group"]

MAX_GROUPS = 50
_DEFAULT_REFERENCE_GROUPS = ("healthy", "control", "controls", "normal", "none")


def parse_variable(table: pd.DataFrame, column_name: str, *, categorical: bool = False) -> pd.Series:
    """Parse a column, ignoring letter case and trailing full stops.

    Parameters
    ----------
    table : DataFrame
        The cohort table.
    column_name : str
        The column to parse.
    categorical : bool
        Treat numbers and booleans as group names too.

    Returns
    -------
    Series of float or category
        Booleans are 0 and 1. The first category is the default reference group.
    """
    if column_name not in table:
        raise InputError(f"Neither table has a column {column_name!r}.")
    if pd.api.types.is_float_dtype(table[column_name]):
        return table[column_name]
    text = table[column_name].astype(object).str.casefold().str.rstrip(".")
    if column_name == "sex":
        text = text.replace(
            {value: parse_or_none(parse_sex, value) or value for value in text.dropna().unique()}
        )
    if categorical:
        return _parse_groups(text)
    present_text = text.dropna()
    if present_text.isin(BOOLEAN_SYNONYMS).all():
        return text.map(BOOLEAN_SYNONYMS).astype(float)
    numbers = _parse_numbers(text)
    if column_name != "age" and numbers.count() <= len(present_text) / 2:
        return _parse_groups(text)
    if len(invalid_text := present_text[numbers[present_text.index].isna()]):
        patient_id = table.loc[invalid_text.index[0], "patient_id"]
        raise InputError(
            f"{column_name} is {invalid_text.iloc[0]!r} for patient {patient_id!r}. "
            "Expected a number such as 1234.5, or an empty cell."
        )
    return numbers


def set_reference_group(variable: pd.Series, reference_group: str) -> pd.Series:
    """Make `reference_group` the first category.

    Parameters
    ----------
    variable : Series of category
        Output of `parse_variable`.
    reference_group : str
        A group name, in any letter case.

    Returns
    -------
    Series of category
    """
    groups = list(variable.cat.categories)
    normalized_name = reference_group.casefold().rstrip(".")
    if normalized_name not in groups:
        raise InputError(f"{variable.name} has no group {reference_group!r}, only {', '.join(groups)}.")
    return variable.cat.reorder_categories(sorted(groups, key=lambda group: group != normalized_name))


def encode_terms(variable: pd.Series) -> pd.DataFrame:
    """Encode a variable as columns of a design matrix.

    Parameters
    ----------
    variable : Series of float or category
        Output of `parse_variable`.

    Returns
    -------
    DataFrame of float
        The variable itself, or an indicator for each category but the first. NaN where it is missing.
    """
    if not isinstance(variable.dtype, pd.CategoricalDtype):
        return variable.to_frame()
    groups = variable.cat.categories
    indicators = {f"{variable.name}: {group} vs {groups[0]}": variable == group for group in groups[1:]}
    return pd.DataFrame(indicators, variable.index, dtype=float).where(variable.notna(), axis=0)


def _parse_groups(text: pd.Series) -> pd.Series:
    """Order the categories with a default reference group first, then by descending size and by name."""
    group_sizes = text.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    if len(group_sizes) > MAX_GROUPS:
        raise InputError(
            f"{text.name} is not numeric and has {len(group_sizes)} groups; the maximum is {MAX_GROUPS}."
        )
    groups = sorted(group_sizes.index, key=lambda group: group not in _DEFAULT_REFERENCE_GROUPS)
    return text.astype(pd.CategoricalDtype(groups))


def _parse_numbers(text: pd.Series) -> pd.Series:
    """Return floats, with NaN for text that is not a finite number."""
    # "1,234" is ambiguous, so a comma is the decimal separator only if another cell shows that it is.
    has_decimal_comma = text.str.fullmatch(r"-?\d+,(\d\d?|\d{4,})|-?0,\d+").any()
    if has_decimal_comma and not text.str.contains(r"\d\.\d").any():
        text = text.str.replace(",", ".")
    numbers = pd.to_numeric(text.str.replace("\N{MINUS SIGN}", "-"), errors="coerce").astype(float)
    return numbers.where(numbers.abs() < math.inf)
