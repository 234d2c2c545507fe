"""The `--dry-run` report: the metadata and expected status of each file, without any request."""

import os
import sys

from retina_camera.archive_members import FileSelection
from retina_camera.console import print_info
from retina_camera.models import UploadItem, UploadResult, UploadStatus, create_upload_item
from retina_core.exceptions import InputError
from retina_core.io.duplicates import find_duplicate_jpegs
from retina_core.metadata.resolver import MetadataResolver


def print_dry_run(selection: FileSelection, resolver: MetadataResolver) -> bool:
    """Print one line for each file, and return whether every file would be stored or skipped."""
    try:
        return _print_lines(selection, resolver)
    except BrokenPipeError:
        # The reader, such as `head`, has exited. The redirection prevents a second error at shutdown.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return False


def _print_lines(selection: FileSelection, resolver: MetadataResolver) -> bool:
    paths, archive_errors = selection
    dicom_names = find_duplicate_jpegs(paths, lambda name: paths[name].read_bytes())
    for name, error in archive_errors.items():
        print_info(UploadResult(UploadStatus.REFUSED, error).format_line(name))
    is_deliverable = not archive_errors
    for name, path in paths.items():
        if name in dicom_names:
            print_info(UploadResult.for_duplicate_jpeg(dicom_names[name]).format_line(name))
            continue
        item = create_upload_item(path, name, resolver)
        preview = _preview_item(item) if isinstance(item, UploadItem) else item
        if isinstance(preview, UploadResult):
            is_deliverable &= not preview.is_undelivered
            preview = preview.format_line(name)
        print_info(preview)
    print_info("This was a dry run: nothing was sent.")
    return is_deliverable


def _preview_item(item: UploadItem) -> str | UploadResult:
    """Return the line that describes `item`, or the result if its header cannot be read."""
    try:
        header = item.validate_header()
    except InputError as error:
        return UploadResult(UploadStatus.REFUSED, str(error))
    except OSError as error:
        return UploadResult.from_read_error(error)
    patient_ids = list(dict.fromkeys(filter(None, (item.metadata.patient_id, header.patient_id))))
    eye = item.metadata.eye or header.eye
    captured_at = item.metadata.captured_at or header.captured_at
    details = (
        f"patient {' or '.join(patient_ids)}" if patient_ids else "no patient id",
        f"{eye} eye" if eye else "eye not given",
        f"{captured_at:%Y-%m-%d}" if captured_at else "no date",
        *([f"order {order_id}"] if (order_id := item.metadata.order_id or header.order_id) else []),
    )
    label = "would be sent" if len(patient_ids) == 1 and captured_at else "would be held"
    issue = f". {header.capture_time_issue}" if header.capture_time_issue and not captured_at else ""
    return f"{label}: {item.name}: {', '.join(details)}{issue}"
