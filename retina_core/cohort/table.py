"""The cohort table: one row for each analysed image, with its biomarkers and its patient's phenotypes."""

from pathlib import Path

import pandas as pd

from retina_core.biomarkers.catalogue import CATALOGUE
from retina_core.exceptions import InputError
from retina_core.table import escape_csv_formula

__all__ = ["join_phenotypes", "read_biomarkers", "select_identified_images"]


def read_biomarkers(path: Path) -> pd.DataFrame:
    """Read the rows of the analysed images from a biomarker table.

    Parameters
    ----------
    path : Path
        The CSV table of `retina analyze`, or the service's export.

    Returns
    -------
    DataFrame
        Biomarker columns are float. The others are str, so that ids keep their leading zeros.
    """
    try:
        column_names = pd.read_csv(path, nrows=0).columns
        dtypes = {name: float if name in CATALOGUE else str for name in column_names}
        table = pd.read_csv(path, dtype=dtypes, keep_default_na=False, na_values=[""])
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as a biomarker table: {error}") from error
    if not CATALOGUE.keys() & set(column_names):
        raise InputError(
            f"{path} has no biomarker column. Pass the unmodified export, or the table of `retina analyze`."
        )
    return table[table["status"] == "analysed"] if "status" in table else table


def join_phenotypes(images: pd.DataFrame, phenotypes: pd.DataFrame) -> pd.DataFrame:
    """Inner-join by `image` if both tables have it, else by `patient_id` and, if given, `eye`.

    Parameters
    ----------
    images : DataFrame
        Output of `read_biomarkers`.
    phenotypes : DataFrame
        Output of `read_phenotypes`.

    Returns
    -------
    DataFrame
        One row for each matched image. In a column of both tables, a phenotype value takes precedence.
    """
    keys = _select_join_keys(images, phenotypes)
    id_column = keys[0]
    # The biomarker table escapes an id that looks like a spreadsheet formula.
    phenotypes = phenotypes.assign(**{id_column: phenotypes[id_column].map(escape_csv_formula)})
    phenotypes = phenotypes[phenotypes[id_column] != ""].dropna(subset=keys).drop_duplicates()
    if len(duplicate_lines := phenotypes.index[phenotypes.duplicated(keys)]):
        raise InputError(
            f"Line {duplicate_lines[0]} of the phenotypes repeats {id_column} "
            f"{phenotypes.loc[duplicate_lines[0], id_column]!r} with different values. "
            "Use one line for each patient, or add an image column."
        )
    joined = images.merge(phenotypes, on=keys, suffixes=(" recorded", ""))
    for name in phenotypes.columns.intersection(images.columns).difference(keys):
        joined[name] = joined[name].replace("", None).fillna(joined.pop(f"{name} recorded"))
    if joined.empty:
        raise InputError(
            f"No {id_column} is in both tables: the biomarkers have "
            f"{images[id_column].dropna().head(2).tolist()}, "
            f"and the phenotypes {phenotypes[id_column].head(2).tolist()}."
        )
    return joined


def select_identified_images(table: pd.DataFrame) -> pd.DataFrame:
    """Select the rows that have a `patient_id`, which clustered standard errors require.

    Parameters
    ----------
    table : DataFrame
        One row for each image.

    Returns
    -------
    DataFrame
        The selected rows, reindexed from 0.
    """
    if "patient_id" not in table or table["patient_id"].isna().all():
        raise InputError("No analysed image has a patient_id. Add that column to either table.")
    return table.dropna(subset="patient_id").reset_index(drop=True)


def _select_join_keys(images: pd.DataFrame, phenotypes: pd.DataFrame) -> list[str]:
    if "image" in phenotypes and "image" in images:
        keys = ["image"]
    else:
        keys = ["patient_id", "eye"] if "eye" in phenotypes else ["patient_id"]
    if not all(key in phenotypes and key in images and images[key].notna().any() for key in keys):
        raise InputError(
            f"Cannot join the tables, because one has no values for {' or '.join(keys)}. "
            "Run `retina analyze` with --pattern or --list, or add an image column to the phenotypes."
        )
    return keys
