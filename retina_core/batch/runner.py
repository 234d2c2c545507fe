"""Analysis of many files into one output directory, with its tables and summary."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from tqdm import tqdm

from retina_core.batch.dictionary_table import write_dictionary
from retina_core.batch.image_table import CompletedFrame, write_image_tables
from retina_core.batch.job import FileJob, run_job, write_rejection
from retina_core.batch.mask_files import find_mask_files
from retina_core.batch.records import FrameRecord
from retina_core.batch.summary import write_summary
from retina_core.batch.visit_table import PatientFrame, group_frames_by_visit, write_visit_tables
from retina_core.exceptions import InputError
from retina_core.io.discovery import expand_wildcards, find_files
from retina_core.io.duplicates import find_duplicate_jpegs, format_duplicate_reason
from retina_core.io.header import Header
from retina_core.io.metadata_sources import MetadataSources
from retina_core.metadata.fields import ImageMetadata
from retina_core.metadata.filenames import get_skip_reason
from retina_core.metadata.resolver import MetadataResolver
from retina_core.options import AnalysisParameters, Modality, Options
from retina_core.result import Status
from retina_core.table import select_missing_reasons
from retina_core.utils.parallel import map_unordered

WORKER_CRASH_REASON = "The analysis ended its process, perhaps for lack of memory."


@dataclass(frozen=True)
class BatchSettings:
    """The options of `retina analyze`."""

    output_directory: Path
    metadata_sources: MetadataSources
    options: Options
    modality: Modality | None = None
    microns_per_pixel: float | None = None
    write_masks: bool = False
    mask_directory: Path | None = None
    process_count: int | None = None
    """None analyses in the calling process, and leaves its thread counts unchanged."""

    def __post_init__(self) -> None:
        AnalysisParameters(modality=self.modality, microns_per_pixel=self.microns_per_pixel)  # validates both
        if self.process_count is not None and self.process_count < 1:
            raise InputError(f"jobs must be at least 1, not {self.process_count}.")
        if self.mask_directory is None:
            return
        if not self.mask_directory.is_dir():
            raise InputError(f"The mask directory {self.mask_directory} does not exist.")
        if self.mask_directory.resolve().is_relative_to(self.output_directory.resolve()):
            raise InputError(
                f"The masks in {self.mask_directory} would be overwritten, because they are inside the "
                "output directory. Choose another output directory."
            )


@dataclass(frozen=True)
class BatchResult:
    """The frames of a run, in the order of its tables, and their number by status."""

    frames: Sequence[CompletedFrame]
    status_counts: Counter[Status]


def run_batch(paths: Sequence[Path], settings: BatchSettings) -> BatchResult:
    """Analyse the files in `paths`, and write the tables and the summary. Report to standard error."""
    paths = expand_wildcards(paths)
    files = _select_files(paths, settings)
    resolver = settings.metadata_sources.create_resolver(paths, list(files), _print_message)
    jobs = _create_jobs(files, resolver, settings)
    if settings.mask_directory:
        _report_mask_count(jobs, settings.mask_directory)
    try:
        settings.output_directory.mkdir(parents=True, exist_ok=True)
        return _write_reports(_run_jobs(jobs, settings.process_count), settings.output_directory)
    except OSError as error:
        path = error.filename or settings.output_directory
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def _print_message(message: str) -> None:
    print(message, file=sys.stderr)


def _select_files(paths: Sequence[Path], settings: BatchSettings) -> dict[str, Path]:
    """Return the input files by name, without outputs, masks, other files and JPEG copies of DICOM files."""
    directories = {"output": settings.output_directory, "mask": settings.mask_directory}
    excluded_directories = {role: directory.resolve() for role, directory in directories.items() if directory}
    for path in paths:
        for role, directory in excluded_directories.items():
            if path.resolve().is_relative_to(directory):
                raise InputError(
                    f"{path} is inside the {role} directory {directories[role]}. Choose another directory."
                )
    files = {
        name: path
        for path, name in find_files(paths)
        if not any(map(path.resolve().is_relative_to, excluded_directories.values()))
    }
    explicit_paths = {path.resolve() for path in paths}
    skip_reasons = {
        name: reason
        for name, path in files.items()
        if (reason := get_skip_reason(name)) and path.resolve() not in explicit_paths
    }
    duplicates = find_duplicate_jpegs(
        files.keys() - skip_reasons.keys(), lambda name: files[name].read_bytes()
    )
    skip_reasons |= {name: format_duplicate_reason(dicom_name) for name, dicom_name in duplicates.items()}
    for name, reason in skip_reasons.items():
        _print_message(f"skipped {name}: {reason}")
    if len(skip_reasons) == len(files):
        raise InputError(f"There is no image file in {', '.join(map(str, paths))}.")
    return {name: path for name, path in files.items() if name not in skip_reasons}


def _create_jobs(
    files: Mapping[str, Path], resolver: MetadataResolver, settings: BatchSettings
) -> list[FileJob]:
    """Create one job per file. The metadata from `resolver` overrides the defaults in `settings`."""
    defaults = ImageMetadata(modality=settings.modality, microns_per_pixel=settings.microns_per_pixel)
    jobs = []
    for name, path in files.items():
        job = FileJob(
            path,
            name,
            settings.output_directory / name,
            defaults,
            settings.options,
            settings.write_masks,
            settings.mask_directory,
        )
        try:
            metadata = resolver.resolve_metadata(name)
            overrides = {field: value for field, value in asdict(metadata).items() if value is not None}
            jobs.append(replace(job, metadata=replace(defaults, **overrides)))
        except InputError as error:
            jobs.append(replace(job, metadata_error=str(error)))
    return jobs


def _report_mask_count(jobs: Sequence[FileJob], mask_directory: Path) -> None:
    masked_count = sum(bool(find_mask_files(mask_directory, job.name)) for job in jobs)
    if not masked_count:
        example_path = mask_directory / jobs[0].name / "vessels.png"
        raise InputError(
            f"{mask_directory} has no mask for any image. Expected a file such as {example_path}."
        )
    _print_message(f"{masked_count} of {len(jobs)} files have given masks.")


def _run_jobs(jobs: Sequence[FileJob], process_count: int | None) -> list[CompletedFrame]:
    on_worker_crash: Callable[[FileJob], Header | None] = partial(write_rejection, reason=WORKER_CRASH_REASON)
    completed_jobs = (
        map_unordered(run_job, jobs, process_count, on_worker_crash)
        if process_count
        else zip(jobs, map(run_job, jobs), strict=True)
    )
    headers = {job.name: header for job, header in tqdm(completed_jobs, total=len(jobs), unit="file")}
    frames = []
    for job in jobs:
        header = headers[job.name]
        frames += [CompletedFrame(job, header, index) for index in range(header.frame_count if header else 1)]
    return frames


def _write_reports(frames: Sequence[CompletedFrame], output_directory: Path) -> BatchResult:
    records, patient_frames = [], []
    missing_reason_counts: Counter[str] = Counter()
    for frame in frames:
        result = frame.read_result()
        record = FrameRecord.from_result(frame.job, frame.frame_index, result)
        records.append(record)
        if frame.patient_id:
            patient_frames.append(PatientFrame.from_frame(frame.patient_id, frame, result, record))
        if result.reason:
            _print_message(f"{result.status} {frame.job.name}: {result.reason}")
        if result.status == "analysed":
            missing_reason_counts.update(sorted(set(select_missing_reasons(result).values())))
    visits = group_frames_by_visit(patient_frames)
    write_image_tables(output_directory, frames)
    write_visit_tables(output_directory, visits)
    write_dictionary(output_directory)
    write_summary(output_directory, records, visits, missing_reason_counts)
    return BatchResult(frames, Counter(record.status for record in records))
