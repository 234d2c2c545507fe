"""The code systems and codes of the FHIR Bundle. docs/fhir.md lists them. Released codes must not change."""

from typing import Any, NamedTuple

from retina_core.biomarkers.catalogue import MICROMETRES
from retina_core.options import Eye
from retina_screening.rules.eye_findings import FindingType

type Element = dict[str, Any]

LOINC = "http://loinc.org"
SNOMED_CT = "http://snomed.info/sct"
UCUM = "http://unitsofmeasure.org"
DICOM_UIDS = "urn:dicom:uid"
IDENTIFIER_TYPES = "http://terminology.hl7.org/CodeSystem/v2-0203"
OBSERVATION_CATEGORIES = "http://terminology.hl7.org/CodeSystem/observation-category"
ABSENCE_REASONS = "http://terminology.hl7.org/CodeSystem/data-absent-reason"

LOCAL_VISIT_IDS = "urn:retina-screening:visit"
LOCAL_FINDINGS = "urn:retina-screening:finding"
LOCAL_BIOMARKERS = "urn:retina-screening:biomarker"
LOCAL_GRADES = "urn:retina-screening:retinopathy-grade"
LOCAL_METHODS = "urn:retina-screening:method"
LOCAL_OUTCOMES = "urn:retina-screening:outcome"


class Coding(NamedTuple):
    """A code in a code system."""

    system: str
    code: str
    display: str | None = None


REPORT_CODE = Coding(SNOMED_CT, "134395001", "Diabetic retinopathy screening")
# The second code is inactive in current SNOMED CT releases, but many receivers know only that one.
BODY_SITES: dict[Eye, tuple[Coding, ...]] = {
    "right": (
        Coding(SNOMED_CT, "1290032005", "Structure of right eye proper"),
        Coding(SNOMED_CT, "18944008", "Right eye structure"),
    ),
    "left": (
        Coding(SNOMED_CT, "1290031003", "Structure of left eye proper"),
        Coding(SNOMED_CT, "8966001", "Left eye structure"),
    ),
}
# LOINC's terms for the grade (71490-7 and 71491-5) specify ophthalmoscopy, so they do not apply.
FINDING_LABELS: dict[FindingType, str] = {
    "retinopathy": "Diabetic retinopathy grade",
    "maculopathy": "Referable maculopathy",
    "other_disease": "Other retinal disease suspected",
}
# LOINC answer list LL2117-1, indexed by grade.
GRADE_ANSWERS = (
    Coding(LOINC, "LA18643-9", "No apparent retinopathy"),
    Coding(LOINC, "LA18644-7", "Mild non-proliferative retinopathy"),
    Coding(LOINC, "LA18645-4", "Moderate non-proliferative retinopathy"),
    Coding(LOINC, "LA18646-2", "Severe non-proliferative retinopathy"),
    Coding(LOINC, "LA18648-8", "Proliferative retinopathy"),
)
UCUM_CODES = {MICROMETRES: "um", "ratio": "1", "dimension": "1"}


def build_concept(*codings: Coding, text: str | None = None) -> Element:
    """Return a CodeableConcept whose `codings` all have the same meaning."""
    return {"coding": [coding._asdict() for coding in codings], "text": text or codings[0].display}
