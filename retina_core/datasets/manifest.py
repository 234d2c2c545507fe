"""A dataset directory: `manifest.csv`, an optional `points.csv`, and the files that they name.

The image libraries are imported by the methods that decode pixels, so reading a manifest does not load them.
"""

import csv
import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from retina_core.exceptions import InputError, RejectedImageError
from retina_core.metadata.fields import Sex, is_blank, parse_boolean, parse_eye, parse_modality, parse_sex
from retina_core.options import Eye, Modality
from retina_core.utils.typing import Array

if TYPE_CHECKING:
    from retina_core.imaging.grid import Grid, GridImage

__all__ = [
    "MASK_NAMES",
    "PointAnnotation",
    "QualityGrade",
    "Sample",
    "group_indices_by_patient",
    "load_dataset",
    "split_by_patient",
]

QualityGrade = Literal["good", "usable", "poor"]

MASK_NAMES = ("vessels", "av", "disc", "cup", "exudates", "haemorrhages", "microaneurysms", "cotton_wool")
_SPLIT_BUCKET_COUNT = 1000


@dataclass(frozen=True)
class PointAnnotation:
    """One row of `points.csv`, in pixels of the upright image."""

    point_type: str
    x: float
    y: float
    degrees: float | None = None
    radius: float | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample:
    """One row of `manifest.csv`. A label that is None, or a mask that has no path, is unknown, not absent."""

    set_name: str
    image_id: str
    path: Path
    person: str | None = None
    modality: Modality | Literal["not_retina"] | None = None
    eye: Eye | None = None
    age: float | None = None
    sex: Sex | None = None
    gradable: bool | None = None
    quality: QualityGrade | None = None
    dr_grade: int | None = None
    dme_grade: int | None = None
    maculopathy: bool | None = None
    exudates_present: bool | None = None
    dr_visible: bool | None = None
    dr_in_person: bool | None = None
    diabetes: bool | None = None
    findings: str = ""
    mask_paths: Mapping[str, Path] = field(default_factory=dict)
    annotations: Sequence[PointAnnotation] = ()

    @property
    def patient_key(self) -> str:
        """The patient's identifier across sets. An image without a `person` is a separate patient."""
        return f"{self.set_name}/{self.person or self.image_id}"

    @property
    def is_colour(self) -> bool:
        """Whether the image is a colour photograph, which is assumed if `modality` is unknown."""
        return self.modality in ("colour", None)

    @property
    def has_junctions(self) -> bool:
        """Whether both bifurcations and crossings are annotated."""
        return {"bifurcation", "crossing"} <= {annotation.point_type for annotation in self.annotations}

    def has_mask(self, mask_name: str) -> bool:
        """Return whether the manifest gives the mask `mask_name`, one of `MASK_NAMES`."""
        return mask_name in self.mask_paths

    def read_pixels(self) -> Array:
        """Decode the upright image. Raise `InputError` if the file is unreadable."""
        from retina_core.io.pixels import read_pixels

        try:
            return read_pixels(self.path.read_bytes())
        except RejectedImageError as error:
            raise InputError(f"{self.path}: {error}") from error

    def read_shape(self) -> tuple[int, int]:
        """Return the height and width of the upright image."""
        height, width = self.read_pixels().shape[:2]
        return height, width

    def load_grid_image(self) -> GridImage:
        """Decode the image and resample it to the working grid."""
        from retina_core.imaging.grid import GridImage

        return GridImage.from_pixels(self.read_pixels())

    def load_mask(self, mask_name: str) -> Array:
        """Return a (H, W) bool mask. `av` is (H, W, 3), with the channels artery, unknown and vein."""
        from PIL import Image

        path = self.mask_paths[mask_name]
        try:
            with Image.open(path) as image:
                channels = np.asarray(image.convert("RGB")) > 0
        except OSError as error:
            raise InputError(f"Cannot read the {mask_name} mask {path}: {error}") from error
        if mask_name == "av":
            return channels
        return np.asarray(channels[..., 0] | channels[..., 1] | channels[..., 2])

    def load_grid_mask(self, grid: Grid, mask_name: str) -> Array:
        """Return the mask's coverage of each pixel of `grid`, from 0 to 255."""
        return grid.image_from_input(self.load_mask(mask_name) * np.uint8(255))

    def get_points(self, point_type: str) -> Array:
        """Return the (N, 2) x and y of the annotations of `point_type`."""
        points = [(point.x, point.y) for point in self.annotations if point.point_type == point_type]
        return np.array(points, float).reshape(-1, 2)

    def get_junctions(self) -> tuple[Array, Array]:
        """Return the (N, 2) x and y of the annotated junctions, and the (N,) flags of the crossings."""
        bifurcations = self.get_points("bifurcation")
        points = np.vstack([bifurcations, self.get_points("crossing")])
        return points, np.arange(len(points)) >= len(bifurcations)

    def get_angles(self) -> Array:
        """Return the (N, 3) x, y and degrees of the annotated branching angles."""
        angles = [
            (point.x, point.y, point.degrees)
            for point in self.annotations
            if point.point_type == "angle" and point.degrees is not None
        ]
        return np.array(angles, float).reshape(-1, 3)

    def get_disc_circles(self) -> Array:
        """Return the (N, 3) x, y and radius of the disc annotations that have a radius."""
        circles = [
            (point.x, point.y, point.radius)
            for point in self.annotations
            if point.point_type == "disc" and point.radius is not None
        ]
        return np.array(circles, float).reshape(-1, 3)

    def get_labelled_mask(self, shape: Sequence[int]) -> Array:
        """Return a (H, W) bool mask that is False inside the disc circles, where vessels are unlabelled."""
        y, x = np.ogrid[: shape[0], : shape[1]]
        labelled_mask = np.ones((shape[0], shape[1]), bool)
        for disc_x, disc_y, radius in self.get_disc_circles():
            labelled_mask &= np.hypot(x - disc_x, y - disc_y) > radius
        return labelled_mask


def load_dataset(dataset_directory: Path, split: str, set_names: Sequence[str] = ()) -> list[Sample]:
    """Read and validate the samples of one split.

    Parameters
    ----------
    dataset_directory : Path
        The directory that holds `manifest.csv`.
    split : str
        A value of the `split` column.
    set_names : sequence of str, optional
        Values of the `set` column. By default, all sets are read.

    Returns
    -------
    list of Sample
        In the order of the manifest.

    Raises
    ------
    InputError
        If a column, an image file or a named set is missing, a cell is invalid, or the split is empty.
    """
    point_rows = defaultdict(list)
    if (points_path := dataset_directory / "points.csv").exists():
        for row in _read_rows(points_path, ("set", "id", "kind", "x", "y")):
            point_rows[row["set"], row["id"]].append(row)
    rows = [
        row
        for row in _read_rows(dataset_directory / "manifest.csv", ("set", "id", "split", "image"))
        if row["split"] == split and (not set_names or row["set"] in set_names)
    ]
    if unknown_sets := set(set_names) - {row["set"] for row in rows}:
        raise InputError(f"manifest.csv has no {split} images in: {', '.join(sorted(unknown_sets))}.")
    if not rows:
        raise InputError(f"manifest.csv has no rows whose split is {split!r}.")
    return [_parse_sample(dataset_directory, row, point_rows[row["set"], row["id"]]) for row in rows]


def group_indices_by_patient(samples: Sequence[Sample]) -> list[list[int]]:
    """Group the indices of `samples` by `Sample.patient_key`.

    Parameters
    ----------
    samples : sequence of Sample

    Returns
    -------
    list of lists of int
        One list for each patient, in order of first occurrence.
    """
    indices_by_patient = defaultdict(list)
    for index, sample in enumerate(samples):
        indices_by_patient[sample.patient_key].append(index)
    return list(indices_by_patient.values())


def split_by_patient(
    samples: Sequence[Sample], validation_fraction: float
) -> tuple[list[Sample], list[Sample]]:
    """Split samples deterministically, by a hash of `Sample.patient_key`.

    Parameters
    ----------
    samples : sequence of Sample
    validation_fraction : float
        The expected fraction of patients that is held out, from 0 to 1.

    Returns
    -------
    training_samples, validation_samples : list of Sample
        No patient is in both.
    """
    training_samples: list[Sample] = []
    validation_samples: list[Sample] = []
    for sample in samples:
        bucket = zlib.crc32(sample.patient_key.encode()) % _SPLIT_BUCKET_COUNT
        is_held_out = bucket < _SPLIT_BUCKET_COUNT * validation_fraction
        (validation_samples if is_held_out else training_samples).append(sample)
    return training_samples, validation_samples


def _read_rows(path: Path, required_columns: Sequence[str]) -> list[dict[str, str]]:
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            reader = csv.DictReader(file, restval="")
            if missing := [column for column in required_columns if column not in (reader.fieldnames or [])]:
                raise InputError(f"{path} needs comma-separated columns named {', '.join(missing)}.")
            return list(reader)
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path} as UTF-8 text: {error}") from error


def _parse_sample(directory: Path, row: dict[str, str], point_rows: Sequence[dict[str, str]]) -> Sample:
    def parse_cell[T](column: str, parse: Callable[[str], T]) -> T | None:
        return _parse_cell(row, column, parse, f"manifest.csv: {column} of {row['image']}")

    if not (path := directory / row["image"]).is_file():
        raise InputError(f"manifest.csv names {row['image']}, which is not in {directory}.")
    return Sample(
        set_name=row["set"],
        image_id=row["id"],
        path=path,
        person=row.get("person") or None,
        modality=parse_cell("modality", _parse_image_class),
        eye=parse_cell("eye", parse_eye),
        age=parse_cell("age", _parse_number),
        sex=parse_cell("sex", parse_sex),
        gradable=parse_cell("gradable", _parse_flag),
        quality=parse_cell("quality", _parse_quality),
        dr_grade=parse_cell("dr_grade", partial(_parse_grade, max_grade=4)),
        dme_grade=parse_cell("dme_grade", partial(_parse_grade, max_grade=2)),
        maculopathy=parse_cell("maculopathy", _parse_flag),
        exudates_present=parse_cell("exudates_present", _parse_flag),
        dr_visible=parse_cell("dr_visible", _parse_flag),
        dr_in_person=parse_cell("dr_in_person", _parse_flag),
        diabetes=parse_cell("diabetes", _parse_flag),
        findings=row.get("findings", ""),
        mask_paths={name: directory / row[name] for name in MASK_NAMES if row.get(name)},
        annotations=[point for point_row in point_rows if (point := _parse_annotation(point_row))],
    )


def _parse_annotation(row: dict[str, str]) -> PointAnnotation | None:
    """Return None for a row without coordinates."""
    x, y, degrees, radius = (
        _parse_cell(row, column, _parse_number, f"points.csv: {column} of {row['set']}/{row['id']}")
        for column in ("x", "y", "degrees", "radius")
    )
    return None if x is None or y is None else PointAnnotation(row["kind"], x, y, degrees, radius)


def _parse_cell[T](row: dict[str, str], column: str, parse: Callable[[str], T], location: str) -> T | None:
    """Return None for a blank cell. `location` starts the message of the `InputError` for an invalid one."""
    if is_blank(text := row.get(column, "").strip()):
        return None
    try:
        return parse(text)
    except InputError as error:
        raise InputError(f"{location} is invalid. {error}") from error


def _parse_number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"It must be a number, or empty, not {text!r}.")
    return number


def _parse_grade(text: str, max_grade: int) -> int:
    if (grade := _parse_number(text)) not in range(max_grade + 1):
        raise InputError(f"It must be an integer from 0 to {max_grade}, or empty, not {text!r}.")
    return int(grade)


def _parse_flag(text: str) -> bool:
    # pandas writes an integer column that has empty cells as floats.
    return parse_boolean(text.removesuffix(".0"))


def _parse_image_class(text: str) -> Modality | Literal["not_retina"]:
    return "not_retina" if text == "not_retina" else parse_modality(text)


def _parse_quality(text: str) -> QualityGrade:
    grades: tuple[QualityGrade, ...] = get_args(QualityGrade)
    for grade in grades:
        if text.casefold() == grade:
            return grade
    raise InputError(f"It must be one of {', '.join(grades)}, or empty, not {text!r}.")
