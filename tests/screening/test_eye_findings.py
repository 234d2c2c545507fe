from dataclasses import replace
from datetime import date

import pytest

from retina_core.evidence import EyeGrading, ImageAssessment
from retina_screening.rules import eye_findings
from tests.support.results import DARK_RESULT, NORMAL_RESULT, SEVERE_RESULT, SLO_RESULT, make_gradable_result

NORMAL = ImageAssessment(date(2024, 3, 1), "left", NORMAL_RESULT)
SEVERE = replace(NORMAL, result=SEVERE_RESULT)
PENDING = replace(NORMAL, result=None, is_pending=True)


@pytest.mark.parametrize(
    ("assessments", "expected_grade", "expected_limitation"),
    [
        ([NORMAL], 0, None),
        ([NORMAL, SEVERE], 3, None),
        ([replace(SEVERE, grading=EyeGrading(1))], 1, None),
        ([replace(NORMAL, grading=EyeGrading(0)), SEVERE], 3, None),
        ([replace(NORMAL, result=DARK_RESULT, grading=EyeGrading(0))], 0, None),
        ([replace(NORMAL, is_cleared=True)], 0, None),
        ([SEVERE, PENDING], 3, eye_findings.PENDING_REASON),
        ([NORMAL, PENDING], None, eye_findings.PENDING_REASON),
        ([NORMAL, replace(SEVERE, is_cleared=True)], None, eye_findings.OVERRULED_REASON),
        ([NORMAL, replace(SEVERE, eye=None)], None, eye_findings.UNKNOWN_EYE_REASON),
        ([replace(NORMAL, grading=EyeGrading("ungradable"))], None, "Not fully assessed"),
        ([replace(NORMAL, result=make_gradable_result(eye_disagrees=True))], None, "Not fully assessed"),
        ([replace(NORMAL, result=SLO_RESULT)], None, "Not fully assessed"),
        ([], None, "Not fully assessed"),
    ],
)
def test_grade_is_most_severe_applicable_value(assessments, expected_grade, expected_limitation):
    findings = {
        (item.eye, item.finding_type): item for item in eye_findings.iterate_eye_findings(assessments)
    }
    finding = findings["left", "retinopathy"]
    assert finding.value == expected_grade
    assert (finding.limitation and finding.limitation[: len(expected_limitation)]) == expected_limitation
    assert findings["right", "retinopathy"].value is None


def test_ungradable_eye_keeps_only_positive_findings():
    image = replace(NORMAL, grading=EyeGrading("ungradable", other_disease=True))
    values = [item.value for item in eye_findings.iterate_eye_findings([image]) if item.eye == "left"]
    assert values == [None, None, 1]
