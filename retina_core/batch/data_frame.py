"""Analysis of many files into a pandas DataFrame."""

import os
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from retina_core.batch.runner import BatchSettings, run_batch
from retina_core.biomarkers.catalogue import CATALOGUE
from retina_core.exceptions import InputError
from retina_core.io.metadata_sources import MetadataSources
from retina_core.models.card import get_model_versions
from retina_core.options import Modality, Options
from retina_core.table import COLUMNS

__all__ = ["analyze_files"]

type PathLike = str | os.PathLike[str]


def analyze_files(
    paths: PathLike | Iterable[PathLike],
    *,
    output_directory: PathLike | None = None,
    file_list: PathLike | None = None,
    id_column: str | None = None,
    pattern: str | None = None,
    modality: Modality | None = None,
    microns_per_pixel: float | None = None,
    options: Options = Options(),
    masks: bool = False,
    from_masks: PathLike | None = None,
    jobs: int | None = None,
) -> pd.DataFrame:
    """Analyse image files and directories, as `retina analyze` does.

    Parameters
    ----------
    paths : path-like or iterable of path-like
        Files, directories or wildcards.
    output_directory : path-like, optional
        Receives the outputs of `retina analyze`, so that a second call resumes. By default nothing is kept.
    file_list : path-like, optional
        A CSV or xlsx file with the patient, eye, date, modality and scale of each file.
    id_column : str, optional
        The header of the file list's column of patient ids.
    pattern : str, optional
        A filename pattern, such as ``"{patient_id}_{eye}*"``.
    modality : {"colour", "slo", "grey", "widefield"}, optional
        The default for every file.
    microns_per_pixel : float, optional
        The default for every file.
    options : Options
        Methods and models.
    masks : bool
        Also write masks and overlays to `output_directory`.
    from_masks : path-like, optional
        A directory of masks to measure in place of the models' segmentations.
    jobs : int, optional
        The number of single-threaded processes. A script that passes more than 1 needs an
        ``if __name__ == "__main__":`` guard. By default the calling process analyses the files.

    Returns
    -------
    DataFrame
        One row for each frame, with the columns of ``biomarkers.csv``. A missing biomarker is NaN. A file
        that cannot be analysed does not raise: see its `status` and `reason`.

    Raises
    ------
    InputError
        If an argument is invalid, `paths` contains no image, or `output_directory` cannot be written.
    ModelLoadError
        If a model is missing or does not match its model card.
    """
    if masks and output_directory is None:
        raise InputError("masks=True requires an output_directory to write the masks to.")
    get_model_versions(options.models)  # fail on a corrupt model before any image is analysed
    input_paths = [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))
    with TemporaryDirectory() if output_directory is None else nullcontext(output_directory) as directory:
        settings = BatchSettings(
            output_directory=Path(directory),
            metadata_sources=MetadataSources(Path(file_list) if file_list else None, id_column, pattern),
            options=options,
            modality=modality,
            microns_per_pixel=microns_per_pixel,
            write_masks=masks,
            mask_directory=Path(from_masks) if from_masks else None,
            process_count=jobs,
        )
        rows = [frame.build_row() for frame in run_batch(input_paths, settings).frames]
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(CATALOGUE, float))
