"""Analysis of one file into its output directory, skipped if the outputs are up to date."""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from retina_core.batch.mask_files import find_mask_files
from retina_core.exceptions import InputError, RejectedImageError
from retina_core.io.header import Header, read_header
from retina_core.metadata.fields import ImageMetadata
from retina_core.models.card import get_model_versions
from retina_core.options import AnalysisParameters, Options
from retina_core.result import PIPELINE_VERSION, Result, Versions
from retina_core.visualization.palette import ARTIFACT_NAMES

RESULT_FILENAME = "result.json"
# Written last. Contains the fingerprint of the inputs, followed by MASKS_SUFFIX if the masks were written.
COMPLETION_MARKER = ".done"
MASKS_SUFFIX = " masks"


@dataclass(frozen=True)
class FileJob:
    """One input file and the settings for its analysis."""

    path: Path
    name: str
    """The path relative to the input directory, as shown in the table."""
    output_directory: Path
    metadata: ImageMetadata
    options: Options
    write_masks: bool
    mask_directory: Path | None = None
    """The directory of the masks that replace the segmentations, for all files of the run."""
    metadata_error: str | None = None
    """Why the metadata from the file list or the file name is invalid. If set, the file is rejected."""

    def get_frame_name(self, frame_index: int) -> str:
        """Return the name of a frame: the file's for the first, then with `/frame-2`, `/frame-3`..."""
        return f"{self.name}/frame-{frame_index + 1}" if frame_index else self.name

    def get_frame_directory(self, frame_index: int) -> Path:
        """Return the output directory of a frame."""
        return self.output_directory / Path(self.get_frame_name(frame_index)).relative_to(self.name)

    def read_result(self, frame_index: int) -> Result:
        """Read the stored result of a frame."""
        return Result.model_validate_json(
            (self.get_frame_directory(frame_index) / RESULT_FILENAME).read_bytes()
        )


def run_job(job: FileJob) -> Header | None:
    """Write the result of each frame. Return the file's header, or None if the file as a whole failed."""
    try:
        content, header = _read_input(job)
        masks_by_frame = [_read_masks(job, frame_index) for frame_index in range(header.frame_count)]
    except RejectedImageError as error:
        write_rejection(job, str(error))
        return None
    parameters = AnalysisParameters(job.metadata.eye, job.metadata.modality, job.metadata.microns_per_pixel)
    fingerprint = compute_fingerprint(
        content + _serialize_masks(masks_by_frame),
        parameters,
        job.options,
        get_model_versions(job.options.models),
    )
    marker = fingerprint + (MASKS_SUFFIX if job.write_masks else "")
    if _is_up_to_date(job, header.frame_count, marker):
        return header

    # Imported here so that up-to-date outputs are skipped without loading the numerical libraries.
    from retina_core.analysis import examine
    from retina_core.visualization.artifacts import render_artifacts

    _remove_outputs(job)
    for frame_index, given_masks in enumerate(masks_by_frame):
        try:
            state = examine(content, parameters, job.options, frame_index, given_masks)
            artifacts = render_artifacts(state, full_size=True) if job.write_masks else {}
        except InputError as error:
            write_rejection(job, str(error))
            return None
        except Exception as error:
            write_rejection(job, f"The analysis failed with {type(error).__name__}: {error}")
            return None
        _write_outputs(job.get_frame_directory(frame_index), state.result, artifacts)
    (job.output_directory / COMPLETION_MARKER).write_text(marker, encoding="ascii")
    return header


def write_rejection(job: FileJob, reason: str) -> None:
    """Write a rejected result without a completion marker, so that the next run retries the file."""
    from retina_core.result_builder import build_rejected_result

    _remove_outputs(job)
    _write_outputs(
        job.output_directory, build_rejected_result(reason, Versions.from_options(job.options)), {}
    )


def compute_fingerprint(
    content: bytes, parameters: AnalysisParameters, options: Options, model_versions: Mapping[str, str]
) -> str:
    """Return the SHA-256 digest of everything that a result depends on.

    The serialized text is a storage format: changing it invalidates every existing completion marker.
    """
    serialized = (
        f"({hashlib.sha256(content).hexdigest()!r}, "
        f"Known(eye={parameters.eye!r}, modality={parameters.modality!r}, "
        f"microns_per_pixel={parameters.microns_per_pixel!r}, "
        f"age={parameters.age!r}, sex={parameters.sex!r}), "
        f"Options(segmenter={options.segmenter!r}, junctions={options.junctions!r}, "
        f"grouping={options.grouping!r}, models={options.models!r}, "
        f"measure_ungradable={options.measure_ungradable!r}), "
        f"{PIPELINE_VERSION!r}, {dict(model_versions)!r})"
    )
    return hashlib.sha256(serialized.encode()).hexdigest()


def _read_input(job: FileJob) -> tuple[bytes, Header]:
    """Return the file's contents and header, or raise `RejectedImageError` if it must not be analysed."""
    if job.metadata_error:
        raise RejectedImageError(job.metadata_error)
    try:
        content = job.path.read_bytes()
        header = read_header(content)
    except OSError as error:
        raise RejectedImageError(f"The file cannot be read: {error.strerror}.") from error
    patient_id = job.metadata.patient_id
    if patient_id and header.patient_id and patient_id != header.patient_id:
        raise RejectedImageError(
            f"The patient is given as {patient_id!r}, but the file says {header.patient_id!r}."
        )
    return content, header


def _read_masks(job: FileJob, frame_index: int) -> dict[str, bytes]:
    """Return the contents of a frame's given masks by name."""
    if job.mask_directory is None:
        return {}
    mask_paths = find_mask_files(job.mask_directory, job.get_frame_name(frame_index))
    try:
        return {name: path.read_bytes() for name, path in mask_paths.items()}
    except OSError as error:
        raise RejectedImageError(f"A mask cannot be read: {error.strerror}.") from error


def _serialize_masks(masks_by_frame: Sequence[Mapping[str, bytes]]) -> bytes:
    """Return bytes that identify the given masks; empty if there is none."""
    return b"".join(
        f"{frame_index} {name} ".encode() + content
        for frame_index, masks in enumerate(masks_by_frame)
        for name, content in masks.items()
    )


def _is_up_to_date(job: FileJob, frame_count: int, expected_marker: str) -> bool:
    try:
        for frame_index in range(frame_count):
            job.read_result(frame_index)
        marker = (job.output_directory / COMPLETION_MARKER).read_text(encoding="ascii")
    except OSError, ValueError:
        return False
    return marker.startswith(expected_marker)


def _remove_outputs(job: FileJob) -> None:
    """Remove the outputs of an earlier run, so that no stale artifact accompanies the new result."""
    for name in (COMPLETION_MARKER, *ARTIFACT_NAMES):
        (job.output_directory / name).unlink(missing_ok=True)
    for result_path in job.output_directory.glob(f"frame-*/{RESULT_FILENAME}"):
        shutil.rmtree(result_path.parent)


def _write_outputs(directory: Path, result: Result, artifacts: Mapping[str, bytes]) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in artifacts.items():
        (directory / name).write_bytes(content)
    (directory / RESULT_FILENAME).write_text(result.model_dump_json(indent=1), encoding="utf-8")
