"""The self-contained HTML summary of a run: exclusions, distributions and outliers."""

import base64
import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from retina_core.batch.distributions import (
    MIN_OUTLIER_GROUP_SIZE,
    OUTLIER_Z_SCORE,
    compute_distribution,
    find_outliers,
)
from retina_core.batch.records import FrameRecord
from retina_core.batch.visit_table import VisitFrames
from retina_core.biomarkers.catalogue import MAIN_BIOMARKERS
from retina_core.exceptions import RejectedImageError
from retina_core.table import format_versions
from retina_core.utils.files import write_atomically

SUMMARY_FILENAME = "summary.html"
MAX_THUMBNAIL_COUNT = 12
THUMBNAIL_SIZE_PX = 480


def write_summary(
    output_directory: Path,
    frames: Sequence[FrameRecord],
    visits: Sequence[VisitFrames],
    missing_reason_counts: Counter[str],
) -> None:
    """Write the summary. `missing_reason_counts` gives the number of analysed frames with each reason."""
    analysed_frames = [frame for frame in frames if frame.status == "analysed"]
    outliers = find_outliers(analysed_frames)
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template(SUMMARY_FILENAME).render(
        frame_count=len(frames),
        status_counts=Counter(frame.status for frame in frames),
        patient_count=len({visit[0].patient_id for visit in visits}),
        visit_count=len(visits),
        exclusions=_group_exclusions(frames),
        conditions=_count_conditions(analysed_frames),
        missing_reasons=missing_reason_counts.most_common(),
        distributions={name: compute_distribution(name, analysed_frames) for name in MAIN_BIOMARKERS},
        outlier_count=len(outliers),
        thumbnails=[
            (outlier, _encode_thumbnail(outlier.frame)) for outlier in outliers[:MAX_THUMBNAIL_COUNT]
        ],
        outlier_z_score=OUTLIER_Z_SCORE,
        min_group_size=MIN_OUTLIER_GROUP_SIZE,
        versions=format_versions(max(frames, key=lambda frame: len(frame.versions.models)).versions),
    )
    with write_atomically(output_directory / SUMMARY_FILENAME) as file:
        file.write(page.encode(errors="backslashreplace"))


def _group_exclusions(frames: Sequence[FrameRecord]) -> list[list[FrameRecord]]:
    """Group the frames that were not analysed by status and reason, the largest group first."""
    groups: dict[object, list[FrameRecord]] = defaultdict(list)
    for frame in frames:
        if frame.status != "analysed":
            groups[frame.status, frame.reason].append(frame)
    return sorted(groups.values(), key=len, reverse=True)


def _count_conditions(frames: Sequence[FrameRecord]) -> list[tuple[tuple[str | None, ...], int]]:
    """Count the frames of each modality, region, scale source and set of given masks."""
    return Counter[tuple[str | None, ...]](
        (
            frame.modality,
            frame.region,
            frame.scale.source if frame.scale else None,
            frame.versions.methods.get("given_masks"),
        )
        for frame in frames
    ).most_common()


def _encode_thumbnail(frame: FrameRecord) -> str | None:
    """Return a base64 JPEG of the overlay, else of the input; None if the input is no longer readable."""
    # Imported here so that a run without outliers does not load the numerical libraries in this process.
    from retina_core.io.pixels import read_pixels

    overlay_path = frame.output_directory / "overlay.jpg"
    path, frame_index = (overlay_path, 0) if overlay_path.exists() else (frame.job.path, frame.frame_index)
    try:
        image = Image.fromarray(read_pixels(path.read_bytes(), frame_index))
    except OSError, RejectedImageError:
        return None
    image.thumbnail((THUMBNAIL_SIZE_PX, THUMBNAIL_SIZE_PX))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=80)
    return base64.b64encode(file.getvalue()).decode()
