"""Disease and quality labels of a manifest row. Each function returns None where the row has no label."""

import re
from collections.abc import Sequence
from typing import Literal

from retina_core.datasets.manifest import Sample
from retina_core.result import REFERABLE_MACULAR_GRADE

type DiabetesColumn = Literal["diabetes", "dr_in_person"]

_OTHER_DISEASE = re.compile(
    "macular degeneration|maculopathy|occlusion|glaucoma|myopia|membran|hypertensive|edema|pigmentosa"
    "|atroph|hole|detachment"
)
_NOT_OTHER_DISEASE = re.compile("normal fundus|proliferative|diabetic|lens dust|myelinated|laser|tessellated")
# These conditions also cause haemorrhages or exudates, so such an eye is not a lesion-free example.
_LESION_CAUSES = re.compile("wet|occlusion|hypertensive|laser|maculopathy|edema")
_OPAQUE_MEDIA = re.compile("low image quality|refractive media opacity")
_FINDING_KEYWORDS = {"macular_degeneration": "macular degeneration", "membrane": "membran"}
# The soft target of the `poor_quality` class for each value of the `quality` column.
_POOR_QUALITY_TARGETS = {"good": 0.0, "usable": 0.2, "poor": 1.0}


def select_diabetes_column(samples: Sequence[Sample]) -> DiabetesColumn:
    """Return "diabetes" if any sample has true diabetes status, otherwise "dr_in_person"."""
    return "diabetes" if any(sample.diabetes is not None for sample in samples) else "dr_in_person"


def get_diabetes_label(sample: Sample, column: DiabetesColumn) -> bool | None:
    """Return the sample's value of `column`."""
    return sample.diabetes if column == "diabetes" else sample.dr_in_person


def has_grade_at_least(sample: Sample, min_grade: int) -> bool | None:
    """Return whether the retinopathy grade is `min_grade` or more, from `dr_grade` or `dr_visible`."""
    if sample.dr_grade is not None:
        return sample.dr_grade >= min_grade
    return None if sample.dr_visible and min_grade > 1 else sample.dr_visible


def has_other_disease(sample: Sample) -> bool | None:
    """Return whether `findings` names a disease, other than diabetic retinopathy, that needs a review."""
    findings = sample.findings.lower()
    if _OTHER_DISEASE.search(findings):
        return True
    return False if all(map(_NOT_OTHER_DISEASE.search, re.split("[,;，]", findings))) else None


def has_finding(sample: Sample, finding: str) -> bool | None:
    """Return whether `findings` names `finding`, such as "glaucoma"."""
    findings = sample.findings.lower()
    return _FINDING_KEYWORDS.get(finding, finding) in findings if findings else None


def is_lesion_free(sample: Sample) -> bool:
    """Return whether the labels rule out all four lesion types."""
    return (
        has_grade_at_least(sample, 1) is False
        and not (sample.dr_in_person or sample.exudates_present)
        and not _LESION_CAUSES.search(sample.findings.lower())
    )


def has_exudates(sample: Sample) -> bool | None:
    """Return whether the image shows hard exudates."""
    return False if is_lesion_free(sample) else sample.exudates_present


def has_macular_exudates(sample: Sample) -> bool | None:
    """Return whether hard exudates lie within one disc diameter of the fovea."""
    if sample.dme_grade is not None:
        return sample.dme_grade == REFERABLE_MACULAR_GRADE
    return False if has_exudates(sample) is False else None


def get_poor_quality_target(sample: Sample) -> float | None:
    """Return the degree to which the image is ungradable, from 0 to 1."""
    if sample.gradable is False or _OPAQUE_MEDIA.search(sample.findings.lower()):
        return 1.0
    return _POOR_QUALITY_TARGETS[sample.quality] if sample.quality else None
