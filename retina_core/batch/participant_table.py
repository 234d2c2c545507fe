"""The table of participants: one value of each biomarker for each visit, combined from comparable images."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import get_args

from retina_core.batch.records import FrameRecord
from retina_core.biomarkers.catalogue import CATALOGUE, Biomarker
from retina_core.options import Eye, Modality
from retina_core.result import RegionName
from retina_core.table import VERSION_COLUMNS, format_versions

PARTICIPANT_TABLE_FILENAME = "participants.csv"
PARTICIPANT_COLUMNS = (
    "patient_id",
    "date",
    "image_count",
    "eyes",
    "reference_image",
    "modality",
    "region",
    "scale_source",
    *VERSION_COLUMNS,
    *CATALOGUE,
)
# Two images of one camera differ by less, even if their scales are estimated.
MAX_PIXEL_SIZE_DIFFERENCE = 0.15


def combine_visit_frames(frames: Sequence[FrameRecord]) -> dict[str, object]:
    """Return a visit's columns except `patient_id` and `date`, by the rule in docs/analysis.md."""
    analysed_frames = [frame for frame in frames if frame.status == "analysed"]
    if not analysed_frames:
        return {"image_count": 0}
    reference = min(analysed_frames, key=_rank_frame)
    selected_frames = [frame for frame in analysed_frames if frame.modality == reference.modality]
    return {
        "image_count": len(selected_frames),
        "eyes": " ".join(sorted({frame.eye for frame in selected_frames if frame.eye})),
        "reference_image": reference.name,
        "modality": reference.modality,
        "region": reference.region,
        "scale_source": reference.scale and reference.scale.source,
        **format_versions(reference.versions),
        **{
            name: _average_over_eyes(
                name, [frame for frame in selected_frames if _is_comparable(biomarker, frame, reference)]
            )
            for name, biomarker in CATALOGUE.items()
        },
    }


def _rank_frame(frame: FrameRecord) -> tuple[int, int, bool, bool, float, str]:
    """Return a sort key that is lowest for the preferred frame. The literals are in order of preference."""
    return (
        get_args(Modality).index(frame.modality),
        get_args(RegionName).index(frame.region),
        frame.scale is None,
        frame.scale is not None and frame.scale.source == "anatomy",
        -(frame.quality or 0),
        frame.name,
    )


def _is_comparable(biomarker: Biomarker, frame: FrameRecord, reference: FrameRecord) -> bool:
    if "measuring region" in biomarker.region and frame.region != reference.region:
        return False
    if frame is reference or biomarker.unit not in ("px", "µm", "1/mm"):
        return True
    if frame.scale is None or reference.scale is None:
        return False
    if biomarker.unit == "px":
        return math.isclose(
            frame.scale.microns_per_pixel,
            reference.scale.microns_per_pixel,
            rel_tol=MAX_PIXEL_SIZE_DIFFERENCE,
        )
    return frame.scale.source == reference.scale.source


def _average_over_eyes(name: str, frames: Sequence[FrameRecord]) -> float | None:
    """Return the mean of the eyes' means. Frames of an unknown eye count only if no other has a value."""
    values_by_eye: dict[Eye | None, list[float]] = defaultdict(list)
    for frame in frames:
        if (value := frame.get_value(name)) is not None:
            values_by_eye[frame.eye].append(value)
    if len(values_by_eye) > 1:
        values_by_eye.pop(None, None)
    return float(f"{fmean(map(fmean, values_by_eye.values())):.6g}") if values_by_eye else None
